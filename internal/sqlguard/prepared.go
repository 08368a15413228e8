package sqlguard

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A Prepared is a statement that the user has prepared. An adapter may keep one
// server statement for it on each connection, until it is closed.
type Prepared struct {
	Query  string
	closed atomic.Bool
}

// Closed reports whether the statement is of no more use.
func (p *Prepared) Closed() bool { return p.closed.Load() }

// A sql.Stmt asks each stand-in that it meets to prepare its text again, and
// tells none that has been retired when it is closed. So its runs find their
// Prepared by text, and that lasts until the user prepares the text again or the
// garbage collector finds that no sql.Stmt refers to it. A server statement is
// thus never older than the user's call of Prepare.
type preparedSet struct {
	mu     sync.Mutex
	byText map[string]weak.Pointer[handle]
}

// A handle is how stmts refer to a Prepared. Adapters do not keep it alive.
type handle struct{ *Prepared }

// get returns the handle for query. With anew set, that replaces any earlier one.
func (s *preparedSet) get(query string, anew bool) *handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.byText[query].Value(); h != nil {
		if !anew && !h.Closed() {
			return h
		}
		h.closed.Store(true)
	}
	h := &handle{&Prepared{Query: query}}
	s.byText[query] = weak.Make(h)
	runtime.AddCleanup(h, s.collect, h.Prepared)
	return h
}

// has reports whether some sql.Stmt, open or not, may still refer to query.
func (s *preparedSet) has(query string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byText[query].Value() != nil
}

func (s *preparedSet) collect(p *Prepared) {
	p.closed.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byText[p.Query].Value() == nil {
		delete(s.byText, p.Query)
	}
}

// PrepareContext binds the statement to no connection: each run finds its own unit.
// database/sql calls it before most runs too, so only text that is new is checked.
func (c *standIn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s, set := &stmt{conn: c, query: query}, &c.guard.set.prepared
	switch {
	case !set.has(query):
		if err := c.check(ctx, query); err != nil {
			return nil, final(err)
		}
		s.handle = set.get(query, true)
	case c.unit != nil: // it is the sql.Tx's own, and we see it closed
		s.handle = &handle{&Prepared{Query: query}}
	default:
		c.unused = s
	}
	c.retired = true
	return s, nil
}

func (c *standIn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

// check returns what the server has against query. Programs prepare as they start,
// with no unit and no tenant. If no unit may begin for that reason or another, the
// statement's first run will tell.
func (c *standIn) check(given context.Context, query string) (err error) {
	e, ctx := c.route(given)
	if !txn.InUnit(ctx) {
		unit, beginErr := e.Begin(ctx, txn.Spec{})
		if refusal, ok := errors.AsType[*txn.Error](beginErr); ok && refusal.Phase == txn.PhaseEntry || errors.Is(beginErr, txn.ErrNoUnit) {
			return nil
		} else if beginErr != nil {
			return beginErr
		}
		ctx = unit.Adopt(ctx)
		defer func() { err = cmp.Or(err, unit.Commit()) }()
	}
	_, err = e.Do(ctx, query, func(st *engine.Statement) error { return st.Conn().(Conn).CheckStatement(st, query) })
	return err
}

type stmt struct {
	conn   *standIn
	query  string
	handle *handle
}

func (s *stmt) prepared() *Prepared {
	if s.handle == nil {
		s.handle, s.conn.unused = s.conn.guard.set.prepared.get(s.query, false), nil
	}
	return s.handle.Prepared
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(ctx, s.query, s.prepared(), args)
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, s.query, s.prepared(), args)
}

// Close is the user's doing only while a sql.Tx or sql.Conn holds the stand-in.
func (s *stmt) Close() error {
	if s.handle != nil && !s.conn.returned {
		s.handle.closed.Store(true)
	}
	return nil
}

// database/sql calls neither Exec nor Query on a statement that has the above.
func (*stmt) Exec([]driver.Value) (driver.Result, error) { return nil, txn.ErrNoUnit }
func (*stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, txn.ErrNoUnit }
func (*stmt) NumInput() int                              { return -1 }
