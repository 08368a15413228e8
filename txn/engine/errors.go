package engine

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
)

var (
	errNilContext  = errors.New("the context is nil")
	errStillNested = busy("the callback returned while a nested unit or transaction was still running")
	errAbandoned   = errors.New("a panic or runtime.Goexit cut the work short")
)

// refuse returns the error of a unit that never began.
func refuse(spec txn.Spec, cause error) *txn.Error {
	return &txn.Error{Name: spec.Name, Phase: txn.PhaseEntry, Budget: spec.Timeout, Cause: cause}
}

// both returns an error that matches cause and also other, which may be nil or
// wrap cause already.
func both(cause, other error) error {
	switch {
	case other == nil:
		return cause
	case errors.Is(other, cause):
		return other
	}
	return fmt.Errorf("%w (%w)", cause, other)
}

// quoting returns an error that matches cause alone, and has the text of other.
func quoting(cause, other error) error {
	if other == nil || errors.Is(other, cause) {
		return cause
	}
	return fmt.Errorf("%w (%s)", cause, other.Error())
}

// Without returns an error like err that does not match class.
func Without(err, class error) error {
	if !errors.Is(err, class) {
		return err
	}
	return &maskedError{err, class}
}

type maskedError struct{ err, class error }

func (e *maskedError) Error() string      { return e.err.Error() }
func (e *maskedError) As(target any) bool { return errors.As(e.err, target) }
func (e *maskedError) Is(target error) bool {
	return !errors.Is(target, e.class) && errors.Is(e.err, target)
}

// ignored is the cause that a unit reports if its callback carries on after err.
func ignored(err error) error {
	return fmt.Errorf("the unit had already failed (to recover from an expected error, run that step with Nest: txn.Savepoint): %w", err)
}

// busy is txn.ErrBusy with its reason.
func busy(reason string) error { return fmt.Errorf("%w: %s", txn.ErrBusy, reason) }

// cannotGoOn is the cause of a transaction that no savepoint can recover.
func cannotGoOn(err error) error { return fmt.Errorf("the transaction cannot go on: %w", err) }

// unavailable makes err match txn.ErrUnavailable.
func unavailable(err error) error {
	if errors.Is(err, txn.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", txn.ErrUnavailable, err)
}

// doubt returns txn.ErrCommitUnknown or txn.ErrPartialCommit if err matches one.
func doubt(err error) error {
	defer func() { _ = recover() }() // a callback's error may be a typed nil, whose Unwrap panics
	for _, class := range [...]error{txn.ErrCommitUnknown, txn.ErrPartialCommit} {
		if errors.Is(err, class) {
			return class
		}
	}
	return nil
}

// invitesRetry reports whether err passes a test by which callers decide that
// nothing was stored.
func invitesRetry(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, txn.ErrUnavailable) ||
		errors.Is(err, driver.ErrBadConn) || errors.As(err, new(interface{ Timeout() bool })) || errors.As(err, new(interface{ SafeToRetry() bool }))
}

// statementName names the nth statement of an attempt, without quoting its text.
func statementName(sql string, n int) string {
	name, _ := sqlscan.SqlcHeader(sql)
	return cmp.Or(name, "#"+strconv.Itoa(n))
}
