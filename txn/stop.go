package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// Every stop takes one path. Whatever notices it (a context's watcher, or a
// check before or after a statement) calls Unit.stop, which records the cause
// and ends the frame's context. That context's watcher then calls Unit.unwind,
// whether or not the callback has returned.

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

// expired returns why work under ctx and deadline must stop, if it must. It
// reads the clock, since the server's limit can fire before the context's timer.
func expired(ctx context.Context, deadline, now time.Time) (Outcome, error) {
	switch err := ctx.Err(); {
	case err != nil && !errors.Is(err, context.DeadlineExceeded):
		return Canceled, also(context.Canceled, context.Cause(ctx))
	case err != nil || !now.Before(deadline):
		return TimedOut, ErrTimeout
	}
	return "", nil
}

// earlier returns ctx's deadline or the given one, whichever comes first.
func earlier(ctx context.Context, deadline time.Time) time.Time {
	if own, ok := ctx.Deadline(); ok && own.Before(deadline) {
		return own
	}
	return deadline
}

// poll stops u if its time is up or its caller has left. If the same is true of
// units around it, the outermost of them takes the blame. The caller holds tx.mu.
func (u *Unit) poll(now time.Time) {
	outcome, cause := expired(u.ctx, u.deadline, now)
	if cause == nil { // a cancellation takes a moment to pass from parent to child
		outcome, cause = expired(u.caller, u.deadline, now)
	}
	if cause == nil {
		return
	}
	for outer := u.parent; outer != nil && !outer.done; outer = outer.parent {
		o, c := expired(outer.ctx, outer.deadline, now)
		if c == nil {
			break
		}
		u, outcome, cause = outer, o, c
	}
	u.stop(outcome, cause)
}

// poll is Unit.poll, and the same for the statement's own context.
func (st *Statement) poll(now time.Time) {
	st.unit.poll(now)
	if outcome, cause := expired(st.ctx.values, st.deadline, now); cause != nil {
		st.unit.stop(outcome, cause)
	}
}

// Interrupted returns the cause if the statement has been told to stop. It is
// cheap enough to call for each row.
func (st *Statement) Interrupted() error {
	u, t := st.unit, st.unit.tx
	if u.frame.ctx.Err() == nil && st.ctx.values.Err() == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stmt == st { // a context that ends after its statement stops nothing
		st.poll(time.Now())
	}
	switch {
	case u.frame.cause != nil:
		return u.frame.cause
	case u.done:
		return ErrUnitDone
	}
	return nil
}

// stop fails u's frame and has it rolled back at once. The caller holds tx.mu.
func (u *Unit) stop(outcome Outcome, cause error) {
	if u.frame.cause == nil {
		u.frame.fail(outcome, u.error(cause))
	}
	// A context whose own timer is due is left to end as a deadline.
	if time.Now().Before(u.frame.deadline) {
		u.frame.cancel()
	}
}

// watch makes the end of u's context stop it. Until then no goroutine runs.
func (u *Unit) watch() { u.unwatch = context.AfterFunc(u.ctx, u.contextEnded) }

func (u *Unit) contextEnded() {
	t := u.tx
	grace := t.call.engine.cfg.Grace
	t.mu.Lock()
	running := !u.done
	switch {
	case u.parent != nil || t.released:
	case running:
		// The extra tenth lets a callback that was blocked on a killed connection return.
		t.overdue = time.AfterFunc(grace+grace/10, t.reportStuck)
	default: // COMMIT may be under way
		t.overdue = time.AfterFunc(time.Until(u.deadline)+grace, t.kill)
	}
	if running {
		u.poll(time.Now())
	}
	t.mu.Unlock()
	if running && u.frame == u {
		u.unwind()
	}
}

func (t *tx) reportStuck() {
	t.telling.Lock()
	defer t.telling.Unlock()
	t.mu.Lock()
	if t.root.done {
		t.mu.Unlock()
		return
	}
	r := t.call.report
	t.addTo(&r)
	r.Outcome, r.Err, r.Elapsed = Stuck, t.root.cause, time.Since(t.call.start)
	t.mu.Unlock()
	t.call.engine.observe(t.call.ctx, r)
}

// unwind rolls back frame u, which has failed; for the outermost it also
// releases the connection. It may be called twice, and each call returns when
// that is done. After Grace it ends the connection rather than wait longer.
func (u *Unit) unwind() {
	t, began := u.tx, time.Now()
	grace := t.call.engine.cfg.Grace
	// The wait for control may be behind a savepoint's undo, which only the end of
	// the whole transaction may cut short.
	if u.parent == nil {
		defer time.AfterFunc(grace, t.kill).Stop()
	}
	t.control.Lock()
	defer t.control.Unlock()
	t.mu.Lock()
	settled, st := u.settled, t.stmt
	cause, timedOut := u.cause, u.outcome == TimedOut
	t.mu.Unlock()
	if settled {
		return
	}

	ctx, cancel := context.WithTimeout(&t.ctx, grace)
	defer cancel()
	spare := context.AfterFunc(ctx, t.kill)
	defer spare()
	fence := func() {}
	if st != nil {
		fence = t.halt(ctx, st, cause, timedOut)
	}
	t.mu.Lock()
	for f := t.top; f != nil && f.depth > u.depth; f = f.parent.frame {
		f.settled = true
	}
	u.settled = true
	t.mu.Unlock()

	if u.parent != nil {
		fence()
		spare() // a large undo has the outer unit's time, whose stop bounds it
		u.rollBackSavepoint()
		return
	}
	if timedOut && u.deadline.Before(began) {
		began = u.deadline
	}
	t.rollBack(began, fence)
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
