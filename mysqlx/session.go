package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/internal/sqlscan"
)

// A session is a physical connection. To database/sql it is the driver's own.
type session struct {
	driverConn
	pool   *pool
	id     int64  // its CONNECTION_ID()
	target target // how KILL finds it

	life      context.Context // the connection is closed when this ends
	forDriver context.Context // life, as the driver is to see it
	end       context.CancelFunc
	watchdog  *time.Timer // calls end; see endAfter
	lost      bool        // the connection broke by itself, before end

	server *server
	mode   mode
	stale  bool // a statement may have outdated server and mode

	hasFlags bool  // the DSN has multiStatements and interpolateParams
	step     int64 // the latest number that a prelude has used
	prelude  prelude
	texts    texts
	queue    queue

	// It may have a transaction open, or lack KILL's lock. Starting one puts both right.
	needsStart bool

	database  string                   // the current one; empty until it has been asked for
	prepared  map[preparedKey]keptStmt // the statements that the user has prepared
	saved     map[string]string        // for a user variable, the one that holds its original value
	poolLocks bool                     // work done directly on the pool may hold named locks

	previous   *conn // the last loan, if that was restored in the background
	lastUsed   time.Time
	generation int64 // the pool's, when the session last went back to it
}

// IsValid tells database/sql whether to keep a session that has come back.
func (s *session) IsValid() bool {
	s.generation = s.pool.generation.Load()
	return s.works()
}

func (s *session) works() bool { return s.life.Err() == nil && s.driverConn.IsValid() }

// ResetSession tells database/sql whether it may lend an idle session.
func (s *session) ResetSession(ctx context.Context) error {
	if s.generation != s.pool.generation.Load() {
		return driver.ErrBadConn
	}
	return s.driverConn.ResetSession(ctx)
}

func (s *session) Ping(ctx context.Context) error { return s.used(s.driverConn.Ping(ctx)) }

// endAfter ends the session unless the timer is stopped within d.
func (s *session) endAfter(d time.Duration) *time.Timer {
	if s.watchdog == nil {
		s.watchdog = time.AfterFunc(d, s.end)
	} else {
		s.watchdog.Reset(d)
	}
	return s.watchdog
}

// used takes note of how a round trip went, and returns its error.
func (s *session) used(err error) error {
	switch {
	case err == nil:
		s.lastUsed = time.Now()
	case s.life.Err() != nil && !s.lost && (errors.Is(err, context.Canceled) || errors.Is(err, mysql.ErrInvalidConn)):
		return errEnded // it was not the caller who cancelled
	case isLost(err):
		s.lost = true
		s.end()
	}
	return err
}

// The rest is for statements that run directly on the pool. Only database/sql
// calls these methods: a unit calls those of driverConn.

// noteDirect forgets what query may outdate. Its changes to the session stay, as
// they do on the plain driver.
func (s *session) noteDirect(query string) {
	info, err := s.mode.Scan(query)
	if unread := err != nil || info.Opaque; unread || info.Session {
		s.stale, s.needsStart, s.database, s.saved = true, true, "", nil
	} else if names, ok := s.mode.AssignedVariables(query, info); len(names) > 0 || !ok {
		s.saved = nil
	}
	s.needsStart = s.needsStart || releasesAllLocks(query)
	s.poolLocks = s.poolLocks || info.Call || sqlscan.Mentions(query, "get_lock")
}

func (s *session) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s.noteDirect(query)
	result, err := s.driverConn.ExecContext(ctx, query, args)
	return result, s.used(err)
}

func (s *session) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	s.noteDirect(query)
	rows, err := s.driverConn.QueryContext(ctx, query, args)
	return rows, s.used(err)
}

func (s *session) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	// With CHAIN, the end of this transaction starts another.
	s.needsStart = s.needsStart || s.server.variables["completion_type"] == "CHAIN"
	return s.driverConn.BeginTx(ctx, opts)
}

func (s *session) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := s.prepare(ctx, query)
	if err = s.used(err); err != nil {
		return nil, err
	}
	return directStmt{stmt, s, query}, nil
}

// A directStmt was prepared on the pool, and may run at any time afterwards.
type directStmt struct {
	driverStmt
	session *session
	query   string
}

func (d directStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	d.session.noteDirect(d.query)
	return d.driverStmt.ExecContext(ctx, args)
}

func (d directStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	d.session.noteDirect(d.query)
	return d.driverStmt.QueryContext(ctx, args)
}
