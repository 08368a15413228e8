package pgxtx

import (
	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// Queued returns a handle on the same pool for code that sqlc generates for pgx/v5:
//
//	queries := store.New(db.Queued())
//
// Inside a unit, its Exec of a query marked :exec is a [DB.Queue]. It returns an
// empty tag, and an error from the server comes from a later call or from RunInTx,
// so mark a query :execrows if its caller handles its errors. All else is as on db,
// [DB.SQL] included.
func (db *DB) Queued() *DB {
	queued := *db
	queued.queueExecs = true
	return &queued
}

// holds reports whether Exec should queue the statement.
func (db *DB) holds(st *engine.Statement, sql string) bool {
	return db.queueExecs && !st.Autocommit() && sqlscan.IsSqlcExec(sql)
}
