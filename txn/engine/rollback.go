package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
)

const (
	// When the caller leaves, a statement gets this long to end by itself. Most
	// are that short, and a cancel request is costly for the server.
	cancelDelay = time.Millisecond
	// When the server's own limit is due, it gets this long to fire.
	limitDelay = 10 * time.Millisecond
	// A request that arrives between two statements is lost, so it is repeated, at
	// intervals that double up to this.
	maxCancelInterval = 100 * time.Millisecond
	// Application code that a statement has called gets this long to return.
	userCodeDelay = 10 * time.Millisecond
)

// rollBack undoes f, which has failed or whose COMMIT was refused. The context's
// watcher and the returning callback may both call it: the first does the work,
// and each returns when that is done.
func (f *frame) rollBack() {
	a, began := f.unit.attempt, time.Now()
	if f.outer == nil {
		// All of it must fit in Grace, even the wait for a savepoint's rollback.
		ctx, disarm := a.killAfterGrace()
		defer disarm()
		if f.startRollback() {
			a.rollBackTransaction(began, f.cancelStatement(ctx))
			f.endRollback()
		}
	} else if f.startRollback() {
		// Only the statement must end within Grace. A large undo has the outer
		// unit's time. The connection goes on being used, so no cancel may be late.
		ctx, disarm := a.killAfterGrace()
		f.cancelStatement(ctx).Wait()
		disarm()
		f.rollBackSavepoint()
		f.endRollback()
	}
}

// killAfterGrace ends ctx and closes the connection, unless disarm is called within Grace.
func (a *attempt) killAfterGrace() (ctx context.Context, disarm func()) {
	ctx, cancel := context.WithTimeout(&a.ctx, a.call.engine.cfg.Grace)
	spare := context.AfterFunc(ctx, a.kill)
	return ctx, func() {
		spare()
		cancel()
	}
}

// startRollback waits for any rollback under way, and reports whether f still needs one.
func (f *frame) startRollback() bool {
	a := f.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.rollingBack() {
		a.changed.Wait()
	}
	if !f.moveTo(rollingBack) {
		return false
	}
	if g := f.guest; g != nil {
		for g.state == committed {
			g = g.outer
		}
		g.unit.fail(NoFault, fmt.Errorf("one of its statements ran inside a transaction that was begun within it, and that was rolled back after: %w", f.cause))
	}
	return true
}

// rollingBack reports whether any frame is in that state. The caller holds mu.
func (a *attempt) rollingBack() bool {
	for f := a.top; f != nil && f.state != running; f = f.outer { // none is running inside one that is
		if f.state == rollingBack {
			return true
		}
	}
	return false
}

func (f *frame) endRollback() {
	a := f.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	for inner := range f.andInner {
		inner.moveTo(rolledBack)
	}
	if f.outer != nil {
		a.top, a.toRelease = f.outer, nil
		a.closeKeptFrames()
	}
	a.changed.Broadcast()
}

// cancelStatement ends the statement in progress, if any. When it returns, a
// cancel request may still be on its way and would hit whatever runs next. Wait
// on the result to be sure that none is.
func (f *frame) cancelStatement(ctx context.Context) *sync.WaitGroup {
	a, cancels := f.unit.attempt, new(sync.WaitGroup)
	a.mu.Lock()
	st := a.stmt
	if st == nil {
		a.mu.Unlock()
		return cancels
	}
	var delay time.Duration // none at a deadline that only we enforce
	if f.outcome != txn.TimedOut {
		delay = cancelDelay
	} else if st.limited.Load() {
		delay = limitDelay
	}
	ended := make(chan struct{})
	defer close(ended)
	cancels.Go(func() { st.sendCancels(ctx, ended, delay) })
	for a.stmt == st && st.state == sending {
		a.changed.Wait()
	}
	leftOpen := st.state != sending
	a.mu.Unlock()

	if leftOpen {
		st.mu.Lock()
		defer st.mu.Unlock()
		st.discardResults(f.cause)
	}
	return cancels
}

// sendCancels asks the server to stop the statement, until it has ended.
func (st *Statement) sendCancels(ctx context.Context, ended <-chan struct{}, delay time.Duration) {
	a := st.unit.attempt
	for waited, delivered := time.Duration(0), false; ; {
		select {
		case <-ended:
			return
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		if waited += delay; waited > userCodeDelay && st.inUserCode.Load() {
			a.kill()
			return
		}
		delay = min(2*max(delay, cancelDelay), maxCancelInterval)

		err := a.conn.Cancel(ctx)
		a.mu.Lock()
		switch {
		case err == nil && a.connState == connFit:
			a.cancelErr, delivered = nil, true
		case delivered && ctx.Err() != nil: // Grace cut this request short, but the way to the server works
		case a.cancelErr == nil:
			a.cancelErr = err
		}
		if errors.Is(err, ErrCancelInDoubt) {
			a.markUnfit()
		}
		a.mu.Unlock()
	}
}

// rollBackTransaction also releases the connection. It sends ROLLBACK before it
// waits for the cancel requests, so that a slow one keeps no lock held.
func (a *attempt) rollBackTransaction(began time.Time, cancels *sync.WaitGroup) {
	err := a.conn.Rollback(&a.ctx)
	ended := time.Now()
	cancels.Wait()
	if err != nil { // a cancel request, or a limit that was due, may have hit ROLLBACK
		err = a.conn.Rollback(&a.ctx)
		ended = time.Now()
	}
	a.mu.Lock()
	if a.checkPartial(err); err != nil {
		a.markUnfit()
	}
	if a.root.frame.outcome == txn.TimedOut && a.root.deadline.Before(began) {
		began = a.root.deadline
	}
	a.unwound = ended.Sub(began)
	a.mu.Unlock()
	a.release(ended)
}

// rollBackSavepoint fails the whole transaction if it cannot undo f alone.
func (f *frame) rollBackSavepoint() {
	a, name := f.unit.attempt, f.savepoint()
	a.mu.Lock()
	needed, fit := f.unit.parent.frame.cause == nil, a.connState == connFit
	a.mu.Unlock()
	if !needed {
		return // the outer frame's rollback will cover it
	}
	err := errors.New("the connection is no longer fit for use")
	if fit {
		if err = a.conn.RollbackTo(&a.ctx, name); err != nil {
			err = a.conn.RollbackTo(&a.ctx, name) // a limit that was due may have hit it
		}
	}
	if err == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.checkPartial(err)
	if !a.root.returned {
		a.root.stopIfExpired(time.Now())
	}
	fault, _ := a.diagnose(err)
	if err = fmt.Errorf("savepoint unit %q could not be rolled back alone (%s) after: %w", f.unit.name, err.Error(), f.cause); fault != Lost || f.outOfTime() {
		fault = NoFault
	} else {
		err = unavailable(err)
	}
	a.root.fail(fault, err)
}
