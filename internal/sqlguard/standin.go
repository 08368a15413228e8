package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

type connector struct{ guard *Guard }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	return rawIsUnsupportedUsePool{&standIn{guard: c.guard}}, nil
}
func (c connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }
func (c connector) Driver() driver.Driver            { return c }

// rawIsUnsupportedUsePool is what sql.Conn.Raw hands out, since work on the driver's
// own connection would escape its unit. database/sql gives us no way to refuse the
// call, so the name is the message: a failed type assertion prints it.
type rawIsUnsupportedUsePool struct{ *standIn }

// A standIn is a connection as far as database/sql knows.
type standIn struct {
	guard   *Guard
	session *engine.Engine // the guard's engine with a session, once it has had to start a unit
	unit    *engine.Unit   // of the sql.Tx that holds it

	// Reading a sql.Result or closing a sql.Stmt locks the connection that made it.
	// Were that lent out again, a unit could wait on a statement that waits for its
	// locks. So a stand-in that either of them refers to is not reused.
	retired  bool
	returned bool  // database/sql has taken it back for good
	unused   *stmt // prepared, and not run since
}

// route returns the engine and context that a statement runs with.
func (c *standIn) route(ctx context.Context) (*engine.Engine, context.Context) {
	if s, ok := ctx.(*shield); ok {
		s.routed = true
		return s.engine, s.Context
	}
	if c.unit != nil {
		return c.guard.engine, c.unit.Adopt(ctx)
	}
	if txn.InUnit(ctx) {
		return c.guard.engine, ctx
	}
	if c.session == nil {
		c.session = c.guard.engine.WithSession()
	}
	return c.session, ctx
}

func (c *standIn) endSession() {
	if c.session != nil {
		c.session.EndSession()
	}
}

// IsValuer reports whether converting arg may run application code.
func IsValuer(arg any) bool {
	_, ok := arg.(driver.Valuer)
	return ok
}

// convert returns st's connection, having converted args for it.
func convert(st *engine.Statement, args []driver.NamedValue) (Conn, error) {
	conn := st.Conn().(Conn)
	defer st.InUserCode(false)
	for i := range args {
		if IsValuer(args[i].Value) {
			st.InUserCode(true)
		}
		err := conn.CheckNamedValue(&args[i])
		if errors.Is(err, driver.ErrSkip) {
			args[i].Value, err = driver.DefaultParameterConverter.ConvertValue(args[i].Value)
		}
		if err != nil {
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", args[i].Ordinal, err)
		}
	}
	return conn, nil
}

// CheckNamedValue accepts anything for now, so that an argument that does not
// convert fails inside the statement, where the unit sees it.
func (*standIn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *standIn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(ctx, query, nil, args)
}

func (c *standIn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, query, nil, args)
}

func (c *standIn) exec(given context.Context, query string, p *Prepared, args []driver.NamedValue) (result driver.Result, err error) {
	e, ctx := c.route(given)
	_, err = e.Do(ctx, query, func(st *engine.Statement) error {
		conn, err := convert(st, args)
		if err == nil {
			result, err = conn.ExecStatement(st, query, p, args)
		}
		return err
	})
	if s, ok := given.(*shield); ok {
		s.result = result
	} else {
		c.retired = true
	}
	return result, final(err)
}

// versionLimit bounds the one query that may run with no unit: ORMs ask for the
// server's version as they start, with a context of their own.
const versionLimit = 10 * time.Second

func (c *standIn) query(given context.Context, query string, p *Prepared, args []driver.NamedValue) (driver.Rows, error) {
	e, ctx := c.route(given)
	if strings.EqualFold(query, "SELECT VERSION()") {
		e = e.Autocommit(txn.Spec{Timeout: versionLimit, ReadOnly: true}).WithoutSettings()
	}
	var r *rows
	if s, ok := given.(*shield); ok && s.spare != nil {
		r, s.spare = s.spare, nil
	} else {
		r = new(rows)
	}
	r.freshBytes, r.skipped = c.guard.set.driver.FreshBytes, r.few[:0]
	var scannable driver.Rows
	var err error
	r.st, err = e.Do(ctx, query, func(st *engine.Statement) error {
		conn, err := convert(st, args)
		if err != nil {
			return err
		}
		if r.inner, err = conn.QueryStatement(st, query, p, args); err != nil {
			return err
		}
		r.names, scannable = r.inner.Columns(), withDecoder(r, conn)
		st.Keep((*results)(r))
		return nil
	})
	switch s, shielded := given.(*shield); {
	case err != nil:
	case shielded && !r.st.Autocommit():
		s.rows = r.st
	case !shielded && r.st.Autocommit():
		err = r.settle(ctx)
	}
	if err != nil {
		return nil, final(err)
	}
	return scannable, nil
}

func (c *standIn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	level := sql.IsolationLevel(opts.Isolation)
	if level == sql.LevelSnapshot {
		level = cmp.Or(c.guard.set.driver.Snapshot, level)
	}
	e, ctx := c.route(ctx)
	unit, err := e.BeginForORM(ctx, txn.Spec{Isolation: level, ReadOnly: opts.ReadOnly})
	if err != nil {
		return nil, final(err)
	}
	c.unit = unit
	return (*tx)(c), nil
}

func (c *standIn) Begin() (driver.Tx, error) {
	return c.BeginTx(context.Background(), driver.TxOptions{})
}

func (c *standIn) Ping(ctx context.Context) error { return c.guard.set.driver.Ping(ctx) }

// IsValid is called as database/sql takes the stand-in back: after a statement or
// a sql.Tx, or when a sql.Conn is closed. Until then its units share a session.
func (c *standIn) IsValid() bool {
	c.endSession()
	if c.unused != nil { // had database/sql prepared it, it would have run it
		c.unused.handle = c.guard.set.prepared.get(c.unused.query, true)
	}
	c.returned = c.retired
	return !c.retired
}

// With ResetSession and IsValid, database/sql keeps a stand-in after a
// transaction whose context has ended.
func (*standIn) ResetSession(context.Context) error { return nil }

func (c *standIn) Close() error {
	c.endSession()
	return nil
}

// tx is a standIn as a driver.Tx.
type tx standIn

func (t *tx) Commit() error   { return final(t.take().Commit()) }
func (t *tx) Rollback() error { return t.take().Rollback() }

func (t *tx) take() *engine.Unit {
	unit := t.unit
	t.unit = nil
	return unit
}

// final returns err as database/sql is to get it.
//
// A COMMIT that the server refused gives the driver's bare error, because ORMs tell
// errors apart by type assertion. And nothing matches driver.ErrBadConn, on which
// database/sql would run the statement again: a second unit with a second budget,
// after the first has failed.
func final(err error) error {
	if e, ok := err.(*txn.Error); ok && e.Phase == txn.PhaseCommit && !hasClass(e) { //nolint:errorlint // only a bare one
		err = e.Cause
	}
	return engine.Without(err, driver.ErrBadConn)
}

func hasClass(err error) bool {
	return errors.Is(err, txn.ErrCommitUnknown) || errors.Is(err, txn.ErrPartialCommit) ||
		errors.Is(err, txn.ErrTimeout) || errors.Is(err, txn.ErrUnavailable)
}
