package txn

import (
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/budget"
)

// MaxTimeout is the longest budget that a unit gets; a longer one is cut to it.
// PostgreSQL's limits end at 24.8 days.
const MaxTimeout = 24 * 24 * time.Hour

// MaxBufferedBytes is how much of a result may be left unread when the unit sends
// another statement. It is read into memory then.
const MaxBufferedBytes = 32 << 20

// MaxDepth is how many units may be nested inside an outermost one.
const MaxDepth = 1000

// A Spec describes a unit.
type Spec struct {
	// Name labels errors, traces and metrics, and groups units for MaxConns and
	// load shedding. Use one constant for each use case.
	Name string

	// Timeout covers the wait for a connection and every attempt. Zero means
	// what the caller has left, less [Config.Margin].
	Timeout time.Duration

	// MinTimeout is how far the budget may shrink when Timeout does not fit the
	// caller's deadline. With zero, such a unit is rejected.
	MinTimeout time.Duration

	// Isolation is the server's default, or one of read uncommitted, read
	// committed, repeatable read and serializable.
	Isolation sql.IsolationLevel

	// ReadOnly makes the server refuse writes. A nested unit's is ignored.
	ReadOnly bool

	// Attempts is how many times the callback may run when the unit meets
	// serialization failures or deadlocks, or loses its connection or its primary
	// before COMMIT. Zero means one. A nested unit's is ignored.
	Attempts int

	// MaxConns is the most connections that units of this Name hold at once on one
	// DB, so that a slow use case cannot take the whole pool. A unit over the cap
	// waits within its budget, and holds up no other name. Zero means no cap: the
	// unit is not counted. A nested unit's is ignored.
	MaxConns int

	// Nest applies when the context already carries a unit.
	Nest Nest
}

// Nest says what a unit does inside another.
type Nest int

const (
	// Join shares the outer unit's fate: if one fails, both do.
	Join Nest = iota
	// Savepoint fails alone, and the outer unit may carry on.
	Savepoint
	// Outermost refuses to nest, so that its nil always means committed.
	Outermost
)

// Validate checks at start-up what RunInTx checks on each call, under the
// default [Config]. A callerBudget of zero stands for a caller with no deadline.
func (s Spec) Validate(callerBudget time.Duration) error {
	return Config{}.Validate(s, callerBudget)
}

// check finds what is wrong with s whoever calls it.
func (s Spec) check() error {
	switch {
	case s.Timeout < 0:
		return fmt.Errorf("Spec.Timeout is negative (%v)", s.Timeout)
	case s.MinTimeout < 0:
		return fmt.Errorf("Spec.MinTimeout is negative (%v)", s.MinTimeout)
	case s.Timeout > 0 && s.MinTimeout > s.Timeout:
		return fmt.Errorf("Spec.MinTimeout (%v) is longer than Spec.Timeout (%v)", s.MinTimeout, s.Timeout)
	case s.Attempts < 0:
		return fmt.Errorf("Spec.Attempts is negative (%d)", s.Attempts)
	case s.MaxConns < 0:
		return fmt.Errorf("Spec.MaxConns is negative (%d)", s.MaxConns)
	case s.MaxConns > 0 && s.Name == "":
		return errors.New("Spec.MaxConns needs a Spec.Name, since it counts the units that share one")
	case s.Nest < Join || s.Nest > Outermost:
		return errors.New("Spec.Nest is not Join, Savepoint or Outermost")
	}
	switch s.Isolation {
	case sql.LevelDefault, sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable:
		return nil
	default:
		return fmt.Errorf("isolation level %v is not supported: use read uncommitted, read committed, repeatable read or serializable", s.Isolation)
	}
}

// fits returns why s cannot run for a caller that has this much time left, if so.
// Zero stands for a caller with no deadline.
func (s Spec) fits(left, margin time.Duration) error {
	if s.Timeout > 0 && (left == 0 || budget.Fits(s.Timeout, margin, left)) {
		return nil
	}
	if left == 0 {
		return ErrNoDeadline
	}
	least, remedy := s.MinTimeout, "lower MinTimeout or give the caller longer"
	switch {
	case least > 0:
	case s.Timeout > 0:
		least, remedy = s.Timeout, "shorten Timeout, set MinTimeout to let it shrink, or give the caller longer"
	default:
		least, remedy = time.Microsecond, "give the caller longer"
	}
	if !budget.Fits(least, margin, left) {
		return fmt.Errorf("%w: the unit needs %v and a margin of %v, but the caller has %v left; %s",
			ErrExceedsCaller, least, margin, rounded(left), remedy)
	}
	return nil
}

// refuse is the error of a unit that never began.
func (s Spec) refuse(cause error) *Error {
	return &Error{Name: s.Name, Phase: PhaseEntry, Budget: s.Timeout, Cause: cause}
}
