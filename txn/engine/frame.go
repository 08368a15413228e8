package engine

import (
	"slices"

	"github.com/txbound/txbound/txn"
)

// A frame is work that is kept or rolled back together: the whole transaction,
// or a savepoint in it. The open frames form a stack, from attempt.top outwards.
// The attempt's mutex guards them, and the caller of each method holds it.
type frame struct {
	unit  *Unit  // the one that opened it; joined units share it
	outer *frame // nil for the whole transaction
	state state

	failure // the first; later ones do not replace it
}

// A failure is why a frame cannot be kept. The zero value is none.
type failure struct {
	cause   *txn.Error
	outcome txn.Outcome
	fault   Fault
}

type state uint8

const (
	running     state = iota // the only state in which a statement may start
	failed                   // it will be rolled back when its callback returns
	stopped                  // time is up or the caller has left, so it is rolled back at once
	rollingBack              // its statement is being cancelled, or ROLLBACK is under way
	rolledBack
	committing // COMMIT is under way, and nothing stops it
	committed  // for a savepoint: its work now belongs to the frame around it
	unknown    // COMMIT got no answer
)

// transitions lists the states that may follow each state.
var transitions = [unknown + 1][]state{
	running:     {failed, committing, committed},
	failed:      {stopped, rollingBack, rolledBack}, // the last, along with a frame around it
	stopped:     {rollingBack, rolledBack},
	rollingBack: {rolledBack},
	committing:  {committed, unknown, rollingBack, rolledBack}, // the last, if it was read-only
}

// moveTo changes the state if transitions allows that, and reports whether it did.
func (f *frame) moveTo(next state) bool {
	allowed := slices.Contains(transitions[f.state], next)
	if allowed {
		f.state = next
	}
	return allowed
}

// fail records a failure of f and of the frames open inside it.
func (f *frame) fail(why failure) {
	if f.state != running {
		return
	}
	for inner := range f.andInner {
		if inner.moveTo(failed) {
			inner.failure = why
		}
	}
}

// andInner yields the open frames from the innermost out to f, which is open.
func (f *frame) andInner(yield func(*frame) bool) {
	for inner := f.unit.attempt.top; inner != f.outer && yield(inner); inner = inner.outer {
	}
}

// outOfTime reports whether the failure is a deadline or a cancellation.
func (f failure) outOfTime() bool { return f.outcome == txn.TimedOut || f.outcome == txn.Canceled }

// kept reports whether f's work is part of what the transaction would commit.
func (f *frame) kept() bool { return f.outer == nil || f.state == committed && f.outer.kept() }
