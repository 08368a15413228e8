package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn"
)

// A Statement is an adapter's exclusive use of a unit's connection, from when
// it sends something until it has read the last result.
type Statement struct {
	unit       *Unit
	sql        string
	ctx        endless // its values field is the statement's own context
	start      time.Time
	deadline   time.Time
	unwatch    func() bool
	limited    atomic.Bool
	inUserCode atomic.Bool
	endUnit    sync.Once // see Statement.result

	sent bool // send has returned, and left results to read; guarded by attempt.mu

	// mu is held during each read of the results. Between reads the engine may
	// take it, to close the results of a callback that is stuck.
	mu      sync.Mutex
	results io.Closer // nil once the statement has ended
	err     error
}

// Do runs one statement in the unit that ctx carries. If that unit is in time,
// healthy and not busy, Do calls send, which talks to the driver. An error from
// send fails the unit. The statement ends when send returns, unless that called
// [Statement.Keep]. With an error, the Statement is nil.
//
// The engine never sends sql. It only names the statement by it.
func (e *Engine) Do(ctx context.Context, sql string, send func(*Statement) error) (*Statement, error) {
	return e.do(ctx, txn.Spec{}, sql, send)
}

// do takes the spec for [Engine.Begin], should the statement need a unit of its own.
func (e *Engine) do(ctx context.Context, own txn.Spec, sql string, send func(*Statement) error) (*Statement, error) {
	if ctx == nil {
		return nil, fmt.Errorf("txn: %w", errNilContext)
	}
	if u := unitOf(ctx); u != nil && u.runsOn(e) {
		return u.do(ctx, sql, send)
	}
	u, err := e.Begin(ctx, own)
	if err != nil {
		return nil, err
	}
	return u.doAndEnd(sql, send)
}

func (u *Unit) do(ctx context.Context, sql string, send func(*Statement) error) (st *Statement, err error) {
	st = &Statement{unit: u, sql: sql, ctx: endless{ctx}, start: time.Now(), deadline: earlier(ctx, u.deadline)}
	if err := st.takeConn(); err != nil {
		return nil, err
	}
	st.watch()

	err = errAbandoned // stays if send panics
	defer func() {
		if err == nil && st.results != nil {
			st.markSent()
		} else if st.end(err); st.err != nil {
			st, err = nil, st.err
		}
	}()
	return st, send(st)
}

// takeConn makes st the connection's user, or returns why it cannot be.
func (st *Statement) takeConn() error {
	u, a := st.unit, st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if u.returned {
		return txn.ErrUnitDone
	}
	switch st.stopIfExpired(st.start); {
	case u.frame.state != running:
	case a.top != u.frame:
		u.fail(NoFault, busy("a savepoint unit is open; use the context of its callback"))
	case a.stmt != nil:
		u.fail(NoFault, busy("another statement is running or has rows open; a unit runs one at a time"))
	default:
		a.stmt, a.firstStatement = st, cmp.Or(a.firstStatement, st.start)
		return nil
	}
	return u.frame.cause
}

func (st *Statement) markSent() {
	a := st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	st.sent = true
	a.changed.Broadcast()
}

// Conn is the connection to use.
func (st *Statement) Conn() Conn { return st.unit.attempt.conn }

// Context is the context to give the driver. It never ends.
func (st *Statement) Context() context.Context { return &st.ctx }

// Deadline is when the server should end the statement by itself.
func (st *Statement) Deadline() time.Time { return st.deadline }

// Limited tells the engine that the server will end the statement at its
// deadline, so that a cancel request is needed only if the server is late.
func (st *Statement) Limited() { st.limited.Store(true) }

// InUserCode tells the engine that the adapter is calling application code, such
// as a Scanner, or has come back from it. No cancel request reaches a statement
// that is stuck there, so the engine frees its locks by closing the connection.
func (st *Statement) InUserCode(is bool) { st.inUserCode.Store(is) }

// Keep leaves the statement open after send returns nil, so that its results can
// be read through [Statement.Read]. If the unit stops or returns first, the
// engine closes them between two reads.
func (st *Statement) Keep(results io.Closer) { st.results = results }

// Read calls step, which uses the results, unless the statement has ended. When
// step returns false or an error, the results are closed and the statement
// ends. Read reports whether it is still open, and if not, its final error.
func (st *Statement) Read(step func() (more bool, err error)) (open bool, err error) {
	st.mu.Lock()
	err = errAbandoned // stays if the user's Scanner or tracer panics
	defer func() {
		if open = open && err == nil; open {
			st.mu.Unlock()
			return
		}
		defer func() { err = st.result() }()
		defer st.mu.Unlock()
		st.closeResults(err)
	}()
	if st.results == nil {
		return false, nil
	}
	return step()
}

// Close ends the statement if it is still open, and returns its final error.
func (st *Statement) Close() error {
	_, err := st.Read(func() (bool, error) { return false, nil })
	return err
}

// closeResults ends the statement if it is open. If reading its results failed,
// readErr says why. The caller holds st.mu.
func (st *Statement) closeResults(readErr error) {
	if st.results == nil {
		return
	}
	closeErr := errAbandoned // stays if the user's tracer panics
	defer func() { st.end(cmp.Or(readErr, closeErr)) }()
	closeErr = st.results.Close()
}

// discardResults closes results that their reader has left open. Should the reader
// come back, it gets the statement's error or else why. The caller holds st.mu.
func (st *Statement) discardResults(why error) {
	if st.results == nil {
		return
	}
	// Closing runs the user's tracer. On a goroutine of its own, a panic or
	// runtime.Goexit there fails the unit but cannot cut its rollback short.
	c := st.unit.attempt.call
	var closing sync.WaitGroup
	closing.Go(func() {
		defer c.engine.logPanic(&c.ctx, "txn: closing results that were left open panicked", c.spec.Name)
		st.closeResults(nil)
	})
	closing.Wait()
	st.err = cmp.Or(st.err, why)
}

// end frees the connection for its next user, and sets st.err. If the driver
// failed, err says why.
func (st *Statement) end(err error) {
	u, a := st.unit, st.unit.attempt
	st.results = nil
	err = st.explain(a.conn.Finish(&st.ctx, err))
	st.unwatch()
	now := time.Now()

	a.mu.Lock()
	defer a.mu.Unlock()
	a.inDatabase += now.Sub(st.start)
	a.checkPartial(err)
	st.stopIfExpired(now)
	if err != nil {
		switch fault, classed := a.diagnose(err); {
		case fault == NoFault || fault == StalePlan:
			u.fail(fault, ignored(err))
		case u.frame.state != running: // the first failure stands, but no savepoint can contain this one
			a.root.fail(NoFault, cannotGoOn(classed))
		default:
			err = classed
			a.root.fail(fault, cannotGoOn(err))
		}
	}
	a.stmt = nil
	a.changed.Broadcast()

	switch f := u.frame; {
	case a.partial != nil:
		st.err = a.partial
	case f.outOfTime(): // a statement that was interrupted can report anything, even success
		st.err = both(f.cause, err)
	default:
		st.err = err
	}
}
