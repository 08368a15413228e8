package engine

import "time"

// MinLimit is the least that a server-side time limit is set to. Anything less
// could fire on the ROLLBACK that follows, and zero would mean no limit.
const MinLimit = 4 * time.Millisecond

// Limit is the value of a server's setting that allows d: in whole units,
// rounded up so that it never fires early, and no looser than ceiling.
func Limit(d, unit time.Duration, ceiling int64) int64 {
	return min(int64((max(d, MinLimit)+unit-1)/unit), ceiling)
}

// MaxLimitAge is how long a limit that restarts with each statement may be used
// before it is sent again. It overshoots the deadline by its age.
const MaxLimitAge = 4 * time.Millisecond

// CancelledLimitAge replaces [MaxLimitAge] for a statement that the engine can cancel,
// given the time left. If its limit is older than MaxLimitAge, the statement is not
// [Statement.Limited], so that the cancel comes at the deadline.
func CancelledLimitAge(left time.Duration) time.Duration { return max(MaxLimitAge, left/100) }

// A Holder is a [Conn] for which many queued writes are cheaper in a round trip of
// their own, which can be cancelled, than with COMMIT, where each needs a limit.
type Holder interface {
	// HoldsMany reports whether Flush should come before Commit. It sends nothing.
	HoldsMany() bool
}

// A Stamp says which deadline a limit was worked out for, and when. The zero
// value is never fresh.
type Stamp struct{ Deadline, At time.Time }

// Fresh reports whether the limit is for deadline and at most maxAge old.
func (s Stamp) Fresh(deadline, now time.Time, maxAge time.Duration) bool {
	return s.Deadline.Equal(deadline) && now.Sub(s.At) <= maxAge
}
