package txn

import (
	"context"
	"math/rand/v2"
	"time"
)

// The pause before a retry is random, up to a ceiling that doubles each time.
const (
	firstBackoff = 2 * time.Millisecond
	maxBackoff   = 128 * time.Millisecond
)

// run makes attempts until one is final.
func (c *call) run(fn func(context.Context) error) error {
	for {
		u, err := c.begin()
		if err != nil {
			return err
		}
		if err = u.run(fn); !c.again {
			return err
		}
		if outcome, cause := c.backOff(); cause != nil {
			return c.conclude(outcome, also(c.error(PhaseBackoff, cause), err))
		}
	}
}

// mayRetry counts an attempt that ended in a conflict, and reports whether to
// make another. One that Once lost before it ran the callback is not counted.
func (c *call) mayRetry(free bool) bool {
	if free {
		return true
	}
	c.conflicts++
	return c.conflicts < c.spec.Attempts
}

// backOff pauses between attempts, for at most half the time that is left.
func (c *call) backOff() (Outcome, error) {
	pause(c.ctx, min(jitter(c.report.Attempts), time.Until(c.deadline)/2))
	return expired(c.ctx, c.deadline, time.Now())
}

// jitter is how long to pause after the given number of tries.
func jitter(tries int) time.Duration {
	return rand.N(min(firstBackoff<<min(tries-1, 16), maxBackoff))
}

// pause sleeps for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
