package engine

import (
	"context"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/internal/link"
)

// A Unit is one RunInTx in progress, outermost or nested.
type Unit struct {
	caller   context.Context
	ctx      context.Context // derived from caller
	cancel   context.CancelFunc
	unwatch  func() bool
	attempt  *attempt
	parent   *Unit
	frame    *frame // its own, or its parent's if it joined
	own      frame
	kind     kind
	depth    int
	name     string
	start    time.Time
	deadline time.Time

	// A unit may outlive its attempt, so it never reads the call's report.
	poolWait         time.Duration // zero if it is nested
	inDatabaseBefore time.Duration // the attempt's when it started, less any that earlier attempts took

	// Guarded by attempt.mu.
	returned bool // its callback has, or it was committed or rolled back by hand
	children int  // units running directly inside it
}

// A kind says what ends a unit.
type kind uint8

const (
	callbackUnit  kind = iota // the return of its callback
	manualUnit                // a call of Commit or Rollback; see Engine.Begin
	ormUnit                   // the same; see Engine.BeginForORM
	statementUnit             // the end of its only statement; see Engine.Autocommit
)

// run calls fn and ends the unit, however fn leaves.
func (u *Unit) run(fn func(context.Context) error) (err error) {
	err = errAbandoned // stays if fn panics or calls runtime.Goexit
	defer func() { err = u.end(err) }()
	if err := fn(u.context()); err != nil {
		return err
	}
	if u.parent == nil {
		if err := u.runBeforeCommit(); err != nil {
			return err
		}
	}
	u.completeStatements() // which can panic too, in the user's tracer
	return nil
}

// openFrame gives u a frame of its own, inside those that are open. The caller
// holds attempt.mu.
func (u *Unit) openFrame() {
	u.own = frame{unit: u, outer: u.attempt.top}
	if u.own.outer != nil {
		u.own.level = u.own.outer.level + 1
	}
	u.frame, u.attempt.top = &u.own, &u.own
}

func (u *Unit) ownsFrame() bool { return u.frame == &u.own }

// fail fails u's frame. Unlike stop, it leaves the rollback until the callback
// has returned. The caller holds attempt.mu.
func (u *Unit) fail(fault Fault, cause error) {
	u.frame.fail(failure{cause: u.error(cause), outcome: txn.RolledBack, fault: fault})
}

// error describes a failure of u at this moment. The caller holds attempt.mu.
func (u *Unit) error(cause error) *txn.Error {
	a, now := u.attempt, time.Now()
	e := &txn.Error{
		Name: u.name, Phase: txn.PhaseCallback, Budget: u.deadline.Sub(u.start), Elapsed: now.Sub(u.start),
		PoolWait: u.poolWait, InDatabase: a.inDatabase - u.inDatabaseBefore, Session: a.session.ID, Cause: cause,
	}
	inner := a.innermost
	if st := a.stmt; st != nil {
		inner, e.Phase, e.SQL, e.Statement = st.unit, txn.PhaseStatement, st.sql, statementName(st.sql, a.statements)
		e.InDatabase = min(e.InDatabase+now.Sub(st.start), e.Elapsed)
		a.call.engine.locks.explain(e, a.session, st.start)
	}
	e.Innermost = inner.name
	return e
}

// usable returns nil if work may start in u, or else why not. The caller holds attempt.mu.
func (u *Unit) usable(now time.Time) error {
	if u.returned {
		return txn.ErrUnitDone
	}
	if u.stopIfExpired(now); u.frame.state != running {
		return u.frame.cause
	}
	return nil
}

// runsOn reports whether u is on e's database.
func (u *Unit) runsOn(e *Engine) bool { return u.attempt.call.engine.pool == e.pool }

// unitContext is a Unit as its callback sees it. It implements [link.Unit] too.
type unitContext Unit

func (u *unitContext) Deadline() (time.Time, bool) { return u.ctx.Deadline() }
func (u *unitContext) Done() <-chan struct{}       { return u.ctx.Done() }
func (u *unitContext) Err() error                  { return u.ctx.Err() }

func (u *unitContext) Value(key any) any {
	if key == (link.Key{}) {
		return link.Unit(u)
	}
	return u.ctx.Value(key)
}

func (u *Unit) context() *unitContext { return (*unitContext)(u) }

// unitOf returns the unit that ctx carries, or nil.
func unitOf(ctx context.Context) *Unit {
	u, _ := ctx.Value(link.Key{}).(*unitContext)
	return (*Unit)(u)
}
