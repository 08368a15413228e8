package engine

import (
	"cmp"
	"context"
	"errors"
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

	// Guarded by attempt.mu.
	state      statementState
	recovering bool        // see recovers
	skipped    bool        // its reader has closed it, with rows left; see Skip
	ifLost     txn.Outcome // see CommitsItself

	// mu is held during each read of the results. Between reads the engine may
	// take it, to close the results of a callback that is stuck.
	mu      sync.Mutex
	results io.Closer // nil once the statement has ended
	err     error
}

type statementState uint8

const (
	sending   statementState = iota
	open                     // send has returned, and left results to read
	buffering                // open, and another statement is waiting for it to make way
)

// Do runs one statement in the unit that ctx carries. If that unit is healthy and
// in time when its turn comes, Do calls send, which talks to the driver. An error
// from send fails the unit. The statement ends when send returns, unless that
// called [Statement.Keep]. With an error, the Statement is nil.
//
// The engine never sends sql. It only names the statement by it.
func (e *Engine) Do(ctx context.Context, sql string, send func(*Statement) error) (*Statement, error) {
	if ctx != nil {
		if u := unitOf(ctx); u != nil && u.runsOn(e) {
			return u.do(ctx, sql, send)
		}
	}
	u, err := e.begin(ctx, txn.Spec{}, statementUnit)
	if err != nil {
		return nil, err
	}
	return u.doAndEnd(sql, send)
}

func (u *Unit) do(ctx context.Context, sql string, send func(*Statement) error) (st *Statement, err error) {
	st = &Statement{unit: u, sql: sql, ctx: endless{ctx}, start: time.Now(), deadline: earlier(ctx, u.deadline)}
	if err := u.checkSettings(ctx); err != nil {
		st.Fail(err)
		return nil, fmt.Errorf("txn: %w", err)
	}
	st.watch()
	if err := st.takeTurn(); err != nil {
		st.unwatch()
		return nil, err
	}

	err = errAbandoned // stays if send panics
	defer func() {
		if err == nil && st.results != nil {
			st.markOpen()
		} else if st.end(err); st.err != nil {
			st, err = nil, st.err
		}
	}()
	return st, send(st)
}

func (st *Statement) markOpen() {
	a := st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	st.state = open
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
// engine closes them between two reads. If they are a [Bufferer], other
// statements may run before they have been read.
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
	if st.ifLost == "" {
		st.putAway(func() error { return nil })
		st.err = cmp.Or(st.err, why)
		return
	}
	// It may have committed by now, and then its reader is owed the rows.
	var dropped error
	st.putAway(func() error {
		if err := st.buffer(); !errors.Is(err, txn.ErrBusy) {
			return err
		}
		dropped = quoting(txn.ErrCommitUnknown, why)
		return nil
	})
	st.err = cmp.Or(st.err, dropped)
}

// putAway calls read and closes the results, on behalf of their reader. Both may
// run the user's tracer. On a goroutine of its own, a panic or runtime.Goexit
// there fails the unit but cannot cut its rollback short. The caller holds st.mu.
func (st *Statement) putAway(read func() error) {
	if st.results == nil {
		return
	}
	c := st.unit.attempt.call
	var closing sync.WaitGroup
	closing.Go(func() {
		defer c.engine.logPanic(&c.ctx, "txn: closing results that were left open panicked", c.spec.Name)
		err := errAbandoned
		defer func() { st.closeResults(err) }()
		err = read()
	})
	closing.Wait()
}

// end frees the connection for its next user, and sets st.err. If the driver
// failed, err says why.
func (st *Statement) end(err error) {
	u, a := st.unit, st.unit.attempt
	st.results = nil
	err = a.conn.Finish(&st.ctx, err)
	st.unwatch()
	now := time.Now()

	a.mu.Lock()
	defer a.mu.Unlock()
	defer func() {
		a.stmt, a.inDatabase = nil, a.inDatabase+now.Sub(st.start)
		a.changed.Broadcast()
	}()
	if st.ifLost != "" {
		if err = st.decideByAnswer(err); err == nil {
			return
		}
	}
	a.checkPartial(err)
	if st.stopIfExpired(now); st.skipped && err != nil && !now.Before(st.deadline) {
		u.stop(txn.TimedOut, txn.ErrTimeout) // the server's limit has ended it
	}
	f := u.frame
	if err != nil {
		err = u.failBy(err)
	} else if st.recovering && f.origin == fromStatement && f.moveTo(running) {
		f.failure = failure{}
	}

	switch {
	case a.partial != nil:
		st.err = a.partial
	case f.outOfTime(): // a statement that was interrupted can report anything, even success
		st.err = both(f.cause, err)
	default:
		st.err = err
	}
}

// failBy fails u's frame after an error of a statement, or the whole transaction if
// no savepoint can contain it. It returns the error as the caller is to get it. The
// caller holds attempt.mu.
func (u *Unit) failBy(err error) error {
	a := u.attempt
	switch fault, classed := a.diagnose(err); {
	case fault == NoFault || fault == StalePlan:
		u.frame.fail(failure{u.error(ignored(err)), txn.RolledBack, fault, fromStatement})
	case u.frame.state != running: // the first failure stands
		a.root.fail(NoFault, cannotGoOn(classed))
	default:
		a.root.fail(fault, cannotGoOn(classed))
		return classed
	}
	return err
}
