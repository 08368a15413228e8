// Package mysqlx runs txbound's units on MySQL 8.4 and MariaDB 10.11 and later,
// through go-sql-driver/mysql.
//
// A [DB] has the query methods of [sql.DB], so code written or generated for
// database/sql takes it unchanged. Each call finds its transaction in the
// context that [DB.RunInTx] passes to the callback.
package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A DB runs units on a pool. It is safe for concurrent use; the statements of
// one unit take turns.
//
// Its query methods return [txn.ErrNoUnit] for a context with no unit. Any
// error from the driver or the server fails the unit.
type DB struct {
	pool   *pool
	engine *engine.Engine
	guard  *sqlguard.Guard

	queueExecs bool // see Queued
}

// Open returns a DB for a DSN in the driver's form or as a mysql:// URL. Like
// [sql.Open] it does not connect: a server that cannot be reached fails the
// first unit before its callback runs.
func Open(dsn string, cfg txn.Config, options ...Option) (*DB, error) {
	connector, err := connectorFor(dsn)
	if err != nil {
		return nil, err
	}
	return New(connector, cfg, options...)
}

// New is [Open] for a connector, such as mysql.NewConnector makes from a
// *mysql.Config.
func New(c driver.Connector, cfg txn.Config, options ...Option) (*DB, error) {
	if c == nil {
		return nil, errors.New("mysqlx: the connector is nil")
	}
	s, err := applyOptions(c, options)
	if err != nil {
		return nil, err
	}
	p := &pool{sleepers: sleepGate{turn: make(chan struct{}, 1)}}
	db := &DB{pool: p}
	p.db, p.sql, p.side = db, sql.OpenDB(connector{c, p}), openSide(c)
	p.life, p.end = context.WithCancel(context.Background())
	p.sql.SetMaxOpenConns(s.poolSize)
	p.sql.SetMaxIdleConns(s.poolSize)
	if s.kill != nil {
		p.killer = newKiller(s.kill, p.sql)
	}
	if db.engine, err = engine.New(p, cfg); err != nil {
		return nil, errors.Join(err, p.close())
	}
	db.guard = sqlguard.New(db.engine, sqlguard.Driver{Ping: db.Ping})
	return db, nil
}

// RunInTx runs fn as a unit; see [txn.Runner].
func (db *DB) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	return db.engine.RunInTx(ctx, spec, fn)
}

// Autocommit returns a handle on the same pool whose statements join the unit
// in their context or, if there is none, each run as a unit of their own. That
// unit gets limit or what the caller has left, whichever is less.
//
// A SELECT or DDL is sent with no transaction around it. Any other statement
// commits when its rows have been read, so a failed commit shows in Scan or Rows.Err.
func (db *DB) Autocommit(limit time.Duration) *DB { return db.AutocommitAs(txn.Spec{Timeout: limit}) }

// AutocommitAs is [DB.Autocommit] with a name for metrics, an isolation level and
// so on; spec.Timeout is the limit. With spec.ReadOnly, no outcome is ever in doubt.
// Attempts and Nest are refused.
func (db *DB) AutocommitAs(spec txn.Spec) *DB {
	auto := *db
	auto.engine, auto.guard = db.engine.Autocommit(spec), db.guard.Autocommit(spec)
	return &auto
}

// SQL returns db as a [sql.DB], for ORMs. Its statements join the unit in their
// context, and its transactions nest in that unit. It holds no connections, so
// size [DB.Pool] instead.
//
// database/sql refuses a context that has already ended before txbound sees
// it. Such a statement is not sent, but its error is the context's own and does
// not fail the unit, so never ignore it.
//
// Ping and "SELECT VERSION()", which ORMs send as they start, need no unit.
func (db *DB) SQL() *sql.DB { return db.guard.DB() }

// Pool returns the pool, for sizing, statistics and migrations. What runs on it
// directly is outside any unit.
func (db *DB) Pool() *sql.DB { return db.pool.sql }

// Shutdown refuses new units with [txn.ErrUnavailable], waits for those that are
// running and for their hooks, and closes the pool. If ctx ends first, it cancels
// them, still waits for their outcome, and returns ctx's error.
func (db *DB) Shutdown(ctx context.Context) error {
	err := db.engine.Shutdown(ctx)
	db.guard.Close()
	return errors.Join(err, db.pool.close())
}

// Close is [DB.Shutdown] with no limit but the units' own deadlines.
func (db *DB) Close() error { return db.Shutdown(context.Background()) }

// ExecContext is [sql.DB.ExecContext] in the unit that ctx carries.
func (db *DB) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if db.queueExecs && sqlscan.IsSqlcExec(query) && txn.InUnit(ctx) {
		if err := db.Queue(ctx, query, args...); err != nil {
			return nil, err
		}
		return driver.RowsAffected(0), nil
	}
	return db.guard.ExecContext(ctx, query, args...)
}

// QueryContext is [sql.DB.QueryContext] in the unit that ctx carries. If the unit
// sends another statement before they are read, the rest of the rows are held in
// memory, up to [txn.MaxBufferedBytes].
func (db *DB) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return db.guard.QueryContext(ctx, query, args...)
}

// QueryRowContext is [sql.DB.QueryRowContext] in the unit that ctx carries.
func (db *DB) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return db.guard.QueryRowContext(ctx, query, args...)
}

// PrepareContext returns a statement that runs in the unit of whichever context
// it is executed with. It needs no unit itself, but with none to run in it sends
// nothing, so an error in the SQL shows on first use. What [DB.SQL] says of contexts applies to it.
func (db *DB) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return db.guard.PrepareContext(ctx, query)
}
