package engine

import (
	"cmp"
	"time"

	"github.com/txbound/txbound/txn"
)

// autocommitName is the Spec.Name of autocommitted statements that were given none.
const autocommitName = "autocommit"

// Autocommit returns an engine for the same database whose [Engine.Do] and
// [Engine.Begin] start a unit when the context has none. That unit gets
// spec.Timeout or what the caller has left, whichever is less.
func (e *Engine) Autocommit(spec txn.Spec) *Engine {
	spec.Name = cmp.Or(spec.Name, autocommitName)
	spec.MinTimeout = cmp.Or(spec.MinTimeout, min(max(spec.Timeout, 0), time.Microsecond))
	auto := *e
	auto.autocommit = &spec
	return &auto
}

// doAndEnd runs the only statement of u. The unit ends when that statement does.
func (u *Unit) doAndEnd(sql string, send func(*Statement) error) (st *Statement, err error) {
	err = errAbandoned // stays if send panics
	defer func() {
		if st == nil {
			err = u.end(err)
		} else if _, err = st.Read(func() (bool, error) { return true, nil }); err != nil {
			st = nil
		}
	}()
	return u.do(u.context(), sql, send)
}

// Autocommit reports whether the statement is a unit of its own, which commits
// when the statement ends.
func (st *Statement) Autocommit() bool { return st.unit.kind == statementUnit }

// CommitsItself tells the engine that the adapter will send an autocommitted
// statement with no transaction around it, which saves the round trip of COMMIT.
// It must be called before anything is sent, and nothing may be sent after an error.
//
// A stop can then come too late, so the server's answer decides the outcome. As
// the statement ends, the engine calls [Conn.Commit], which must send nothing and
// tell what that answer was. If there was none, the outcome is ifLost.
func (st *Statement) CommitsItself(ifLost txn.Outcome) error {
	u, a := st.unit, st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	err := u.usable(time.Now())
	if err == nil && !a.call.spec.ReadOnly { // which stores nothing, so that any error is true
		st.ifLost = ifLost
	}
	return err
}

// MayStream reports whether an autocommitted statement is a read, whose rows can
// be handed over before its outcome is known.
func (st *Statement) MayStream() bool {
	return st.ifLost == txn.Unanswered || st.unit.attempt.call.spec.ReadOnly
}

// MayHaveStored reports whether an autocommitted statement that is not read-only
// has committed, or can do so whatever the engine does.
func (st *Statement) MayHaveStored() bool {
	a := st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.call.spec.ReadOnly && (st.ifLost != "" || a.root.frame.state == committed)
}

// decideByAnswer sets the outcome of a statement that commits itself, unless it
// surely failed, in which case it returns why. The driver's error, if any, is err.
// The caller holds attempt.mu.
func (st *Statement) decideByAnswer(err error) error {
	u, a := st.unit, st.unit.attempt
	switch known, refusal := a.conn.Commit(&st.ctx); {
	case !known:
		a.markUnfit()
		a.answered, st.err = st.ifLost, u.error(quoting(txn.ErrCommitUnknown, cmp.Or(err, refusal)))
		u.fail(NoFault, st.err)
	case refusal == nil:
		a.answered, st.err = txn.Committed, err // err can only be the reader's, as from Scan
		u.frame.moveTo(committing)
	default:
		return cmp.Or(err, refusal)
	}
	return nil
}

// result is the error of a statement that has ended. If the statement is a unit
// of its own, the first reader to ask ends that unit, and all get its outcome.
// The caller does not hold st.mu, which a rollback may be waiting for.
func (st *Statement) result() error {
	if st.Autocommit() {
		st.endUnit.Do(func() {
			err := st.err
			st.err = txn.ErrCommitUnknown // stays if COMMIT panics
			st.err = st.unit.end(err)
		})
	}
	return st.err
}
