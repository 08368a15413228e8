package budget

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"
)

// DefaultMargin is the time that a layer leaves its caller, unless told
// otherwise, to roll back and report.
const DefaultMargin = 10 * time.Millisecond

// Fits reports whether timeout+margin <= caller: whether work limited to timeout
// gives up at least margin before a caller that waits for caller. The answer is
// right even where the sum overflows.
func Fits(timeout, margin, caller time.Duration) bool {
	sum := timeout + margin
	if overflowed := (sum < timeout) != (margin < 0); overflowed {
		return margin < 0
	}
	return sum <= caller
}

// A Rung is one layer of a [Ladder].
type Rung struct {
	// Name identifies the layer in errors, such as "load balancer".
	Name string
	// Timeout is how long the layer waits before it gives up.
	Timeout time.Duration
	// Margin is how much sooner than its caller the layer must give up.
	// Zero means DefaultMargin. The first rung has no caller to apply it to.
	Margin time.Duration
}

// Ladder checks that each layer gives up before its caller, by the rule of
// [Fits]. List the layers outermost first, and call it at start-up.
//
// The error has a line for each rung that does not fit, with both timeouts and
// the values that would do. Fewer than two rungs, a rung with no name, a timeout
// that is not positive and a negative margin are errors too.
func Ladder(rungs ...Rung) error {
	if len(rungs) < 2 {
		return fmt.Errorf("budget: a ladder needs at least two rungs, outermost first; got %d", len(rungs))
	}
	var errs []error
	for i, rung := range rungs {
		errs = append(errs, rung.validate(i+1))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for i, rung := range rungs[1:] {
		errs = append(errs, rung.fitUnder(rungs[i]))
	}
	return errors.Join(errs...)
}

func (r Rung) validate(position int) error {
	switch {
	case r.Name == "":
		return fmt.Errorf("budget: rung %d has no name", position)
	case r.Timeout <= 0:
		return fmt.Errorf("budget: %q has a timeout of %v; it must be positive", r.Name, r.Timeout)
	case r.Margin < 0:
		return fmt.Errorf("budget: %q has a margin of %v; it must not be negative", r.Name, r.Margin)
	}
	return nil
}

func (r Rung) fitUnder(caller Rung) error {
	margin := cmp.Or(r.Margin, DefaultMargin)
	if Fits(r.Timeout, margin, caller.Timeout) {
		return nil
	}
	lower := fmt.Sprintf("lower %q to %v", r.Name, caller.Timeout-margin)
	if margin >= caller.Timeout {
		lower = "lower the margin and the timeout"
	}
	raise := ""
	if Fits(r.Timeout, margin, math.MaxInt64) {
		raise = fmt.Sprintf(" or raise %q to %v", caller.Name, r.Timeout+margin)
	}
	return fmt.Errorf("budget: %q (%v) must give up %v before its caller %q (%v): %s%s",
		r.Name, r.Timeout, margin, caller.Name, caller.Timeout, lower, raise)
}
