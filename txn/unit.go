package txn

import (
	"context"
	"time"
)

// A Unit is one RunInTx in progress, outermost or nested. Applications meet it
// only as the context of their callback.
//
// A frame is a unit that can be rolled back by itself: the outermost, or a
// savepoint. A joined unit keeps no fate of its own and uses its frame's.
type Unit struct {
	caller   context.Context
	ctx      context.Context // derived from caller
	cancel   context.CancelFunc
	unwatch  func() bool
	tx       *tx
	parent   *Unit
	frame    *Unit
	depth    int
	name     string
	start    time.Time
	deadline time.Time
	begun    bool // by Engine.Begin
	alone    bool // for one statement

	// Guarded by tx.mu. Each of done, cause and unwinding is set once.
	done      bool    // the callback has returned
	nested    int     // units running directly inside this one
	cause     *Error  // frames: the first failure
	outcome   Outcome // frames: the class of cause
	unwinding bool    // frames: its rollback, or that of a frame around it, has been taken on
}

type unitKey struct{}

// unitContext is a Unit as the context that carries it.
type unitContext Unit

func (u *unitContext) Deadline() (time.Time, bool) { return u.ctx.Deadline() }
func (u *unitContext) Done() <-chan struct{}       { return u.ctx.Done() }
func (u *unitContext) Err() error                  { return u.ctx.Err() }

func (u *unitContext) Value(key any) any {
	if key == (unitKey{}) {
		return (*Unit)(u)
	}
	return u.ctx.Value(key)
}

func (u *Unit) context() context.Context { return (*unitContext)(u) }

func unitOf(ctx context.Context) *Unit {
	u, _ := ctx.Value(unitKey{}).(*Unit)
	return u
}

// run calls fn and ends the unit, however fn leaves.
func (u *Unit) run(fn func(context.Context) error) (err error) {
	err = errAbandoned
	returned := false
	defer func() { err = u.end(err, returned) }()
	err = fn(u.context())
	returned = true
	return err
}

// end commits, keeps or undoes the unit's work, now that its callback has come to err.
func (u *Unit) end(err error, mayRepeat bool) error {
	if err == nil {
		u.tidy()
	}
	err = u.decide(err)
	if u.parent == nil {
		return u.tx.finish(err, mayRepeat)
	}
	u.closeContext()
	return u.leave(err)
}

// decide makes the last checks, marks u done, and returns its error so far. From
// here on, the end of its context stops nothing.
func (u *Unit) decide(err error) error {
	t := u.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	u.poll(time.Now())
	switch {
	case err != nil:
	case u.nested > 0:
		u.doom(busy("the callback returned while a nested unit was still running"))
	case t.stmt != nil && t.stmt.unit == u:
		u.doom(busy("the callback returned while a statement was still running"))
	}
	// An ORM's transaction does not fail alone; see Engine.Begin. The outer frame
	// is left for its own callback or deadline to unwind.
	if f := u.frame; u.begun && u.parent != nil && f.cause != nil {
		u.parent.frame.fail(f.outcome, f.cause)
	}
	if err = u.verdict(err); err != nil {
		u.doom(ignored(err))
	}
	u.done = true
	return err
}

// closeContext ends the context of a unit that is done, with no watcher to wake.
func (u *Unit) closeContext() {
	u.unwatch()
	u.cancel()
}

// tidy completes the work of a callback that returned nil: it closes results
// left open and, so that they fail the unit that queued them, sends a
// savepoint's queued writes. Failures are recorded in the frame.
func (u *Unit) tidy() {
	t := u.tx
	t.mu.Lock()
	st := t.stmt
	t.mu.Unlock()
	if st != nil && st.unit == u && st.mu.TryLock() {
		st.abort(ErrUnitDone)
		st.mu.Unlock()
	}
	if u.parent != nil && u.frame == u {
		_, _ = u.do(u.context(), func(st *Statement) error { return t.conn.Flush(st.Context(), st.deadline) })
	}
}

// verdict is what the unit returns if its callback came to err. The caller
// holds tx.mu.
func (u *Unit) verdict(err error) error {
	switch f := u.frame; {
	case u.tx.partial != nil:
		return sealed(u.tx.partial, err)
	case f.cause == nil:
		return err
	case f.outcome == TimedOut:
		// An inner deadline ends the frame's context by cancelling it, which the
		// callback may echo. One cause must give one class.
		return also(f.cause, without(err, context.Canceled))
	case f.outcome == Canceled:
		return also(f.cause, without(err, context.DeadlineExceeded))
	case err == nil:
		return f.cause
	}
	return err
}

// stopped reports whether the frame's first failure was a deadline or a
// cancellation. The caller holds tx.mu.
func (u *Unit) stopped() bool { return u.outcome == TimedOut || u.outcome == Canceled }

// doom fails u's frame but, unlike stop, leaves its context alone: the rollback
// waits for the callback to return. The caller holds tx.mu.
func (u *Unit) doom(cause error) { u.frame.fail(RolledBack, u.error(cause)) }

// fail records the first failure of frame u and of the frames open inside it.
// No statement starts in them afterwards. The caller holds tx.mu.
func (u *Unit) fail(outcome Outcome, cause *Error) {
	if u.cause != nil {
		return
	}
	u.outcome, u.cause = outcome, cause
	for f := u.tx.top; f.depth > u.depth; f = f.parent.frame {
		if f.cause == nil {
			f.outcome, f.cause = outcome, cause
		}
	}
}

// error describes a failure of u at this moment. The caller holds tx.mu.
func (u *Unit) error(cause error) *Error {
	phase := PhaseCallback
	if u.tx.stmt != nil {
		phase = PhaseStatement
	}
	return &Error{Name: u.name, Phase: phase, Budget: u.deadline.Sub(u.start), Elapsed: time.Since(u.start), Cause: cause}
}

// usable returns why no work may start in u, if so. The caller holds tx.mu.
func (u *Unit) usable(now time.Time) error {
	if u.done {
		return ErrUnitDone
	}
	if u.poll(now); u.frame.cause != nil {
		return u.frame.cause
	}
	return nil
}

// in reports whether u runs on e's database.
func (u *Unit) in(e *Engine) bool { return u.tx.call.engine.pool == e.pool }
