package engine

import (
	"errors"
	"fmt"

	"github.com/txbound/txbound/txn"
)

var (
	errNilContext = errors.New("the context is nil")
	errAbandoned  = errors.New("a panic or runtime.Goexit cut the work short")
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

// without returns an error like err that does not match class.
func without(err, class error) error {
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
