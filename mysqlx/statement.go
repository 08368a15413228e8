package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/txbound/txbound/internal/sqlguard"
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
		c.keep(nil, stmt)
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
	prefix, err := c.ready(st, query)
	if err != nil {
		return result, err
	}
	ctx := c.bind(st.Context())
	stmt, ok := c.prepared[prepared]
	if !ok {
		query = prefix + query
		if prepared == nil {
			if err := c.awaitTurnToSleep(); err != nil {
				return result, err
			}
			if result, err = asText(c.driverConn, ctx, query, args); !errors.Is(err, driver.ErrSkip) {
				return result, err
			}
		}
		if stmt, err = c.prepare(ctx, query); err != nil {
			return result, err
		}
		c.keep(prepared, stmt)
	}
	if want := stmt.NumInput(); want >= 0 && want != len(args) {
		return result, fmt.Errorf("sql: expected %d arguments, got %d", want, len(args))
	}
	if err := c.awaitTurnToSleep(); err != nil {
		return result, err
	}
	return asPrepared(stmt, ctx, args)
}

// keep holds stmt until the user closes prepared or, if that is nil, until Finish.
func (c *conn) keep(prepared *sqlguard.Prepared, stmt driverStmt) {
	if prepared == nil {
		c.oneShot = stmt.Stmt
		return
	}
	if c.prepared == nil {
		c.prepared = make(map[*sqlguard.Prepared]driverStmt)
	}
	c.closeUnusedStatements()
	for other, stmt := range c.prepared {
		if len(c.prepared) < maxPrepared {
			break
		}
		_ = stmt.Close()
		delete(c.prepared, other)
	}
	c.prepared[prepared] = stmt
}

// maxPrepared bounds the statements that a session keeps, because we learn late
// that the user has closed one. With the default settings, it lets every connection
// that the server allows keep as many.
const maxPrepared = 100

// closeUnusedStatements closes on the server what the user has closed. That takes no round trip.
func (s *session) closeUnusedStatements() {
	for prepared, stmt := range s.prepared {
		if prepared.Closed() {
			_ = stmt.Close()
			delete(s.prepared, prepared)
		}
	}
}

// ready refuses query or gets the connection ready for it. It returns what must
// be put in front of it.
func (c *conn) ready(st *engine.Statement, query string) (prefix string, err error) {
	ctx := st.Context()
	if err := c.refresh(ctx); err != nil {
		return "", err
	}
	info, err := c.mode.Scan(query)
	if err != nil {
		return "", err
	}
	info.Opaque = info.Opaque || c.mode.unreadable && strings.Contains(query, ";")
	if err := c.limit(ctx, st.Deadline(), query); err != nil {
		return "", err
	}
	if err := c.note(ctx, query, info); err != nil {
		return "", err
	}
	if info.Opaque {
		err = c.setProbe(ctx, mayCommit)
	} else if info.HidesErrors {
		err = c.setProbe(ctx, mayRollBack)
	}
	if err != nil {
		return "", err
	}
	if c.server.prefix == "" || !info.Plain && !info.Call {
		return "", nil
	}
	st.Limited()
	return c.server.prefix, nil
}

func (c *conn) Finish(ctx context.Context, err error) error {
	if c.oneShot != nil {
		_ = c.oneShot.Close()
		c.oneShot = nil
	}
	if s := c.sleeping.Swap(nil); s != nil {
		close(s.awake)
	}
	if err != nil {
		err = c.used(err)
	}
	return c.checkProbe(ctx, err)
}
