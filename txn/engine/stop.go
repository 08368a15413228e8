package engine

import (
	"context"
	"errors"
	"time"

	"github.com/txbound/txbound/txn"
)

// Every stop takes one path. Whatever notices that time is up or the caller has
// left (a context's watcher, or a check before or after a statement) calls
// Unit.stop. That records the cause and ends the frame's context, whose watcher
// then rolls the frame back, whether or not the callback has returned.

// expired returns why work under ctx and deadline must stop, if it must. It
// reads the clock, since the server's limit can fire before the context's timer.
func expired(ctx context.Context, deadline, now time.Time) (txn.Outcome, error) {
	switch err := ctx.Err(); {
	case err != nil && context.Cause(ctx) == txn.ErrKeyBusy: //nolint:errorlint // an adapter's way to end a claim that must not wait
		return txn.RolledBack, txn.ErrKeyBusy
	case err != nil && !errors.Is(err, context.DeadlineExceeded):
		return txn.Canceled, both(context.Canceled, context.Cause(ctx))
	case err != nil || !now.Before(deadline):
		return txn.TimedOut, txn.ErrTimeout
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

// stopIfExpired stops u if its time is up or its caller has left. If that is also
// true of units around it, it stops the outermost of them. The caller holds attempt.mu.
func (u *Unit) stopIfExpired(now time.Time) {
	outcome, cause := expired(u.ctx, u.deadline, now)
	if cause == nil { // a cancellation takes a moment to pass from parent to child
		outcome, cause = expired(u.caller, u.deadline, now)
	}
	if cause == nil {
		return
	}
	for outer := u.parent; outer != nil && !outer.returned; outer = outer.parent {
		o, c := expired(outer.ctx, outer.deadline, now)
		if c == nil {
			break
		}
		u, outcome, cause = outer, o, c
	}
	u.stop(outcome, cause)
}

// stopIfExpired also looks at the statement's own context, until its reader is done with it.
func (st *Statement) stopIfExpired(now time.Time) {
	st.unit.stopIfExpired(now)
	if outcome, cause := expired(st.ctx.values, st.deadline, now); cause != nil && !st.skipped {
		st.unit.stop(outcome, cause)
	}
}

// stop fails u's frame and has it rolled back at once. The caller holds attempt.mu.
func (u *Unit) stop(outcome txn.Outcome, cause error) {
	u.frame.fail(failure{cause: u.error(cause), outcome: outcome})
	// A context whose own timer is due is left alone, so that it ends as a deadline.
	if owner := u.frame.unit; u.frame.moveTo(stopped) && time.Now().Before(owner.deadline) {
		owner.cancel()
	}
}

// Interrupted returns the cause if the statement has been told to stop. It is
// cheap enough to call for each row.
func (st *Statement) Interrupted() error {
	u, a := st.unit, st.unit.attempt
	if u.frame.unit.ctx.Err() == nil && st.ctx.values.Err() == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stmt == st { // a context that ends after its statement stops nothing
		st.stopIfExpired(time.Now())
	}
	switch {
	case a.answered == txn.Committed:
	case u.frame.cause != nil:
		return u.frame.cause
	case u.returned:
		return txn.ErrUnitDone
	}
	return nil
}

// watch makes the end of u's context stop it. Until then no goroutine runs.
func (u *Unit) watch() { u.unwatch = context.AfterFunc(u.ctx, u.contextEnded) }

// watch does the same for a statement whose context can end before its unit's.
func (st *Statement) watch() {
	st.unwatch = func() bool { return false }
	if done := st.ctx.values.Done(); done != nil && done != st.unit.ctx.Done() && done != st.unit.caller.Done() {
		st.unwatch = context.AfterFunc(st.ctx.values, st.contextEnded)
	}
}

func (st *Statement) contextEnded() {
	a := st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stmt == st { // a context that ends after its statement stops nothing
		st.stopIfExpired(time.Now())
	}
	a.changed.Broadcast() // it may be waiting for its turn
}

// contextEnded runs on a goroutine of its own.
func (u *Unit) contextEnded() {
	a := u.attempt
	grace := a.call.engine.cfg.Grace
	a.mu.Lock()
	inCallback := !u.returned
	switch {
	case u.parent != nil:
	case inCallback:
		a.overdue = time.AfterFunc(stuckAfter(grace), a.reportStuck)
	case u.frame.state == committing:
		a.overdue = time.AfterFunc(time.Until(u.deadline)+grace, a.kill)
	}
	if inCallback {
		u.stopIfExpired(time.Now())
	}
	undo := inCallback && u.ownsFrame() && u.frame.cause != nil
	a.mu.Unlock()
	if undo {
		u.frame.rollBack()
	}
}

// stuckAfter is how long after its context has ended a callback counts as stuck.
// The extra tenth lets one that was blocked on a killed connection return.
func stuckAfter(grace time.Duration) time.Duration { return grace + grace/10 }
