// Package sqlguard puts units behind database/sql, for any adapter.
//
// The sql.DB that it gives out holds no real connections. Its driver is a
// switchboard: each statement goes to the connection of the unit in its context,
// whichever of the stand-in connections database/sql happened to pick. So no
// call can commit beside the unit, and none waits on the real pool.
package sqlguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"maps"
	"slices"
	"sync"
	"weak"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// Conn is what the guard needs of an adapter's connection, beyond the seam. The
// Prepared is nil for a statement that the user gave as text.
type Conn interface {
	ExecStatement(st *engine.Statement, query string, p *Prepared, args []driver.NamedValue) (driver.Result, error)
	QueryStatement(st *engine.Statement, query string, p *Prepared, args []driver.NamedValue) (driver.Rows, error)

	// CheckStatement has the server prepare query and forget it, and returns its verdict.
	CheckStatement(st *engine.Statement, query string) error

	driver.NamedValueChecker
}

// A Driver is what the guard must know of the plain driver, to behave as it does.
type Driver struct {
	Ping func(context.Context) error

	// Snapshot is the level that it takes sql.LevelSnapshot for, if any.
	Snapshot sql.IsolationLevel

	// FreshBytes says that it never overwrites a []byte that it has put in a row.
	FreshBytes bool
}

// A Guard has the query methods of sql.DB, for the units of one engine.
type Guard struct {
	engine *engine.Engine
	mode   mode
	set    *set
}

// A mode tells apart the sql.DBs of one database.
type mode struct {
	autocommit bool
	spec       txn.Spec
	public     bool // given to the user, who may close it
}

// A set holds the sql.DBs of one database. Each has a goroutine, so they are
// opened on demand and shared.
type set struct {
	driver Driver
	own    func() *sql.DB // for the Guard's own methods, in any mode

	prepared preparedSet

	mu     sync.Mutex
	dbs    map[mode]*sql.DB
	closed bool
}

// maxStandIns is how many idle stand-in connections a sql.DB keeps.
const maxStandIns = 256

// New returns a guard for engine, whose connections must implement [Conn].
func New(e *engine.Engine, d Driver) *Guard {
	g := &Guard{engine: e, set: &set{driver: d, dbs: make(map[mode]*sql.DB)}}
	g.set.prepared.byText = make(map[string]weak.Pointer[handle])
	g.set.own = sync.OnceValue(func() *sql.DB { return g.open(false) })
	return g
}

// Autocommit returns a guard on the engine's [engine.Engine.Autocommit].
func (g *Guard) Autocommit(spec txn.Spec) *Guard {
	return &Guard{engine: g.engine.Autocommit(spec), mode: mode{autocommit: true, spec: spec}, set: g.set}
}

// DB returns the guard as a sql.DB, the same one each time until that is closed.
func (g *Guard) DB() *sql.DB { return g.open(true) }

func (g *Guard) open(public bool) *sql.DB {
	key := g.mode
	key.public = public
	g.set.mu.Lock()
	db := g.set.dbs[key]
	if db == nil {
		db = sql.OpenDB(sharedConnector{connector{g}, key})
		db.SetMaxIdleConns(maxStandIns)
		g.set.dbs[key] = db
	}
	closed := g.set.closed
	g.set.mu.Unlock()
	if closed {
		_ = db.Close()
	}
	return db
}

// A sharedConnector is that of a sql.DB in the set.
type sharedConnector struct {
	connector
	key mode
}

// Close follows the sql.DB's. ORMs close the one that they were given, which must
// not keep the next from getting one.
func (c sharedConnector) Close() error {
	s := c.guard.set
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.dbs, c.key)
	return nil
}

// Close closes every sql.DB of the database.
func (g *Guard) Close() {
	g.set.mu.Lock()
	g.set.closed = true
	dbs := slices.Collect(maps.Values(g.set.dbs))
	g.set.mu.Unlock()
	for _, db := range dbs {
		_ = db.Close() // stand-ins do not fail to close
	}
}

func (s *set) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// shielded runs one statement on the guard's own sql.DB. Once that is closed it
// answers without asking the driver, so another takes its place for this call
// and the caller gets the engine's refusal.
func (g *Guard) shielded(ctx context.Context, s *shield, statement func(*sql.DB, *shield)) *shield {
	s.Context, s.engine = ctx, g.engine
	if statement(g.set.own(), s); !s.routed && g.set.isClosed() {
		db := sql.OpenDB(connector{g})
		defer db.Close()
		statement(db, s)
	}
	return s
}

// ExecContext is [sql.DB.ExecContext], shielded.
func (g *Guard) ExecContext(ctx context.Context, query string, args ...any) (_ sql.Result, err error) {
	s := g.shielded(ctx, new(shield), func(db *sql.DB, s *shield) { _, err = db.ExecContext(s, query, args...) })
	if err != nil {
		return nil, err
	}
	return s.result, nil
}

// QueryContext is [sql.DB.QueryContext], shielded.
func (g *Guard) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	g.shielded(ctx, newQueryShield(), func(db *sql.DB, s *shield) { rows, err = db.QueryContext(s, query, args...) })
	return rows, err
}

// QueryRowContext is [sql.DB.QueryRowContext], shielded.
func (g *Guard) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	g.shielded(ctx, newQueryShield(), func(db *sql.DB, s *shield) { row = db.QueryRowContext(s, query, args...) })
	return row
}

// PrepareContext is [sql.DB.PrepareContext].
func (g *Guard) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return g.open(false).PrepareContext(ctx, query)
}

// A shield is a statement's context as database/sql is to see it. Given one
// that has ended, database/sql returns its bare error and never calls the
// driver, so the unit would not learn of a statement that failed. A shield
// therefore ends only once there are rows to close, and with the unit's error.
type shield struct {
	context.Context
	engine *engine.Engine
	routed bool              // database/sql has passed the statement to the driver
	result driver.Result     // as the driver gave it; see standIn.retired
	rows   *engine.Statement // set before database/sql starts watching
	spare  *rows             // for the query to use, if it is one
}

// newQueryShield makes a shield and its query's rows in one allocation.
func newQueryShield() *shield {
	both := new(struct {
		shield
		spareRows rows
	})
	both.spare = &both.spareRows
	return &both.shield
}

func (s *shield) Done() <-chan struct{} {
	if s.rows == nil {
		return nil
	}
	return s.Context.Done()
}

func (s *shield) Err() error {
	if s.rows == nil {
		return nil
	}
	err := s.Context.Err()
	if err != nil {
		if cause := s.rows.Interrupted(); cause != nil {
			return cause
		}
	}
	return err
}
