package pgxtx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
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
	prelude     prelude
	queue       queue
	prepared    prepared
	settings    []engine.Setting // see listSettings
	decoder     *decoder         // nil until it is needed
	state       txState
	unfit       bool // it must not serve another unit
	lastUsed    time.Time
	lateCancels atomic.Bool // its pooler acknowledges a cancel request before delivering it

	std     *stdlib.Conn    // nil while it is in the pool
	residue sqlscan.Residue // what has been left in the session since it was acquired
	transaction
}

// A txState is what we know of the server's transaction. Sending anything moves it
// to at least txSent, and only the server's word that it is idle moves it back.
type txState uint8

const (
	txNone txState = iota
	txHeld         // an empty one keeps a pooler from lending the session; see holdMessages
	txSent         // BEGIN may have run
	txOpen         // BEGIN has run
)

// A transaction is the part of a conn that Begin starts afresh.
type transaction struct {
	tx                        engine.Tx
	beganAt                   time.Time // no later than the server's transaction_timestamp()
	sentAt                    time.Time // when the last prelude was built
	savepoints                savepoints
	schemas                   string // see schemaComment
	ending                    ending
	verdict                   verdict      // unless the ending is commitLater
	statements                int          // how many have been scanned
	first                     sqlscan.Info // of the first
	access                    sqlscan.Access
	statementLimit, lockLimit engine.Stamp
}

func connOf(st *engine.Statement) *conn { return st.Conn().(*conn) }

// connFor returns st's connection, set for pgx to send sql on it.
func connFor(st *engine.Statement, sql string) (*conn, error) {
	c := connOf(st)
	_, err := c.start(st, sql, false)
	return c, err
}

// start sets c for pgx to run sql. Unless mayCommit is set, COMMIT takes a
// round trip of its own even after an autocommitted statement.
func (c *conn) start(st *engine.Statement, sql string, mayCommit bool) (sqlscan.Info, error) {
	info, err := c.scan(sql)
	if err == nil && mayCommit && c.tx.Single {
		err = c.chooseEnding(st, sql, info)
	}
	if err != nil || c.ending == noTransaction {
		return info, err
	}
	if err := c.sendAhead(st.Context(), st.Deadline()); err != nil {
		return info, err
	}
	if c.ending == commitBehind {
		c.wire.commitBehind()
	}
	if !info.Plain {
		c.forgetLimits() // SET or ROLLBACK TO may change the limit
	} else if !c.queue.long() && c.statementLimit.Fresh(st.Deadline(), c.sentAt, engine.MaxLimitAge) {
		st.Limited()
	}
	return info, nil
}

// scan refuses SQL that would end the transaction or let a read-only one write,
// and notes what the rest does to the session.
func (c *conn) scan(sql string) (sqlscan.Info, error) {
	info, err := c.dialect().Scan(sql)
	if c.statements++; c.statements == 1 {
		c.first = info
	}
	if c.tx.ReadOnly && info.Access == sqlscan.ToReadWrite {
		return info, errors.New("a ReadOnly unit cannot make its transaction read-write: remove ReadOnly from its Spec")
	}
	c.residue, c.access = max(c.residue, info.Residue), max(c.access, info.Access)
	return info, err
}

func (c *conn) Finish(ctx context.Context, err error) error {
	skipped, err := c.collectPrelude(ctx, err)
	if err != nil && c.server != nil && c.server.is(pooled) {
		c.freeName(err)
	}
	if c.ending != commitLater {
		c.verdict = c.judgeSingle(err)
		if skipped && c.state == txNone { // so COMMIT was skipped too
			c.verdict = verdict{true, err}
		}
		return err
	}
	// The status is that of an earlier statement unless this one was answered in full.
	if answered := !skipped && !c.pg.IsClosed() && !c.pg.IsBusy(); answered && c.state == txOpen && c.pg.TxStatus() == idle {
		// The scanner saw no COMMIT, so a QueryRewriter or a statement's name hid it.
		c.state = txSent
		return fmt.Errorf("%w: a statement ended the transaction", txn.ErrPartialCommit)
	}
	return err
}

// freeName follows an error behind a pooler. PgBouncer keeps the name of a statement
// that failed to prepare, and would end the connection when pgx next used it. So the
// rollback closes that name or, if we cannot tell it, the connection is given up.
func (c *conn) freeName(err error) {
	single, inBatch := errors.As(err, new(*pgconn.PrepareError)), errors.As(err, new(pgx.ErrPreprocessingBatch))
	if single && !inBatch && c.wire != nil {
		if name := c.wire.lastParsed(); name != "" {
			c.prepared.evicted = append(c.prepared.evicted, name)
		}
	} else if (single || inBatch) && c.config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		c.unfit = true
	}
}

// The transaction statuses that the server reports.
const idle, inTransaction, inFailedTransaction = 'I', 'T', 'E'

func (c *conn) Flush(ctx context.Context, deadline time.Time) error {
	if len(c.queue.writes) == 0 {
		return nil
	}
	if err := c.buildPrelude(ctx, deadline, ""); err != nil {
		return err
	}
	return c.roundTrip(ctx)
}

func (c *conn) Begin(tx engine.Tx) {
	c.transaction = transaction{tx: tx, schemas: schemaComment(tx.Settings)}
}

// startCall is start for pgx's Exec or Query, and returns what to give that.
func (c *conn) startCall(st *engine.Statement, sql string, args []any) (text string, _ []any, _ error) {
	info, err := c.start(st, sql, !slices.ContainsFunc(args, rewrites))
	if err != nil {
		return "", nil, err
	}
	text, args = c.callInSchemas(sql, info, args)
	return text, args, nil
}

// startStd is startCall for a statement from database/sql.
func (c *conn) startStd(st *engine.Statement, sql string, args []driver.NamedValue) (text string, _ []driver.NamedValue, _ error) {
	i := slices.IndexFunc(args, func(arg driver.NamedValue) bool { return rewrites(arg.Value) })
	if i < 0 {
		text, _, err := c.startCall(st, sql, nil)
		return text, args, err
	}
	text, rewriter, err := c.startCall(st, sql, []any{args[i].Value})
	if args = slices.Clone(args); err == nil {
		args[i].Value = rewriter[0]
	}
	return text, args, err
}

// ExecStatement implements sqlguard.Conn.
func (c *conn) ExecStatement(st *engine.Statement, sql string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Result, error) {
	text, args, err := c.startStd(st, sql, args)
	if err != nil {
		return nil, err
	}
	return c.std.ExecContext(st.Context(), text, args)
}

// QueryStatement implements sqlguard.Conn.
func (c *conn) QueryStatement(st *engine.Statement, sql string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Rows, error) {
	text, args, err := c.startStd(st, sql, args)
	if err != nil {
		return nil, err
	}
	return c.std.QueryContext(st.Context(), text, args)
}

// CheckStatement implements sqlguard.Conn.
func (c *conn) CheckStatement(st *engine.Statement, sql string) error {
	if _, err := connFor(st, sql); err != nil {
		return err
	}
	_, err := c.pg.Prepare(st.Context(), "", sql, nil)
	return err
}

// CheckNamedValue implements sqlguard.Conn.
func (c *conn) CheckNamedValue(v *driver.NamedValue) error { return c.std.CheckNamedValue(v) }
