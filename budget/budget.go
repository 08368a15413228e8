// Package budget does arithmetic on the time that a context has left.
//
// A deadline is useful only if each layer gives up before its caller does, while
// there is still time to clean up and say what happened. [Remaining], [Check] and
// [Reserve] keep to that rule at run time, and [Ladder] checks a service's
// timeouts against it at start-up.
package budget

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// timerLag bounds how long Check waits for a context whose deadline has passed
// to notice. A context's timer normally runs within microseconds of being due.
const timerLag = 5 * time.Millisecond

var errReserved = fmt.Errorf("budget: only the reserved time is left: %w", context.DeadlineExceeded)

// Remaining returns the time that ctx has left, and whether that time is limited.
// It is never negative. A context that has ended has no time left, whether or
// not it had a deadline.
func Remaining(ctx context.Context) (time.Duration, bool) {
	if ctx.Err() != nil {
		return 0, true
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		return 0, false
	}
	return max(time.Until(deadline), 0), true
}

// Check returns nil while ctx has time left. Call it in loops that do not
// otherwise look at ctx; it does not allocate until it fails.
//
// Unlike ctx.Err it reads the clock, so it fails from the deadline on, even if
// a busy process has yet to run the context's timer. The error matches
// [context.DeadlineExceeded] or [context.Canceled], and also [context.Cause] of
// ctx. To learn the cause, Check waits up to 5 ms for a timer that is overdue.
func Check(ctx context.Context) error {
	left, limited := Remaining(ctx)
	if !limited || left > 0 {
		return nil
	}
	awaitEnd(ctx)
	kind := ctx.Err()
	if kind == nil {
		return context.DeadlineExceeded
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, kind) {
		return cause
	}
	return fmt.Errorf("%w: %w", kind, cause)
}

// awaitEnd gives an overdue context the chance to end. Its cause cannot be read
// before then, and the error from Check should not depend on who won that race.
func awaitEnd(ctx context.Context) {
	if ctx.Err() != nil || ctx.Done() == nil {
		return
	}
	lag := time.NewTimer(timerLag)
	defer lag.Stop()
	select {
	case <-ctx.Done():
	case <-lag.C:
	}
}

// Reserve returns a child of ctx that ends d before ctx does, which keeps d for
// what must follow: a fallback, a clean-up, a reply. Call cancel when the work
// is done, as with [context.WithDeadline].
//
// If ctx has no more than d left, the child has already ended. If ctx has no
// deadline, or d is not positive, nothing is kept back and the child ends with ctx.
func Reserve(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok || d <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline.Add(-d), errReserved)
}
