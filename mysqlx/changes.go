package mysqlx

import (
	"context"
	"database/sql/driver"

	"github.com/txbound/txbound/internal/sqlscan"
)

// A statement can change its session, in a unit or directly on the pool. The
// next statement of a unit must not go by what was kept from before.

// notice records what a statement is about to outdate.
func (s *session) notice(info sqlscan.Info) {
	unseen := info.Opaque && !info.Call // a procedure's sql_mode ends with it
	s.stalePrepared = s.stalePrepared || info.Session || unseen
	s.staleMode = s.staleMode || info.Mode || unseen
}

// catchUp drops or reads again what has been outdated.
func (c *conn) catchUp(ctx context.Context) error {
	if c.stalePrepared {
		c.prepared.Purge()
		c.stalePrepared = false
	}
	if !c.staleMode {
		return nil
	}
	vars, err := c.show(c.bind(ctx), modeSQL)
	if err == nil {
		c.setMode(vars)
		c.staleMode = false
		c.forgetLimits() // MariaDB's go by the session's timestamp
	}
	return err
}

// noticeDirect is notice for text that runs on the pool. The scanner stops at
// what a unit would refuse, so the rest of such text could be anything.
func (s *session) noticeDirect(query string) {
	info, err := s.dialect.Scan(query)
	info.Opaque = info.Opaque || err != nil
	s.notice(info)
}

// Only database/sql calls these three. Units call the driver's own.

func (s *session) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s.noticeDirect(query)
	return s.driverConn.ExecContext(ctx, query, args)
}

func (s *session) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	s.noticeDirect(query)
	return s.driverConn.QueryContext(ctx, query, args)
}

func (s *session) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := s.prepareAnew(ctx, query)
	if err != nil {
		return nil, err
	}
	return directStmt{stmt, s, query}, nil
}

// A directStmt was prepared on the pool, and may run at any time afterwards.
type directStmt struct {
	preparedStmt
	session *session
	query   string
}

func (d directStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	d.session.noticeDirect(d.query)
	return d.preparedStmt.ExecContext(ctx, args)
}

func (d directStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	d.session.noticeDirect(d.query)
	return d.preparedStmt.QueryContext(ctx, args)
}
