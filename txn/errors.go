package txn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Errors to test for with [errors.Is]. Apart from ErrCommitUnknown and
// ErrPartialCommit, each means that the call committed nothing.
var (
	// ErrTimeout means that the budget ran out, or that the unit was shed
	// because it would have. It also matches [context.DeadlineExceeded].
	ErrTimeout error = &deadlineError{"out of time"}

	// ErrExceedsCaller means that the unit's timeout does not fit the caller's
	// deadline. It also matches [context.DeadlineExceeded].
	ErrExceedsCaller error = &deadlineError{"timeout exceeds the caller's deadline"}

	// ErrNoDeadline means that neither the spec nor the context sets a limit.
	ErrNoDeadline = errors.New("no deadline: set Spec.Timeout or give the context a deadline")

	// ErrCommitUnknown means that COMMIT was sent and no answer settled it: all
	// of the unit may be stored, or none. It matches no timeout, cancellation or
	// driver error, so that code which retries those cannot write twice.
	ErrCommitUnknown = errors.New("the outcome of COMMIT is unknown")

	// ErrPartialCommit means that a statement, such as a call to a MySQL
	// procedure, committed the work before it, or that this cannot be ruled out.
	// Like ErrCommitUnknown, it matches nothing that invites a retry.
	ErrPartialCommit = errors.New("part of the unit may have been committed")

	// ErrUnavailable means that nothing was stored and that trying again may work:
	// no connection could be made, it was lost, its server has stopped taking
	// writes, or the DB is being closed.
	ErrUnavailable = errors.New("the database is unavailable")

	// ErrConfig means that trying again will not help: the account, the database,
	// TLS or a parameter is wrong, or the server lacks something that is needed.
	ErrConfig = errors.New("bad database configuration")

	// ErrBadKey means that a key is empty or longer than [MaxKeySize].
	ErrBadKey = errors.New("bad key")

	// ErrKeyReused means that a key was first used with another [Request].
	ErrKeyReused = errors.New("the key was used for a different request")

	// ErrKeyBusy means, with [NoWait], that the first call with a key is still running.
	ErrKeyBusy = errors.New("the key is in use by a call that is still running")

	// ErrNoUnit means that the context carries no unit of this database.
	ErrNoUnit = errors.New("txn: no unit of this database in the context: pass on the context that RunInTx gives its callback, or use Autocommit")

	// ErrUnitDone means that the context's unit has already returned.
	ErrUnitDone = errors.New("txn: the context's unit has ended: finish its work before the callback returns, or use Detach")

	// ErrBusy means that the unit's one connection was used for two things that
	// cannot take turns. It fails the unit.
	ErrBusy = errors.New("the unit's connection is busy")

	// ErrNesting means that the unit cannot run inside the one in its context.
	// The outer unit is unaffected.
	ErrNesting = errors.New("cannot nest")
)

var (
	errNilCallback = errors.New("the callback is nil")
	errNilRunner   = errors.New("the Runner is nil")
)

type deadlineError struct{ text string }

func (e *deadlineError) Error() string      { return e.text }
func (*deadlineError) Is(target error) bool { return target == context.DeadlineExceeded }
func (*deadlineError) Timeout() bool        { return true }

// A Phase is where a unit was when it failed.
type Phase string

// The phases of a unit, in order.
const (
	PhaseEntry     Phase = "entry"
	PhasePoolWait  Phase = "pool wait"
	PhaseStatement Phase = "statement"
	PhaseCallback  Phase = "callback"
	PhaseCommit    Phase = "commit"
	PhaseBackoff   Phase = "backoff"
)

// An Error is a failure of the unit itself, as opposed to an error that its
// callback returned.
type Error struct {
	Name    string        // the unit's Spec.Name
	Phase   Phase         // where the unit was
	Budget  time.Duration // the time it was given
	Elapsed time.Duration // the time it had spent
	Cause   error

	// Where that time went. The rest of it was spent in Go code.
	PoolWait, InDatabase time.Duration

	Innermost string   // the Spec.Name of the innermost unit that was running
	Statement string   // the running or failed statement: its sqlc name, or else its number, as "#3"
	SQL       string   // its text, without arguments; never in the message
	Session   int64    // the server's id for the session, or 0
	Blocker   *Blocker // with Config.Explain, who held the lock that the statement waited for
}

// A Blocker is a session that held a lock.
type Blocker struct {
	Session int64
	Unit    string        // its unit's name, if it runs one with Config.Explain and we may see that
	Age     time.Duration // of its transaction, if we may see that
}

// String gives all that is known of b.
func (b *Blocker) String() string {
	text := fmt.Sprint("session ", b.Session)
	if b.Unit != "" {
		text += fmt.Sprintf(", unit %q", b.Unit)
	}
	if b.Age > 0 {
		text += fmt.Sprint(", open for ", rounded(b.Age))
	}
	return text
}

// Error tells the cause, and where the unit was and had spent its time.
func (e *Error) Error() string {
	if e.Phase == PhaseEntry {
		return fmt.Sprintf("txn: unit %q: %v", e.Name, e.Cause)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "txn: unit %q, in %s", e.Name, e.Phase)
	if e.Statement != "" {
		fmt.Fprintf(&b, " %s", e.Statement)
	}
	if e.Innermost != e.Name && e.Innermost != "" {
		fmt.Fprintf(&b, " of %q", e.Innermost)
	}
	fmt.Fprintf(&b, " after %v of %v (pool %v, database %v, Go %v", rounded(e.Elapsed), rounded(e.Budget),
		rounded(e.PoolWait), rounded(e.InDatabase), rounded(max(e.Elapsed-e.PoolWait-e.InDatabase, 0)))
	if e.Session != 0 {
		fmt.Fprintf(&b, "; session %d", e.Session)
	}
	if e.Blocker != nil {
		fmt.Fprintf(&b, "; waiting for a lock held by %v", e.Blocker)
	}
	fmt.Fprintf(&b, "): %v", e.Cause)
	return b.String()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

func rounded(d time.Duration) time.Duration {
	if d.Abs() < 10*time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(100 * time.Microsecond)
}
