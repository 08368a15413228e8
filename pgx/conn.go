package pgxtx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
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
	pgx    *pgx.Conn
	pg     *pgconn.PgConn
	config *pgx.ConnConfig
	wire   *wire // nil on a pool that was not configured

	server   *server // nil until the first statement
	flight   flight
	queue    queue
	prepared prepared
	spoiled  bool // it must not serve another unit

	lease
}

// A lease is the part of a conn that each transaction starts afresh.
type lease struct {
	std       *stdlib.Conn
	tx        engine.Tx
	begun     bool      // the server has run BEGIN
	dirty     bool      // a flight has gone out since the server last told one that it was idle
	beganAt   time.Time // no later than the server's transaction_timestamp()
	toRelease string    // a savepoint, with the next flight
	riding    bool      // the flight is with the wire

	scanned, firstIsPlain     bool // of the transaction's statements
	statementLimit, lockLimit engine.Stamp
}

func newConn(c *pgx.Conn) *conn {
	return &conn{pgx: c, pg: c.PgConn(), config: c.Config(), wire: wireOf(c.PgConn())}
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

// scan refuses SQL that would end the transaction.
func (c *conn) scan(sql string) (sqlscan.Info, error) {
	info, err := sqlscan.Dialect{BackslashEscapes: c.pg.ParameterStatus("standard_conforming_strings") == "off"}.Scan(sql)
	if !c.scanned {
		c.scanned, c.firstIsPlain = true, info.Plain
	}
	return info, err
}

func (c *conn) Finish(ctx context.Context, err error) error {
	skipped := c.riding && c.wire.failed()
	err = c.arrive(ctx, err)
	// The status is that of an earlier statement unless this one was answered in full.
	if answered := !skipped && !c.pg.IsClosed() && !c.pg.IsBusy(); answered && c.begun && c.pg.TxStatus() == idle {
		// The text showed nothing, so it came from a QueryRewriter or a name.
		c.begun = false
		return fmt.Errorf("%w: a statement ended the transaction", txn.ErrPartialCommit)
	}
	return err
}

// idle is the transaction status of a connection with no transaction.
const idle = 'I'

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

func (c *conn) Rollback(ctx context.Context) error {
	c.queue.clear()
	if !c.dirty {
		return nil
	}
	c.flight.command("ROLLBACK")
	return c.trip(ctx)
}

func (c *conn) Commit(ctx context.Context) (known bool, err error) {
	if !c.begun && len(c.queue.writes) == 0 {
		return true, nil
	}
	if c.pg.IsClosed() {
		return true, pgconn.ErrConnClosed
	}
	// statement_timeout does not cover commit-time work, but a deferred
	// constraint's wait for a lock obeys lock_timeout.
	if err := c.plan(ctx, c.tx.Deadline, lockTimeout); err != nil {
		return true, err
	}
	if c.server.muted { // only a warning tells that the commit is not replicated
		c.flight.command("SET LOCAL client_min_messages = warning")
	}
	c.flight.command("COMMIT")
	r, err := c.exchange(ctx)

	switch code := sqlState(err); {
	case r.unreplicated:
		err = errors.New("the wait for a synchronous standby was cancelled")
	case r.committed:
		// A cancel can follow the tag with an error, but the tag is the truth.
		known, err = true, nil
	case r.ready && err == nil:
		known, err = true, pgx.ErrTxCommitRollback
	case r.ready:
		known = true
	case code == adminShutdown || code == idleInTransactionTimeout || code == transactionTimeout:
		// The server ended the session before it had come to COMMIT.
		// Past the deadline that would race with our giving up, for the same cause.
		known = !r.started && time.Now().Before(c.tx.Deadline)
	}
	if blamed := c.land(err); known {
		err = blamed
	}
	return known, err
}

func (c *conn) Begin(tx engine.Tx) { c.lease = lease{std: c.std, tx: tx} }

// LastUsed is now, because pgxpool has pinged a connection that was idle for long.
func (*conn) LastUsed() time.Time { return time.Now() }

func (c *conn) Ping(ctx context.Context) error { return c.pg.Ping(ctx) }

func (c *conn) Diagnose(err error) engine.Fault {
	switch code := sqlState(err); {
	case code == serializationFailure || code == deadlockDetected:
		return engine.Conflict
	case c.pg.IsClosed():
		return engine.Lost
	}
	return engine.NoFault
}

func (c *conn) Idle() bool {
	return !c.dirty && !c.spoiled && !c.pg.IsClosed() && !c.pg.IsBusy() && c.pg.TxStatus() == idle
}

func (c *conn) Release(reuse bool) (kept bool) {
	if kept = reuse && c.Idle(); !kept {
		c.Kill()
		_ = c.pgx.Close(context.Background())
	}
	std := c.std
	c.lease = lease{}
	_ = std.Close() // back to the pool, after which c is not ours to touch
	return kept
}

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
