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
	return addHook(ctx, fn, true)
}

// AfterRollback is like [AfterCommit], for work that is rolled back. The hooks
// of an attempt that is retried run before the next attempt. Those of a failed
// savepoint run when the outermost unit has ended, even if that commits.
func AfterRollback(ctx context.Context, fn func(context.Context)) error {
	return addHook(ctx, fn, false)
}

func addHook(ctx context.Context, fn func(context.Context), onCommit bool) error {
	if fn == nil {
		return fmt.Errorf("txn: hook: %w", errNilCallback)
	}
	u, err := unitOf(ctx)
	if err != nil {
		return err
	}
	return u.AddHook(fn, onCommit)
}

// BeforeCommit arranges for fn to run inside the outermost unit, after its
// callback has returned nil. Such functions run in order, may write, and may add
// more. An error from one rolls everything back. Those of a failed savepoint do not run.
//
// The error is [ErrNoUnit] or [ErrUnitDone] if ctx has no unit in progress.
func BeforeCommit(ctx context.Context, fn func(context.Context) error) error {
	u, err := unitOf(ctx)
	switch {
	case fn == nil:
		return fmt.Errorf("txn: hook: %w", errNilCallback)
	case err != nil:
		return err
	}
	return u.BeforeCommit(fn)
}
