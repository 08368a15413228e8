package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/txn/engine"
)

// ExecStatement implements sqlguard.Conn.
func (c *conn) ExecStatement(st *engine.Statement, query string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Result, error) {
	return send(c, st, query, args, driverConn.ExecContext, preparedStmt.ExecContext)
}

// QueryStatement implements sqlguard.Conn.
func (c *conn) QueryStatement(st *engine.Statement, query string, _ *sqlguard.Prepared, args []driver.NamedValue) (driver.Rows, error) {
	return send(c, st, query, args, driverConn.QueryContext, preparedStmt.QueryContext)
}

// send runs query the way database/sql would, as text if the driver will and
// else prepared, but keeps the prepared statement for next time.
func send[R any](c *conn, st *engine.Statement, query string, args []driver.NamedValue,
	asText func(driverConn, context.Context, string, []driver.NamedValue) (R, error),
	asPrepared func(preparedStmt, context.Context, []driver.NamedValue) (R, error),
) (result R, err error) {
	prefix, err := c.ready(st, query)
	if err != nil {
		return result, err
	}
	ctx, key := c.bind(st.Context()), c.server.keyOf(query, args)
	stmt, _ := c.prepared.Get(key)
	if !stmt.reusable {
		if result, err = asText(c.driverConn, ctx, prefix+query, args); !errors.Is(err, driver.ErrSkip) {
			return result, err
		}
		if stmt, err = c.prepare(ctx, key, prefix+query); err != nil {
			return result, err
		}
	}
	if result, err = asPrepared(stmt.preparedStmt, ctx, args); err != nil {
		c.prepared.Remove(key) // the error may come from what it has kept
	}
	return result, err
}

// ready refuses query or gets the connection ready for it. It returns what must
// be put in front of it.
func (c *conn) ready(st *engine.Statement, query string) (prefix string, err error) {
	ctx := st.Context()
	if err := c.catchUp(ctx); err != nil {
		return "", err
	}
	info, err := c.dialect.Scan(query)
	if err != nil {
		return "", err
	}
	info.Opaque = info.Opaque || c.misread && strings.Contains(query, ";")
	if info.Opaque && st.Autocommit() && c.tx.ReadOnly {
		return "", errMayWrite
	}
	if err := c.limit(ctx, st.Deadline(), query); err != nil {
		return "", err
	}
	if info.Opaque || info.HidesErrors {
		if err := c.setProbe(ctx, info.Opaque); err != nil {
			return "", err
		}
	}
	c.notice(info)
	if c.server.prefix == "" || !info.Plain && !info.Call {
		return "", nil
	}
	st.Limited()
	return c.server.prefix, nil
}
