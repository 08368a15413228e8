package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

// autocommitName is the Spec.Name of the units that Autocommit starts.
const autocommitName = "autocommit"

// Autocommit returns an engine for the same database whose [Engine.Do] and
// [Engine.Begin] start a unit when the context has none. That unit gets limit
// or what the caller has left, whichever is less; zero sets no limit of its own.
func (e *Engine) Autocommit(limit time.Duration) *Engine {
	auto := *e
	auto.autocommit = &txn.Spec{Name: autocommitName, Timeout: limit, MinTimeout: min(max(limit, 0), time.Microsecond)}
	return &auto
}

// DoWatched is [Engine.Do] for a query whose rows database/sql closes by itself
// when ctx ends. It drops their error then, and the driver cannot tell whether
// the reader has been given nil or the context's error. Neither a commit nor a
// rollback would always match, so if ctx can end, a unit of its own is read-only.
func (e *Engine) DoWatched(ctx context.Context, sql string, send func(*Statement) error) (*Statement, error) {
	return e.do(ctx, txn.Spec{ReadOnly: ctx.Done() != nil}, sql, send)
}

// explain adds the reason and the remedy to an error that [Engine.DoWatched] brought about.
func (st *Statement) explain(err error) error {
	if c := st.unit.attempt.call; err == nil || !st.Autocommit() || !c.spec.ReadOnly || !c.engine.pool.WriteRefused(err) {
		return err
	}
	return fmt.Errorf("txn: database/sql can hide the outcome of an autocommitted query whose context ends, "+
		"so this one may not write or lock: run it in RunInTx, or pass context.WithoutCancel(ctx): %w", err)
}

// doAndEnd runs the only statement of u. The unit ends when that statement does.
func (u *Unit) doAndEnd(sql string, send func(*Statement) error) (st *Statement, err error) {
	err, u.kind = errAbandoned, statementUnit // err stays if send panics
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
