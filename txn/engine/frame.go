package engine

import (
	"slices"
	"strconv"

	"github.com/txbound/txbound/txn"
)

// A frame is work that is kept or rolled back together: the whole transaction,
// or a savepoint in it. The open frames form a stack, from attempt.top outwards.
// The attempt's mutex guards them, and the caller of each method holds it.
type frame struct {
	unit  *Unit  // the one that opened it; joined units share it
	outer *frame // nil for the whole transaction
	level int    // how many frames are around it
	state state

	// guest is the outermost frame around it that has run a statement in it; see
	// Unit.enterOpenFrames. Rolling back would undo that statement, and so fails guest.
	guest *frame

	failure // the first; later ones do not replace it
}

// A failure is why a frame cannot be kept. The zero value is none.
type failure struct {
	cause   *txn.Error
	outcome txn.Outcome
	fault   Fault
	origin  origin
}

// An origin is what a failure came from, where that matters.
type origin uint8

const (
	fromStatement origin = iota + 1 // of this frame, so that the user's own ROLLBACK TO may undo it
	fromCallback                    // which chose to return an error
)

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
	failed:      {running, stopped, rollingBack, rolledBack}, // the first by the user's ROLLBACK TO, the last with an outer frame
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
	if f.state != running && f.state != failed {
		return
	}
	for inner := range f.andInner {
		if inner.moveTo(failed) {
			if inner.failure = why; inner != f {
				inner.origin = 0
			}
		} else if inner.origin == fromStatement {
			inner.origin = 0 // undoing that statement would not undo this
		}
	}
	f.unit.attempt.changed.Broadcast()
}

// andInner yields the open frames from the innermost out to f, which is open.
func (f *frame) andInner(yield func(*frame) bool) {
	for inner := f.unit.attempt.top; inner != f.outer && yield(inner); inner = inner.outer {
	}
}

// savepoint is the SQL name of f. It is unique among those open.
func (f *frame) savepoint() string { return "txbound_" + strconv.Itoa(f.level) }

// outOfTime reports whether the failure is a deadline or a cancellation.
func (f failure) outOfTime() bool { return f.outcome == txn.TimedOut || f.outcome == txn.Canceled }

// kept reports whether f's work is part of what the transaction would commit.
func (f *frame) kept() bool { return f.outer == nil || f.state == committed && f.outer.kept() }
