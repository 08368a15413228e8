package txn

import (
	"context"
	"errors"
	"time"
)

// Every stop takes one path. Whatever notices it (a context's watcher, or a
// check before or after a statement) calls Unit.stop, which records the cause
// and ends the frame's context. That context's watcher then calls Unit.unwind
// (unwind.go), whether or not the callback has returned.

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

// watch does the same for a statement that has a context of its own.
func (st *Statement) watch() {
	st.unwatch = context.AfterFunc(st.ctx.values, func() { _ = st.Interrupted() })
}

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

// reportStuck tells of a callback that is still running after Grace.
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
