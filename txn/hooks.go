package txn

import (
	"context"
	"fmt"
)

// AfterCommit arranges for fn to run if the work of the unit in ctx is
// committed. It does not run if that work is rolled back, by a savepoint or a
// retry included, nor if the outcome is unknown.
//
// Hooks run once, in the order given, on the goroutine that called the
// outermost RunInTx, after the connection is released. Each gets a context with
// the caller's values, no unit, and [Config.Grace] to run. A panic in a hook is
// logged and goes no further: later hooks run and the outcome stands.
//
// The error is [ErrNoUnit] or [ErrUnitDone] if ctx has no unit in progress.
func AfterCommit(ctx context.Context, fn func(context.Context)) error {
	return addHook(ctx, hook{fn: fn, onCommit: true})
}

// AfterRollback is like [AfterCommit], for work that is rolled back. The hooks
// of an attempt that is retried run before the next attempt. Those of a failed
// savepoint run when the outermost unit has ended, even if that commits.
func AfterRollback(ctx context.Context, fn func(context.Context)) error {
	return addHook(ctx, hook{fn: fn})
}

type hook struct {
	fn       func(context.Context)
	onCommit bool
	frame    *Unit
}

func addHook(ctx context.Context, h hook) error {
	if h.fn == nil {
		return fmt.Errorf("txn: hook: %w", errNilCallback)
	}
	u := unitOf(ctx)
	if u == nil {
		return ErrNoUnit
	}
	t := u.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.done || t.root.done {
		return ErrUnitDone
	}
	h.frame = u.frame
	t.hooks = append(t.hooks, h)
	return nil
}

// runHooks runs the hooks that suit the outcome of the attempt.
func (t *tx) runHooks(outcome Outcome) {
	if outcome == Unknown || outcome == Partial {
		return
	}
	for _, h := range t.hooks { // none is added once the root is done
		if h.onCommit == (outcome == Committed && h.frame.kept()) {
			t.call.runHook(h.fn)
		}
	}
}

// kept reports whether the work of frame u is part of what its transaction
// committed. By then no frame is open, so none can change.
func (u *Unit) kept() bool {
	for ; u.parent != nil; u = u.parent.frame {
		if u.cause != nil {
			return false
		}
	}
	return true
}

func (c *call) runHook(fn func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), c.engine.cfg.Grace)
	defer cancel()
	defer c.engine.contain(ctx, "txn: hook panicked", c.spec.Name)
	fn(ctx)
}
