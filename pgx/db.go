// Package pgxtx runs txbound's units on PostgreSQL 15 and later, through pgx.
//
// A [DB] has pgx's own query methods, so code written or generated for pgx/v5
// takes it unchanged. Each call finds its transaction in the context that
// [DB.RunInTx] passes to the callback.
package pgxtx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A DB runs units on a pool. It is safe for concurrent use; the statements of
// one unit take turns.
//
// Its query methods return [txn.ErrNoUnit] for a context with no unit. Any
// error of theirs but "no rows" fails the unit.
type DB struct {
	pool   *pgxpool.Pool
	lender *pool
	engine *engine.Engine
	guard  *sqlguard.Guard

	queueExecs bool // see Queued
}

// Open makes a configured pool from dsn, and checks within ctx that the server
// answers and has what is needed.
//
// The DSN may take any form and parameter that pgxpool knows, or be a URL as hosting
// providers, JDBC and migration tools write them. A parameter that cannot be honoured
// is refused by name before connecting. That error, like a wrong password, matches
// [txn.ErrConfig]; a server that cannot be reached is [txn.ErrUnavailable].
func Open(ctx context.Context, dsn string, cfg txn.Config) (*DB, error) {
	poolConfig, err := parseDSN(dsn)
	if err != nil {
		return nil, fmt.Errorf("pgxtx: %w: %w", txn.ErrConfig, err)
	}
	return OpenConfig(ctx, poolConfig, cfg)
}

// OpenConfig is [Open] for a pool that needs a tracer, hooks or the like. It
// leaves poolConfig as it is.
func OpenConfig(ctx context.Context, poolConfig *pgxpool.Config, cfg txn.Config) (*DB, error) {
	if poolConfig == nil {
		return nil, errors.New("pgxtx: the pool's configuration is nil")
	}
	poolConfig = poolConfig.Copy()
	Configure(poolConfig)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), poolConfig)
	if err != nil {
		return nil, fmt.Errorf("pgxtx: %w", err)
	}
	db, err := New(pool, cfg)
	if err == nil {
		if err = db.lender.check(ctx); errors.Is(err, txn.ErrConfig) {
			err = fmt.Errorf("pgxtx: %w", err)
		} else if err != nil {
			err = fmt.Errorf("pgxtx: %w: cannot reach the server: %w", txn.ErrUnavailable, err)
		}
	}
	if err != nil {
		if db != nil {
			db.Close()
		}
		pool.Close()
		return nil, err
	}
	return db, nil
}

// Configure lets BEGIN, the limits and queued writes travel with the statement
// that follows them. Without it they take round trips of their own; the
// guarantees are the same. Call it last, before the pool is made: it wraps
// BeforeConnect and ShouldPing. The pool stays fit for any other use.
func Configure(config *pgxpool.Config) {
	before := config.BeforeConnect
	config.BeforeConnect = func(ctx context.Context, own *pgx.ConnConfig) (err error) {
		if before != nil {
			err = before(ctx, own)
		}
		addWire(&own.Config)
		return err
	}
	config.ShouldPing = unlessOurs(config.ShouldPing)
}

// New returns a DB on any pool. See [Configure] to save round trips.
func New(p *pgxpool.Pool, cfg txn.Config) (*DB, error) {
	if p == nil {
		return nil, errors.New("pgxtx: the pool is nil")
	}
	db := &DB{pool: p}
	db.lender = newPool(db)
	var err error
	if db.engine, err = engine.New(db.lender, cfg); err != nil {
		return nil, err
	}
	if cfg.Explain {
		db.lender.side.warm = true
		_, _ = db.lender.side.open() // a failure only costs the detail
	}
	db.guard = sqlguard.New(db.engine, sqlguard.Driver{Ping: db.Ping, Snapshot: sql.LevelRepeatableRead, FreshBytes: true})
	return db, nil
}

// RunInTx runs fn as a unit; see [txn.Runner].
func (db *DB) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	return db.engine.RunInTx(ctx, spec, fn)
}

// Autocommit returns a handle on the same pool whose statements join the unit
// in their context or, if there is none, each run as a unit of their own. That
// unit gets limit or what the caller has left, whichever is less. It commits
// when its results have been read, so a failed commit shows in Scan, Rows.Err
// or BatchResults.Close.
func (db *DB) Autocommit(limit time.Duration) *DB { return db.AutocommitAs(txn.Spec{Timeout: limit}) }

// AutocommitAs is [DB.Autocommit] with a name for metrics, an isolation level and
// so on; spec.Timeout is the limit. With spec.ReadOnly, no outcome is ever in doubt.
// Attempts and Nest are refused.
func (db *DB) AutocommitAs(spec txn.Spec) *DB {
	auto := *db
	auto.engine, auto.guard = db.engine.Autocommit(spec), db.guard.Autocommit(spec)
	return &auto
}

// SQL returns db as a [sql.DB], through pgx's stdlib, for ORMs. Its statements
// join the unit in their context, and its transactions nest in that unit. It
// holds no connections, so size [DB.Pool] instead.
//
// database/sql refuses a context that has already ended before txbound sees
// it. Such a statement is not sent, but its error is the context's own and does
// not fail the unit, so never ignore it.
//
// Ping and "SELECT VERSION()", which ORMs send as they start, need no unit.
func (db *DB) SQL() *sql.DB { return db.guard.DB() }

// Pool returns the pool, for statistics and migrations. What runs on it
// directly is outside any unit.
func (db *DB) Pool() *pgxpool.Pool { return db.pool }

// Shutdown refuses new units with [txn.ErrUnavailable], waits for those that are
// running and for their hooks, and closes the pool. If ctx ends first, it cancels
// them, still waits for their outcome, and returns ctx's error.
func (db *DB) Shutdown(ctx context.Context) error {
	err := db.engine.Shutdown(ctx)
	db.guard.Close()
	db.lender.side.close()
	db.pool.Close()
	return err
}

// Close is [DB.Shutdown] with no limit but the units' own deadlines.
func (db *DB) Close() { _ = db.Shutdown(context.Background()) }

// Exec is [pgx.Conn.Exec] in the unit that ctx carries.
func (db *DB) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	var tag pgconn.CommandTag
	_, err := db.engine.Do(ctx, sql, func(st *engine.Statement) error {
		if db.holds(st, sql) {
			return connOf(st).enqueue(st, sql, args)
		}
		c := connOf(st)
		text, args, err := c.startCall(st, sql, args)
		if err == nil {
			tag, err = c.pgx.Exec(st.Context(), text, args...)
		}
		return err
	})
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	return tag, nil
}

// Query is [pgx.Conn.Query] in the unit that ctx carries. If the unit sends
// another statement before they are read, the rest of the rows are held in memory,
// up to [txn.MaxBufferedBytes].
func (db *DB) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	r := &rows{Rows: failedRows}
	r.st, r.err = db.engine.Do(ctx, sql, func(st *engine.Statement) error {
		err := r.query(st, sql, args)
		if err == nil {
			r.describe()
		}
		return err
	})
	return r, r.err
}

// QueryRow is [pgx.Conn.QueryRow] in the unit that ctx carries.
func (db *DB) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	r := new(cursor)
	r.st, r.err = db.engine.Do(ctx, sql, func(st *engine.Statement) error { return r.query(st, sql, args) })
	return (*row)(r)
}
