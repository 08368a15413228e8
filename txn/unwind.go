package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

const (
	// When the caller leaves, a statement gets this long to end by itself: most
	// are that short, and a request is dear to the server.
	cancelDelay = time.Millisecond
	// When the server's own limit is due, it gets this long to fire.
	limitDelay = 10 * time.Millisecond
	// A request that arrives between statements is lost, so it is repeated, at
	// intervals that double up to this.
	maxCancelInterval = 100 * time.Millisecond
	// Application code that a statement has called gets this long to return.
	outsideDelay = 10 * time.Millisecond
)

// unwind rolls back frame u, which has failed. It may be called twice, and each
// call returns when that is done.
func (u *Unit) unwind() {
	if u.parent == nil {
		u.unwindOutermost()
	} else {
		u.unwindSavepoint()
	}
}

// unwindOutermost also releases the connection. Its Grace covers the wait for
// control, which may be behind a savepoint's undo.
func (u *Unit) unwindOutermost() {
	t, began := u.tx, time.Now()
	ctx, spare := t.killAfterGrace()
	defer spare()
	t.control.Lock()
	defer t.control.Unlock()
	if fence, first := u.startUnwinding(ctx); first {
		t.rollBack(began, fence)
	}
}

// unwindSavepoint allows Grace only to stop the statement. A large undo has the
// outer unit's time, whose own stop bounds it.
func (u *Unit) unwindSavepoint() {
	t := u.tx
	t.control.Lock()
	defer t.control.Unlock()
	ctx, spare := t.killAfterGrace()
	fence, first := u.startUnwinding(ctx)
	fence()
	spare()
	if first {
		u.rollBackSavepoint()
	}
}

// killAfterGrace ends ctx, and the connection with it, unless spare is called
// within Grace.
func (t *tx) killAfterGrace() (ctx context.Context, spare func()) {
	ctx, cancel := context.WithTimeout(&t.ctx, t.call.engine.cfg.Grace)
	disarm := context.AfterFunc(ctx, t.kill)
	return ctx, func() {
		disarm()
		cancel()
	}
}

// startUnwinding ends the statement in flight, if any, and leaves the rollback of
// frame u and of those inside it to the first who calls. The caller holds control.
func (u *Unit) startUnwinding(ctx context.Context) (fence func(), first bool) {
	t := u.tx
	t.mu.Lock()
	first, st := !u.unwinding, t.stmt
	cause, timedOut := u.cause, u.outcome == TimedOut
	for f := t.top; first && f != nil && f.depth > u.depth; f = f.parent.frame {
		f.unwinding = true
	}
	u.unwinding = true
	t.mu.Unlock()
	if !first || st == nil {
		return func() {}, first
	}
	return t.halt(ctx, st, cause, timedOut), true
}

// halt ends st. A cancel request may still be on its way when it returns, and
// would hit whatever runs next: fence waits until none is.
func (t *tx) halt(ctx context.Context, st *Statement, cause error, timedOut bool) (fence func()) {
	var delay time.Duration // at a deadline that nothing else enforces, none
	if !timedOut {
		delay = cancelDelay
	} else if st.limited.Load() {
		delay = limitDelay
	}
	ended, quiet := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(quiet)
		t.cancelUntil(ctx, st, ended, delay)
	}()
	st.mu.Lock()
	st.abort(cause)
	st.mu.Unlock()
	close(ended)
	return func() { <-quiet }
}

// cancelUntil asks the server to stop the statement until it has ended.
func (t *tx) cancelUntil(ctx context.Context, st *Statement, ended <-chan struct{}, delay time.Duration) {
	for waited := time.Duration(0); ctx.Err() == nil; {
		select {
		case <-ended:
			return
		case <-time.After(delay):
		}
		if waited += delay; waited > outsideDelay && st.outside.Load() {
			t.kill()
			return
		}
		delay = min(2*max(delay, cancelDelay), maxCancelInterval)

		err := t.conn.Cancel(ctx)
		t.mu.Lock()
		if t.cancelErr == nil || err == nil && !t.unfit {
			t.cancelErr = err
		}
		t.unfit = t.unfit || errors.Is(err, driver.ErrCancelInDoubt)
		t.mu.Unlock()
	}
}

// rollBack undoes the transaction and releases the connection. It does not wait
// for the fence first, so that a slow cancel request keeps no lock held.
func (t *tx) rollBack(began time.Time, fence func()) {
	err := t.conn.Rollback(&t.ctx)
	closed := time.Now()
	fence()
	if err != nil { // the request, or a limit that was due, may have hit ROLLBACK
		err = t.conn.Rollback(&t.ctx)
		closed = time.Now()
	}
	t.mu.Lock()
	t.notePartial(err)
	t.unfit = t.unfit || err != nil
	if t.root.outcome == TimedOut && t.root.deadline.Before(began) {
		began = t.root.deadline
	}
	t.unwound = closed.Sub(began)
	t.mu.Unlock()
	t.release(closed)
}

// rollBackSavepoint undoes frame u. If it cannot, the whole transaction fails.
func (u *Unit) rollBackSavepoint() {
	t := u.tx
	t.mu.Lock()
	needed, unfit := u.parent.frame.cause == nil, t.unfit
	t.mu.Unlock()
	if !needed {
		return // the outer frame's rollback will cover it
	}
	err := errors.New("the connection is no longer fit for use")
	if !unfit {
		if err = t.conn.RollbackTo(&t.ctx, u.savepoint()); err != nil {
			err = t.conn.RollbackTo(&t.ctx, u.savepoint()) // a limit that was due may have hit it
		}
	}
	if err == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notePartial(err)
	if !t.root.done {
		t.root.poll(time.Now())
	}
	t.root.doom(fmt.Errorf("savepoint unit %q could not be rolled back alone (%s) after: %w", u.name, err.Error(), u.cause))
}
