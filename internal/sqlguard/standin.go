package sqlguard

import (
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
	return &standIn{guard: c.guard, engine: c.guard.engine.WithSession()}, nil
}
func (c connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }
func (c connector) Driver() driver.Driver            { return c }

// A standIn is a connection as far as database/sql knows.
type standIn struct {
	guard  *Guard
	engine *engine.Engine // the guard's, with a session of its own
	unit   *engine.Unit   // of the sql.Tx that holds it

	// Reading a sql.Result or closing a sql.Stmt locks the connection that made it.
	// Were that lent out again, a unit could wait on a statement that waits for its
	// locks. So a stand-in that either of them refers to is not reused.
	retired  bool
	returned bool  // database/sql has taken it back for good
	unused   *stmt // prepared, and not run since

	buffers *buffers // for its next rows
}

// route returns the engine and context that a statement runs with.
func (c *standIn) route(ctx context.Context) (*engine.Engine, context.Context) {
	if s, ok := ctx.(*shield); ok {
		s.routed = true
		return s.engine, s.Context
	}
	if c.unit != nil {
		ctx = c.unit.Adopt(ctx)
	}
	return c.engine, ctx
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
	r := &rows{standIn: c, buffers: c.buffers}
	if c.buffers = nil; r.buffers == nil {
		r.buffers = new(buffers)
	}
	var err error
	r.st, err = e.Do(ctx, query, func(st *engine.Statement) error {
		conn, err := convert(st, args)
		if err != nil {
			return err
		}
		if r.inner, err = conn.QueryStatement(st, query, p, args); err != nil {
			return err
		}
		r.names = r.inner.Columns()
		st.Keep((*results)(r))
		return nil
	})
	switch s, shielded := given.(*shield); {
	case err != nil:
	case shielded && !r.st.Autocommit():
		s.rows = r.st
	case !shielded && r.st.Autocommit() && ctx.Done() != nil:
		err = r.settle(ctx)
	}
	if err != nil {
		return nil, final(err)
	}
	return r, nil
}

func (c *standIn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	unit, err := c.engine.BeginForORM(ctx, txn.Spec{Isolation: sql.IsolationLevel(opts.Isolation), ReadOnly: opts.ReadOnly})
	if err != nil {
		return nil, final(err)
	}
	c.unit = unit
	return (*tx)(c), nil
}

func (c *standIn) Begin() (driver.Tx, error) {
	return c.BeginTx(context.Background(), driver.TxOptions{})
}

func (c *standIn) Ping(ctx context.Context) error { return c.guard.set.ping(ctx) }

// IsValid is called as database/sql takes the stand-in back: after a statement or
// a sql.Tx, or when a sql.Conn is closed. Until then its units share a session.
func (c *standIn) IsValid() bool {
	c.engine.EndSession()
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
	c.engine.EndSession()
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

// final hides driver.ErrBadConn, on which database/sql would run the statement
// again: a second unit with a second budget, after the first has failed.
func final(err error) error {
	return engine.Without(err, driver.ErrBadConn)
}
