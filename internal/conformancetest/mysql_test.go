package conformancetest

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/testsupport/conformance"
	"github.com/txbound/txbound/txn"
)

// mySQL is one way to use mysqlx.
type mySQL struct {
	kind                                testsupport.Kind
	interpolate, multi, tls, throughSQL bool
}

func (m mySQL) target(name string) conformance.Target {
	return conformance.Target{
		Name: name, Kind: m.kind, Open: m.open, SingleReads: true,
		TLS: m.tls, MultiStatements: m.multi, BareContextErrors: m.throughSQL, HoldsWrites: m.interpolate && m.multi,
	}
}

func (m mySQL) open(_ context.Context, dsn string, cfg txn.Config, poolSize int) (conformance.DB, error) {
	dsn = conformance.WithParam(dsn, fmt.Sprintf("interpolateParams=%t&multiStatements=%t", m.interpolate, m.multi))
	db, err := mysqlx.Open(dsn, cfg, mysqlx.WithPoolSize(poolSize))
	if err != nil {
		return nil, err
	}
	return mysqlDB{DB: db, Querier: m.querier(db), way: m}, nil
}

func (m mySQL) querier(db *mysqlx.DB) conformance.Querier {
	if m.throughSQL {
		return sqlQuerier{db.SQL()}
	}
	return sqlQuerier{db}
}

type mysqlDB struct {
	*mysqlx.DB
	conformance.Querier
	way mySQL
}

func (d mysqlDB) Autocommit(limit time.Duration) conformance.Querier {
	return d.way.querier(d.DB.Autocommit(limit))
}
func (d mysqlDB) Queued(limit time.Duration) conformance.Querier {
	return sqlQuerier{d.DB.Autocommit(limit).Queued()}
}
func (d mysqlDB) SQL(limit time.Duration) *sql.DB { return d.DB.Autocommit(limit).SQL() }
func (d mysqlDB) Raw() conformance.Querier        { return sqlQuerier{d.Pool()} }

type sqlQuerier struct {
	db interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (q sqlQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := q.db.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q sqlQuerier) Query(ctx context.Context, query string, args ...any) (conformance.Rows, error) {
	rows, err := q.db.QueryContext(ctx, query, args...)
	return sqlRows{rows}, err
}

func (q sqlQuerier) QueryRow(ctx context.Context, query string, args ...any) conformance.Row {
	return q.db.QueryRowContext(ctx, query, args...)
}

type sqlRows struct{ *sql.Rows }

func (r sqlRows) Close() { _ = r.Rows.Close() } // Err has the error too
