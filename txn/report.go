package txn

import "time"

// An Outcome is how a unit ended. Its text is fit for a metric label.
type Outcome string

// The outcomes. Only after Committed, Unknown, Unanswered and Partial can anything be stored.
const (
	Committed  Outcome = "committed"
	RolledBack Outcome = "rolled_back" // the callback, a statement or the connection failed
	TimedOut   Outcome = "timed_out"
	Canceled   Outcome = "canceled"
	Rejected   Outcome = "rejected" // the spec is invalid or does not fit the caller's deadline
	Shed       Outcome = "shed"     // it was held back in the pool queue, and never began
	Unknown    Outcome = "unknown"  // see ErrCommitUnknown
	Partial    Outcome = "partial"  // see ErrPartialCommit

	// Unanswered is Unknown for an autocommitted SELECT. There is nothing to
	// reconcile, unless it calls a function that writes.
	Unanswered Outcome = "unanswered"

	// Stuck is not final. It marks a unit that was stopped, whose callback is
	// still running after Config.Grace. Another report follows if it returns.
	Stuck Outcome = "stuck"
)

// A Report describes an outermost unit. Its durations add up all attempts.
type Report struct {
	Name     string
	Key      string // the key of the unit's first Once, if any
	Outcome  Outcome
	Err      error // what RunInTx returns; its text may quote the user's data
	Attempts int   // how many times the callback was called

	// Cause tells where the unit was when it failed, whatever its callback made of that.
	Cause *Error
	// Code is the SQLSTATE or MySQL error number of the server's error in Cause, if any.
	Code string
	// Declined says that nothing went wrong: the callback chose to return an error.
	Declined bool

	Budget     time.Duration
	Elapsed    time.Duration
	PoolWait   time.Duration
	PoolWaits  []time.Duration // each of those in PoolWait
	Open       time.Duration   // from the first statement to the end of COMMIT or ROLLBACK: the longest that a lock was held
	InDatabase time.Duration   // in statements, reading their rows, and COMMIT
	Unwind     time.Duration   // from the deadline, cancellation or failed return to the end of ROLLBACK

	ConnLost  bool  // a connection was closed rather than returned to the pool
	CancelErr error // why a request to stop a statement failed
}

// PoolStats describes a pool at one moment.
type PoolStats struct {
	Max     int // connections; 0 is no limit
	Idle    int
	InUse   int
	Waiting int // units that want a connection
}
