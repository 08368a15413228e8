package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// ExecStatement implements sqlguard.Conn.
func (c *conn) ExecStatement(st *engine.Statement, query string, prepared *sqlguard.Prepared, args []driver.NamedValue) (driver.Result, error) {
	return send(c, st, query, prepared, args, driverConn.ExecContext, driverStmt.ExecContext)
}

// QueryStatement implements sqlguard.Conn.
func (c *conn) QueryStatement(st *engine.Statement, query string, prepared *sqlguard.Prepared, args []driver.NamedValue) (driver.Rows, error) {
	return send(c, st, query, prepared, args, driverConn.QueryContext, driverStmt.QueryContext)
}

// CheckStatement implements sqlguard.Conn. Preparing needs no transaction.
func (c *conn) CheckStatement(st *engine.Statement, query string) error {
	if err := c.refresh(st.Context()); err != nil {
		return err
	}
	stmt, err := c.prepare(c.bind(st.Context()), query)
	if err == nil {
		c.oneShot = stmt.Stmt
	}
	return err
}

// send runs query as database/sql would. A statement that the user has prepared
// stays prepared. Any other goes as text if the driver will, and is otherwise
// prepared for this one call.
func send[R any](c *conn, st *engine.Statement, query string, prepared *sqlguard.Prepared, args []driver.NamedValue,
	asText func(driverConn, context.Context, string, []driver.NamedValue) (R, error),
	asPrepared func(driverStmt, context.Context, []driver.NamedValue) (R, error),
) (result R, err error) {
	c.noteSleep(query)
	info, err := c.scan(st.Context(), query)
	if c.tx.Single {
		err = c.chooseWay(st.Context(), query, info, err)
	}
	if err != nil {
		return result, err
	}
	ctx := c.bind(st.Context())
	size, shares := c.mayShare(query, info, args)
	if shares = shares && prepared == nil && c.way != bare; shares {
		err = c.readyToShare(st, query, info)
	} else {
		err = c.ready(st, query, info)
	}
	if err != nil {
		return result, err
	}
	if prepared != nil {
		return sendPrepared(c, st, query, info, prepared, args, asPrepared)
	}

	text := c.limited(st, query, info, false)
	if len(c.prelude.parts) > 0 {
		if c.fits(size + len(text) - len(query)) {
			all, allArgs := c.withPrelude(text, args)
			c.spare()
			result, err = asText(c.driverConn, ctx, all, allArgs)
			if c.dispatched(err); !unsent(err) {
				_, err = c.finishPrelude(st.Context(), err)
				return result, err
			}
		}
		c.answer.sent, c.answer.restores = false, false
		if _, err := c.finishPrelude(st.Context(), c.sendPrelude(st.Context())); err != nil {
			return result, err
		}
		shares = false
	}
	if !shares {
		if err := c.dispatch(st); err != nil {
			return result, err
		}
	}
	result, err = asText(c.driverConn, ctx, text, args)
	if c.dispatched(err); !errors.Is(err, driver.ErrSkip) {
		return result, err
	}
	stmt, err := c.prepare(ctx, text)
	if err != nil {
		return result, err
	}
	c.oneShot = stmt.Stmt
	return execute(c, st, stmt, args, asPrepared)
}

func execute[R any](c *conn, st *engine.Statement, stmt driverStmt, args []driver.NamedValue,
	call func(driverStmt, context.Context, []driver.NamedValue) (R, error),
) (result R, err error) {
	if err := stmt.checkCount(args); err != nil {
		return result, err
	}
	if err := c.dispatch(st); err != nil {
		return result, err
	}
	result, err = call(stmt, c.bind(st.Context()), args)
	c.dispatched(err)
	return result, err
}

// scan describes query, or refuses it.
func (c *conn) scan(ctx context.Context, query string) (sqlscan.Info, error) {
	if err := c.refresh(ctx); err != nil {
		return sqlscan.Info{}, err
	}
	info, err := c.mode.Scan(query)
	info.Opaque = info.Opaque || err == nil && c.mode.unreadable && hasSemicolon(query)
	return info, err
}

func hasSemicolon(query string) bool { return strings.Contains(query, ";") }

// mayShare reports whether query may follow other statements in one text, and if so
// bounds its size.
func (c *conn) mayShare(query string, info sqlscan.Info, args []driver.NamedValue) (size int, ok bool) {
	if !c.canShareTrips() || !info.Plain || info.HidesErrors || releasesAllLocks(query) ||
		(sqlscan.Mentions(query, "_count") || sqlscan.Mentions(query, "found_rows")) && readsDiagnostics.MatchString(query) {
		return 0, false
	}
	return inlineSize(query, args)
}

// ready gets the connection ready for a statement that goes by itself.
func (c *conn) ready(st *engine.Statement, query string, info sqlscan.Info) error {
	ctx := st.Context()
	if c.way != bare {
		if err := c.sendOwed(ctx, st.Deadline(), query); err != nil {
			return err
		}
		if err := st.Interrupted(); err != nil {
			return err
		}
	}
	if err := c.note(ctx, query, info); err != nil {
		return err
	}
	switch {
	case info.Opaque && c.way == inTransaction:
		return c.setProbe(ctx, mayCommit)
	case info.HidesErrors:
		return c.setProbe(ctx, mayRollBack)
	}
	return nil
}

// readyToShare leaves in the prelude what must precede the statement.
func (c *conn) readyToShare(st *engine.Statement, query string, info sqlscan.Info) error {
	if err := c.note(st.Context(), query, info); err != nil {
		return err
	}
	if err := c.dispatch(st); err != nil {
		return err
	}
	if err := c.addLimits(st.Deadline(), query); err != nil {
		c.answer.sent = false
		return err
	}
	c.addHeld(true)
	return nil
}

// withPrelude returns the prelude with a statement at its end, and leaves the prelude as it was.
// A read-only one by itself can be followed by the restore, as no error misleads.
func (c *conn) withPrelude(query string, args []driver.NamedValue) (string, []driver.NamedValue) {
	f := &c.prelude
	if n := len(f.args); n > 0 {
		f.addArgs(args)
		args, f.args = f.args, f.args[:n]
	}
	if c.way == afterSet && c.tx.ReadOnly && c.canRestoreAtOnce() && len(c.changes.variables) == 0 && !c.changes.locks {
		if body, _, ok := c.mode.Closed(query); ok && c.fits(2*len(c.prelude.text)+len(query)) {
			c.answer.restores = true
			return c.texts.join(f.text, body, separator, c.restoreSQL(!c.tx.Pinned)), args
		}
	}
	return c.texts.join(f.text, query), args
}

func (c *conn) Finish(ctx context.Context, err error) error {
	if c.oneShot != nil {
		_ = c.oneShot.Close()
		c.oneShot = nil
	}
	if len(c.prelude.parts) > 0 { // a tracer has panicked, and nothing tells how much was sent
		c.prelude.reset()
		c.end()
	}
	if s := c.sleeping.Swap(nil); s != nil {
		close(s.awake)
	}
	if err != nil || c.way != inTransaction {
		err = c.used(err)
	}
	if c.way != inTransaction {
		c.noteAnswer(ctx, err)
	}
	return c.checkProbe(ctx, err)
}
