package pgxtx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A conn implements engine.Conn. It lasts as long as the physical connection.
type conn struct {
	pool   *pool
	pgx    *pgx.Conn
	pg     *pgconn.PgConn
	config *pgx.ConnConfig
	wire   *wire   // nil on a pool that was not configured
	socket *socket // nil if the dialer hides it

	server      *server // nil until the first statement
	flight      flight
	queue       queue
	prepared    prepared
	spoiled     bool // it must not serve another unit
	lastUsed    time.Time
	lateCancels atomic.Bool // its pooler acknowledges a cancel request before delivering it

	std     *stdlib.Conn    // nil while it is in the pool
	residue sqlscan.Residue // what has been left in the session since it was acquired
	held    bool            // an empty transaction is open; see holdMessages

	lease
}

// A lease is the part of a conn that each transaction starts afresh.
type lease struct {
	tx        engine.Tx
	begun     bool      // the server has run BEGIN
	dirty     bool      // a flight has gone out since the server last told one that it was idle
	beganAt   time.Time // no later than the server's transaction_timestamp()
	toRelease string    // a savepoint, with the next flight
	riding    bool      // the flight is with the wire

	access                    sqlscan.Access
	scanned, firstIsPlain     bool // of the transaction's statements
	statementLimit, lockLimit engine.Stamp
}

func connOf(st *engine.Statement) *conn { return st.Conn().(*conn) }

// ready returns st's connection, set for pgx to send sql on it.
func ready(st *engine.Statement, sql string) (*conn, error) {
	c := connOf(st)
	info, err := c.scan(sql)
	if err != nil {
		return nil, err
	}
	if err := c.precede(st.Context(), st.Deadline()); err != nil {
		return nil, err
	}
	if info.Plain {
		st.Limited()
	} else {
		c.forgetLimits() // SET or ROLLBACK TO may change the limit
	}
	return c, nil
}

// scan refuses SQL that would end the transaction or let a read-only one write,
// and notes what the rest does to the session.
func (c *conn) scan(sql string) (sqlscan.Info, error) {
	info, err := sqlscan.Dialect{BackslashEscapes: c.pg.ParameterStatus("standard_conforming_strings") == "off"}.Scan(sql)
	if !c.scanned {
		c.scanned, c.firstIsPlain = true, info.Plain
	}
	if c.tx.ReadOnly && info.Access == sqlscan.ToReadWrite {
		return info, errors.New("a ReadOnly unit cannot make its transaction read-write: remove ReadOnly from its Spec")
	}
	c.residue, c.access = max(c.residue, info.Residue), max(c.access, info.Access)
	return info, err
}

func (c *conn) Finish(ctx context.Context, err error) error {
	skipped := c.riding && c.wire.failed()
	err = c.arrive(ctx, err)
	if err != nil && c.leftNameWithPooler(err) {
		c.spoiled = true
	}
	// The status is that of an earlier statement unless this one was answered in full.
	if answered := !skipped && !c.pg.IsClosed() && !c.pg.IsBusy(); answered && c.begun && c.pg.TxStatus() == idle {
		// The text showed nothing, so it came from a QueryRewriter or a name.
		c.begun = false
		return fmt.Errorf("%w: a statement ended the transaction", txn.ErrPartialCommit)
	}
	return err
}

// leftNameWithPooler reports whether a pooler may still hold the name of a
// statement that failed to prepare. PgBouncer would end the connection when pgx
// next used that name.
func (c *conn) leftNameWithPooler(err error) bool {
	if c.server == nil || !c.server.pooled || c.config.DefaultQueryExecMode != pgx.QueryExecModeCacheStatement {
		return false
	}
	return errors.As(err, new(*pgconn.PrepareError)) || errors.As(err, new(pgx.ErrPreprocessingBatch))
}

// The transaction statuses that the server reports.
const (
	idle                = 'I'
	inTransaction       = 'T'
	inFailedTransaction = 'E'
)

func (c *conn) Flush(ctx context.Context, deadline time.Time) error {
	if len(c.queue.writes) == 0 {
		return nil
	}
	if err := c.plan(ctx, deadline, ""); err != nil {
		return err
	}
	return c.trip(ctx)
}

func (c *conn) Savepoint(ctx context.Context, deadline time.Time, name string) error {
	if err := c.plan(ctx, deadline, ""); err != nil {
		return err
	}
	c.flight.command("SAVEPOINT ", name)
	return c.trip(ctx)
}

// ReleaseSavepoint need only remember the latest, which takes with it any inside it.
func (c *conn) ReleaseSavepoint(name string) { c.toRelease = name }

func (c *conn) RollbackTo(ctx context.Context, name string) error {
	c.queue.clear()
	c.forgetLimits()
	c.toRelease = name
	c.flight.command("ROLLBACK TO SAVEPOINT ", name)
	return c.trip(ctx)
}

func (c *conn) Begin(tx engine.Tx) { c.lease = lease{tx: tx} }

// ExecStatement implements sqlguard.Conn.
func (c *conn) ExecStatement(st *engine.Statement, sql string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Result, error) {
	if _, err := ready(st, sql); err != nil {
		return nil, err
	}
	return c.std.ExecContext(st.Context(), sql, args)
}

// QueryStatement implements sqlguard.Conn.
func (c *conn) QueryStatement(st *engine.Statement, sql string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Rows, error) {
	if _, err := ready(st, sql); err != nil {
		return nil, err
	}
	return c.std.QueryContext(st.Context(), sql, args)
}

// CheckNamedValue implements sqlguard.Conn.
func (c *conn) CheckNamedValue(v *driver.NamedValue) error { return c.std.CheckNamedValue(v) }
