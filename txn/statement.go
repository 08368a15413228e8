package txn

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// A Statement is an adapter's exclusive use of a unit's connection, from when
// it sends something until it has read the last result.
//
// It is sending while [Engine.Do] runs, then open if it kept results, and then
// ended: by its reader in [Statement.Read], or by the engine in abort.
type Statement struct {
	unit     *Unit
	ctx      calm // its values field is the statement's own context
	start    time.Time
	deadline time.Time
	unwatch  func() bool
	limited  atomic.Bool
	outside  atomic.Bool // the driver has called into application code
	endUnit  sync.Once   // of a statement that is alone; it sets err without mu

	// mu is held for as long as the driver is being called. Between calls the
	// engine may take it, to close the results of a callback that is stuck.
	mu      sync.Mutex
	results io.Closer
	ended   bool
	err     error // once ended, read it through result
}

// Do runs one statement in the unit that ctx carries. If the unit is in time,
// healthy and not busy, Do calls send, which talks to the driver. An error from
// send fails the unit. The statement ends with send, unless that called
// [Statement.Keep]. With an error, the Statement is nil.
func (e *Engine) Do(ctx context.Context, send func(*Statement) error) (*Statement, error) {
	return e.do(ctx, Spec{}, send)
}

// do takes the spec for [Engine.Begin], should the statement need a unit of its own.
func (e *Engine) do(ctx context.Context, alone Spec, send func(*Statement) error) (*Statement, error) {
	if ctx == nil {
		return nil, fmt.Errorf("txn: %w", errNilContext)
	}
	u := unitOf(ctx)
	if u != nil && u.in(e) {
		return u.do(ctx, send)
	}

	u, err := e.Begin(ctx, alone)
	if err != nil {
		return nil, err
	}
	return u.doAlone(send)
}

func (u *Unit) do(ctx context.Context, send func(*Statement) error) (st *Statement, err error) {
	st = &Statement{unit: u, ctx: calm{ctx}, start: time.Now(), deadline: earlier(ctx, u.deadline)}
	st.mu.Lock()
	defer st.mu.Unlock()
	if err := st.admit(); err != nil {
		return nil, err
	}
	if done := ctx.Done(); done != nil && done != u.ctx.Done() {
		st.watch()
	}

	err = errAbandoned // stays if send panics
	defer func() {
		if err != nil || st.results == nil {
			st.end(err)
		}
		if err = st.err; err != nil {
			st = nil
		}
	}()
	return st, send(st)
}

// admit gives st the connection, or returns why not.
func (st *Statement) admit() error {
	u, t := st.unit, st.unit.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.done {
		return ErrUnitDone
	}
	switch st.poll(st.start); {
	case u.frame.cause != nil:
	case t.top != u.frame:
		u.doom(busy("a savepoint unit is open; use the context of its callback"))
	case t.stmt != nil:
		u.doom(busy("another statement is running or has rows open; a unit runs one at a time"))
	default:
		t.stmt = st
		if t.opened.IsZero() {
			t.opened = st.start
		}
		return nil
	}
	return u.frame.cause
}

// Conn is the connection to use.
func (st *Statement) Conn() driver.Conn { return st.unit.tx.conn }

// Context is the context to give the driver. It never ends.
func (st *Statement) Context() context.Context { return &st.ctx }

// Deadline is when the server should end the statement by itself.
func (st *Statement) Deadline() time.Time { return st.deadline }

// Limited tells the engine that the server will end the statement at its
// deadline, so that a cancel request is needed only if it is late.
func (st *Statement) Limited() { st.limited.Store(true) }

// Outside tells the engine that the adapter is calling application code, such as
// a Scanner, or has come back from it. No cancel request reaches a statement
// that is stuck there, so its locks are freed by ending the connection.
func (st *Statement) Outside(is bool) { st.outside.Store(is) }

// Keep leaves the statement open after send returns nil, to be read through
// [Statement.Read]. The engine closes results, between two reads, if the unit
// stops or returns first.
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
		} else {
			err = st.closeAndUnlock(err)
		}
	}()
	if st.ended {
		return false, nil
	}
	return step()
}

// Close ends the statement if it is still open, and returns its final error.
func (st *Statement) Close() error {
	_, err := st.Read(func() (bool, error) { return false, nil })
	return err
}

// closeAndUnlock ends st for its reader, and returns its final error.
func (st *Statement) closeAndUnlock(err error) (final error) {
	defer func() {
		st.mu.Unlock()
		final = st.result()
	}()
	if !st.ended {
		st.close(err)
	}
	return nil
}

// abort closes the results on behalf of a reader who has not. Should the reader
// come back, it gets the statement's error or else why. The caller holds st.mu.
//
// Closing runs the user's tracer. It gets a goroutine of its own, so that a panic
// or runtime.Goexit there fails the unit and cannot cut its rollback short.
func (st *Statement) abort(why error) {
	if st.ended {
		return
	}
	c, closed := st.unit.tx.call, make(chan struct{})
	go func() {
		defer close(closed)
		defer c.engine.contain(c.ctx, "txn: closing results that were left open panicked", c.spec.Name)
		st.close(nil)
	}()
	<-closed
	st.err = cmp.Or(st.err, why)
}

// close ends a statement that is open, whose reading came to err. The caller
// holds st.mu.
func (st *Statement) close(err error) {
	closeErr := errAbandoned
	defer func() { st.end(cmp.Or(err, closeErr)) }()
	closeErr = st.results.Close()
}

// end gives the connection back and fixes the statement's error. The caller
// holds st.mu.
func (st *Statement) end(err error) {
	u, t := st.unit, st.unit.tx
	st.ended, st.results = true, nil
	err = st.explain(t.conn.Finish(&st.ctx, err))
	if st.unwatch != nil {
		st.unwatch()
	}
	now := time.Now()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.inDatabase += now.Sub(st.start)
	t.notePartial(err)
	st.poll(now)
	switch {
	case err == nil:
	case t.call.engine.pool.Conflict(err):
		// No savepoint cures a conflict, and MySQL has already rolled back.
		t.conflict = t.conflict || t.root.cause == nil && u.frame.cause == nil
		t.root.doom(fmt.Errorf("the transaction cannot go on after a conflict: %w", err))
	default:
		u.doom(ignored(err))
	}
	t.stmt = nil

	// A statement that was interrupted can report success, or anything else.
	switch f := u.frame; {
	case t.partial != nil:
		st.err = t.partial
	case f.stopped():
		st.err = also(f.cause, err)
	default:
		st.err = err
	}
}
