package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

// This file is the way back from a callback, in order.

// end commits, keeps or undoes the unit's work. It is given what the callback
// returned, and returns what RunInTx does.
func (u *Unit) end(callbackErr error) error {
	before := u.markReturned(callbackErr)
	if u.parent != nil {
		return u.endNested(before, callbackErr)
	}

	a := u.attempt
	if u.kind != callbackUnit {
		defer a.call.close()
	}
	if a.answered == "" && before.cause == nil && callbackErr == nil {
		return a.finish(a.commit())
	}
	u.closeContext()
	if a.answered != "" {
		return a.finishAnswered(callbackErr)
	}
	u.frame.rollBack()
	fault := before.fault
	if callbackErr == errAbandoned || doubt(callbackErr) != nil { //nolint:errorlint // set by Unit.run
		fault = NoFault // so that it is not tried again
	}
	return a.finish(u.frame.outcome, fault, before.combine(callbackErr))
}

// completeStatements closes results that the callback left open. It also sends a
// savepoint's queued writes, so that they fail the unit that queued them.
func (u *Unit) completeStatements() {
	a := u.attempt
	a.mu.Lock()
	st := a.stmt
	ours := st != nil && st.unit == u
	leftOpen, inOwnFrame := ours && st.state != sending, a.top == u.frame
	a.mu.Unlock()
	if ours {
		if !leftOpen || !st.lockUnlessRead() {
			return // some goroutine is still at it, so markReturned fails the unit
		}
		st.discardResults(txn.ErrUnitDone)
		st.mu.Unlock()
	}
	// Setting a savepoint inside this one has sent them already.
	if u.parent != nil && u.ownsFrame() && inOwnFrame || u.parent == nil && a.holdsMany() {
		_, _ = u.do(u.context(), "", func(st *Statement) error { return a.conn.Flush(st.Context(), st.deadline) })
	}
}

// lockUnlessRead takes st.mu and returns true, unless its reader has it. It waits
// for the results to be buffered, if that is under way.
func (st *Statement) lockUnlessRead() bool {
	if st.mu.TryLock() {
		return true
	}
	a := st.unit.attempt
	a.mu.Lock()
	wait := st.state == buffering
	a.mu.Unlock()
	if wait {
		st.mu.Lock()
	}
	return wait
}

// holdsMany asks a [Holder], if nothing else can be using it.
func (a *attempt) holdsMany() bool {
	holder, ok := a.conn.(Holder)
	a.mu.Lock()
	defer a.mu.Unlock()
	return ok && a.stmt == nil && a.top == a.root.frame && a.top.state == running && holder.HoldsMany()
}

// markReturned makes the last checks, and decides whether u's work is kept. From
// then on, the end of its context stops nothing. The result is the frame's
// failure, if it has one apart from callbackErr.
func (u *Unit) markReturned(callbackErr error) failure {
	a, f := u.attempt, u.frame
	a.mu.Lock()
	defer a.mu.Unlock()
	u.stopIfExpired(time.Now())
	switch {
	case callbackErr != nil:
	case u.children > 0:
		u.fail(NoFault, errStillNested)
	case a.stmt != nil && a.stmt.unit == u:
		u.fail(NoFault, busy("the callback returned while a statement was still running"))
	case u.parent == nil && len(a.beforeCommit) > 0:
		u.fail(NoFault, busy("a BeforeCommit function was added too late to run"))
	}
	u.returned = true

	before := f.failure
	switch {
	case before.cause != nil && u.kind == ormUnit && u.parent != nil:
		u.parent.frame.fail(failure{cause: f.cause, outcome: f.outcome, fault: f.fault})
	case callbackErr == errAbandoned: //nolint:errorlint // set by Unit.run
		u.fail(NoFault, callbackErr)
	case callbackErr != nil:
		f.fail(failure{cause: u.error(ignored(callbackErr)), outcome: txn.RolledBack, origin: fromCallback})
	case before.cause != nil:
		f.fail(before) // u's caller is told of it, so no ROLLBACK TO may undo it now
	case u.parent == nil:
		f.moveTo(committing)
	case u.ownsFrame() && f.moveTo(committed):
		a.closeKeptFrames()
	}
	return before
}

// closeKeptFrames takes savepoints that were kept off the stack. Those of two
// goroutines' ORM transactions may end in any order. The caller holds mu.
func (a *attempt) closeKeptFrames() {
	for a.top.state == committed && a.top.outer != nil {
		a.top, a.toRelease = a.top.outer, a.top
	}
}

// combine returns the error of a unit whose callback returned err, given the
// failure that its frame may already have had.
func (f failure) combine(err error) error {
	switch class := doubt(err); {
	case class != nil: // from a detached unit, whose work may be stored
		if invitesRetry(err) {
			err = fmt.Errorf("%w (%s)", class, err.Error())
		}
		if f.outOfTime() {
			err = quoting(err, f.cause)
		}
		return err
	case f.cause == nil:
		return err
	case f.outcome == txn.TimedOut:
		// A deadline inside the frame ends the frame's context by cancelling it, and
		// the callback may pass that on. A timeout must not look like both.
		return both(f.cause, Without(err, context.Canceled))
	case f.outcome == txn.Canceled:
		return both(f.cause, Without(err, context.DeadlineExceeded))
	case err == nil:
		return f.cause
	}
	return err
}

// closeContext ends the context of a unit that has returned, without waking its watcher.
func (u *Unit) closeContext() {
	u.unwatch()
	u.cancel()
}

// endNested hands the transaction back to the outer unit.
func (u *Unit) endNested(before failure, callbackErr error) error {
	a := u.attempt
	u.closeContext()
	if u.ownsFrame() && (before.cause != nil || callbackErr != nil) {
		u.frame.rollBack()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	u.parent.children--
	if a.innermost == u {
		a.innermost = u.parent
	}
	if a.partial != nil {
		return quoting(a.partial, callbackErr)
	}
	return before.combine(callbackErr)
}

// commit sends COMMIT and releases the connection. COMMIT is never cancelled, but
// Unit.contextEnded gives up on it at the deadline plus Grace.
func (a *attempt) commit() (outcome txn.Outcome, fault Fault, err error) {
	c, f, sent := a.call, a.root.frame, time.Now()
	known, answered := false, false
	err = errAbandoned
	// Writes that were queued run the user's tracer, before or after COMMIT. If it
	// panics, this still reports the outcome, as unknown.
	defer func() {
		if !answered {
			a.kill()
		}
		now := time.Now()
		a.mu.Lock()
		a.inDatabase += now.Sub(sent)
		switch {
		case !known && c.spec.ReadOnly: // it had nothing to store
			a.markUnfit()
			outcome, fault, err = txn.RolledBack, Lost, a.commitError(quoting(txn.ErrUnavailable, err))
			f.moveTo(rolledBack)
		case !known:
			f.moveTo(unknown)
			a.markUnfit()
			outcome, err = txn.Unknown, a.commitError(quoting(txn.ErrCommitUnknown, err))
		case err == nil:
			f.moveTo(committed)
			outcome = txn.Committed
		case now.Before(c.deadline):
			fault, err = a.diagnose(err)
			f.fault, outcome, err = fault, txn.RolledBack, a.commitError(err)
		default:
			outcome, err = txn.TimedOut, a.commitError(both(txn.ErrTimeout, err))
		}
		a.mu.Unlock()

		if known && err != nil {
			f.rollBack()
		} else {
			a.release(now)
		}
		a.root.closeContext()
		if !answered {
			_ = a.finish(outcome, NoFault, err)
		}
	}()
	known, err = a.conn.Commit(&a.ctx)
	answered = true
	return "", NoFault, err
}

// commitError describes a failure at COMMIT. The caller holds mu.
func (a *attempt) commitError(cause error) *txn.Error {
	e := a.root.error(cause)
	e.Phase, a.root.frame.cause = txn.PhaseCommit, e
	return e
}

// finishAnswered ends the unit of a statement that commits itself, whose error is err.
func (a *attempt) finishAnswered(err error) error {
	a.mu.Lock()
	inTime := a.root.frame.moveTo(committed)
	a.mu.Unlock()
	if inTime {
		a.release(time.Now())
	} else {
		a.root.frame.rollBack() // which sends nothing, but waits for any cancel request
	}
	return a.finish(a.answered, NoFault, err)
}

// finish follows the release of the connection. It settles an unknown outcome if
// it can, finishes the call unless that is to be retried, and runs the hooks.
func (a *attempt) finish(outcome txn.Outcome, fault Fault, err error) error {
	c := a.call
	a.reporting.Wait()
	a.mu.Lock()
	if a.overdue != nil {
		a.overdue.Stop()
	}
	if a.partial != nil {
		outcome, err = txn.Partial, quoting(a.partial, err)
	} else if err != nil && a.cancelErr != nil && outcome != txn.Unknown {
		err = fmt.Errorf("%w; the statement could not be stopped: %s", err, a.cancelErr.Error())
	}
	a.addTo(&c.report)
	retry, once := outcome == txn.RolledBack && fault != NoFault && a.root.kind == callbackUnit, a.once
	first := a.root.frame.failure
	a.mu.Unlock()

	if outcome == txn.Unknown && once.stage == onceWorking {
		outcome, err = a.settle(err)
	}
	if c.report.Cause, c.report.Declined = nil, false; outcome != txn.Committed {
		c.report.Cause, c.report.Declined = first.cause, first.origin == fromCallback && outcome == txn.RolledBack
	}
	// Losing the race for a key repeats none of the user's work, so it is not counted.
	if retry && (once.stage != onceClaiming || fault != Conflict) {
		c.failures++
		retry = c.failures < c.spec.Attempts
	}
	if !retry {
		err = c.finish(outcome, err)
	}
	if outcome != txn.Unknown && outcome != txn.Unanswered && outcome != txn.Partial {
		a.runHooks(outcome == txn.Committed)
	}
	return err
}
