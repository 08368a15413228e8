package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
)

// An attempt is one transaction on one connection, shared by the outermost unit
// and those nested in it.
//
// The connection has one user at a time: the statement in stmt, or else whoever
// has moved a frame to the state committing or rollingBack.
type attempt struct {
	call *call
	conn Conn
	ctx  endless // for the driver
	root Unit    // the outermost unit

	settings  []Setting
	session   Session
	leaveGate func() // see keyGate

	// mu guards the fields below, every frame, and the marked fields of each Unit
	// and Statement. It is never held across I/O. Statement.mu is taken before it.
	mu           sync.Mutex
	changed      sync.Cond  // a statement or a rollback has made progress
	top          *frame     // the innermost open frame
	stmt         *Statement // being sent, or with results still to read
	toRelease    *frame     // a savepoint that was kept, for the next statement to release
	connState    connState
	answered     txn.Outcome // set by a statement that commits itself, unless it surely failed
	partial      *txn.Error  // set if a statement committed by itself; it outranks any other error
	hooks        []hook
	beforeCommit []beforeCommit // those that have yet to run
	once         onceState

	overdue   *time.Timer    // started when the outermost context ends; see Unit.contextEnded
	explain   *time.Timer    // see watchLocks
	reporting sync.WaitGroup // a stuck callback, whose report must come before the final one

	// For errors and the report.
	innermost                 *Unit // the latest to start, of those that have not returned
	statements                int
	firstStatement            time.Time
	inDatabase, open, unwound time.Duration
	cancelErr                 error
}

// A connState only ever increases.
type connState uint8

const (
	connFit      connState = iota
	connUnfit              // still ours, but it must serve no other work
	connReturned           // to the pool
	connClosed
)

// start returns the attempt's outermost unit, whose context is ctx.
func (a *attempt) start(ctx context.Context, cancel context.CancelFunc, kind kind) *Unit {
	c, e := a.call, a.call.engine
	a.changed.L = &a.mu
	a.root = Unit{caller: &c.ctx, ctx: ctx, cancel: cancel, attempt: a, kind: kind, name: c.spec.Name, start: c.start, deadline: c.deadline}
	a.root.poolWait, a.root.inDatabaseBefore = c.report.PoolWait, -c.report.InDatabase
	a.innermost = &a.root
	a.root.openFrame()

	tx := Tx{
		Isolation: c.spec.Isolation, ReadOnly: c.spec.ReadOnly, Deadline: c.deadline, Grace: e.cfg.Grace,
		Pinned: e.session != nil, Settings: a.settings, Single: kind == statementUnit,
	}
	if e.cfg.Explain {
		tx.Label = cmp.Or(c.spec.Name, "unnamed")
	}
	a.conn.Begin(tx)
	a.session = a.conn.Session()
	a.root.watch()
	return &a.root
}

// markUnfit keeps the connection from being used again. The caller holds mu.
func (a *attempt) markUnfit() { a.connState = max(a.connState, connUnfit) }

// kill closes the connection, unless it is no longer ours.
func (a *attempt) kill() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.markUnfit(); a.connState == connUnfit {
		a.conn.Kill()
	}
}

// release gives the connection back. The transaction ended at the given time.
func (a *attempt) release(ended time.Time) {
	a.mu.Lock()
	reuse, stopped, demoted := a.connState == connFit, a.root.frame.outOfTime(), a.root.frame.fault == Demoted
	defer a.call.vacate(a.root.frame.state == committed)
	a.connState = connReturned
	if a.explain != nil {
		a.explain.Stop()
	}
	if !a.firstStatement.IsZero() {
		a.open = ended.Sub(a.firstStatement)
	}
	a.mu.Unlock()

	if a.leaveGate(); demoted {
		a.call.engine.pool.DropIdle() // they lead to the same server
	}
	if !a.call.engine.giveBack(a.conn, reuse, stopped) {
		a.mu.Lock()
		a.connState = connClosed
		a.mu.Unlock()
	}
}

// checkPartial fails the transaction if the driver says, by err, that some of it
// was committed. The caller holds mu.
func (a *attempt) checkPartial(err error) {
	if a.partial == nil && errors.Is(err, txn.ErrPartialCommit) {
		a.partial = a.root.error(err)
		a.root.frame.fail(failure{cause: a.partial, outcome: txn.Partial})
	}
}

// diagnose returns the fault behind an error of the driver, and that error as the
// caller is to get it. The caller holds mu.
func (a *attempt) diagnose(err error) (Fault, error) {
	fault := a.conn.Diagnose(err)
	if fault == Lost || fault == Demoted {
		a.markUnfit()
		err = unavailable(err)
	}
	return fault, err
}

// addTo adds the attempt's figures to r. The caller holds mu.
func (a *attempt) addTo(r *txn.Report) {
	r.Open += a.open
	r.InDatabase += a.inDatabase
	r.Unwind += a.unwound
	r.ConnLost = r.ConnLost || a.connState == connClosed
	if a.cancelErr != nil {
		r.CancelErr = a.cancelErr
	}
	if a.once.claim != nil {
		r.Key = a.once.claim.Key
	}
}

// endless is a context that keeps another's values and never ends. Drivers get
// one because they close the connection when their context ends. Unlike
// [context.WithoutCancel] it can be a field, and so costs no allocation.
type endless struct{ values context.Context }

func (*endless) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*endless) Done() <-chan struct{}       { return nil }
func (*endless) Err() error                  { return nil }
func (c *endless) Value(key any) any         { return c.values.Value(key) }
