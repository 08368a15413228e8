package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A driverConn gives a connection all of database/sql's optional methods. A
// connector that wraps the driver's, as tracers do, may have left some out.
type driverConn struct{ driver.Conn }

func (c driverConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	switch conn := c.Conn.(type) {
	case driver.ExecerContext:
		return conn.ExecContext(ctx, query, args)
	case driver.Execer: //nolint:staticcheck // the fallback
		return conn.Exec(query, values(args))
	}
	return nil, driver.ErrSkip
}

func (c driverConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if conn, ok := c.Conn.(driver.QueryerContext); ok {
		return conn.QueryContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (c driverConn) prepare(ctx context.Context, query string) (stmt driverStmt, err error) {
	if conn, ok := c.Conn.(driver.ConnPrepareContext); ok {
		stmt.Stmt, err = conn.PrepareContext(ctx, query)
	} else {
		stmt.Stmt, err = c.Prepare(query)
	}
	return stmt, err
}

func (c driverConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if conn, ok := c.Conn.(driver.ConnBeginTx); ok {
		return conn.BeginTx(ctx, opts)
	}
	if opts.ReadOnly || sql.IsolationLevel(opts.Isolation) != sql.LevelDefault {
		return nil, errors.New("mysqlx: the connector's connections take no transaction options")
	}
	return c.Begin() //nolint:staticcheck // the fallback
}

func (c driverConn) CheckNamedValue(arg *driver.NamedValue) error {
	if conn, ok := c.Conn.(driver.NamedValueChecker); ok {
		return conn.CheckNamedValue(arg)
	}
	return driver.ErrSkip
}

func (c driverConn) Ping(ctx context.Context) error {
	if conn, ok := c.Conn.(driver.Pinger); ok {
		return conn.Ping(ctx)
	}
	return c.exec(ctx, "DO 1")
}

// ResetSession fails if the driver can see that the server has closed the connection.
func (c driverConn) ResetSession(ctx context.Context) error {
	if conn, ok := c.Conn.(driver.SessionResetter); ok {
		return conn.ResetSession(ctx)
	}
	return nil
}

func (c driverConn) IsValid() bool {
	conn, ok := c.Conn.(driver.Validator)
	return !ok || conn.IsValid()
}

// exec runs a statement of our own.
func (c driverConn) exec(ctx context.Context, query string) error { return c.execWith(ctx, query, nil) }

// execWith runs one statement as database/sql would.
func (c driverConn) execWith(ctx context.Context, query string, args []driver.NamedValue) error {
	_, err := c.ExecContext(ctx, query, args)
	if !errors.Is(err, driver.ErrSkip) {
		return err
	}
	stmt, err := c.prepare(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = stmt.Close() }()
	if err := stmt.checkCount(args); err != nil {
		return err
	}
	_, err = stmt.ExecContext(ctx, args)
	return err
}

func (s driverStmt) checkCount(args []driver.NamedValue) error {
	if want := s.NumInput(); want >= 0 && want != len(args) {
		return fmt.Errorf("sql: expected %d arguments, got %d", want, len(args))
	}
	return nil
}

// readPairs runs a query of our own whose rows each hold a name and a value. The
// names are returned in lower case, and rows whose value is NULL are left out.
func (c driverConn) readPairs(ctx context.Context, query string) (map[string]string, error) {
	rows, err := c.QueryContext(ctx, query, nil)
	if errors.Is(err, driver.ErrSkip) {
		var stmt driverStmt
		if stmt, err = c.prepare(ctx, query); err == nil {
			defer func() { _ = stmt.Close() }()
			rows, err = stmt.QueryContext(ctx, nil)
		}
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	pairs := make(map[string]string)
	for row := make([]driver.Value, 2); ; {
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return pairs, nil
		} else if err != nil {
			return nil, err
		}
		if row[1] != nil {
			pairs[strings.ToLower(fmt.Sprintf("%s", row[0]))] = fmt.Sprintf("%s", row[1])
		}
	}
}

// A driverStmt does for a prepared statement what driverConn does for a connection.
type driverStmt struct{ driver.Stmt }

func (s driverStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if stmt, ok := s.Stmt.(driver.StmtExecContext); ok {
		return stmt.ExecContext(ctx, args)
	}
	return s.Exec(values(args)) //nolint:staticcheck // the fallback
}

func (s driverStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if stmt, ok := s.Stmt.(driver.StmtQueryContext); ok {
		return stmt.QueryContext(ctx, args)
	}
	return s.Query(values(args)) //nolint:staticcheck // the fallback
}

func values(args []driver.NamedValue) []driver.Value {
	list := make([]driver.Value, len(args))
	for i, arg := range args {
		list[i] = arg.Value
	}
	return list
}
