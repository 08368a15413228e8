package engine

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn"
)

// A call is one outermost RunInTx: a deadline, and the attempts made before it.
// Only the goroutine that ends its current attempt changes it.
type call struct {
	engine   *Engine
	ctx      callContext
	cancel   context.CancelCauseFunc
	spec     txn.Spec
	start    time.Time
	deadline time.Time
	report   txn.Report // has no Outcome until the call is over
	failures int        // attempts that count against spec.Attempts

	waiter atomic.Pointer[waiter] // set while it has a connection that it queued for
}

// newCall fixes the deadline of an outermost unit, or rejects the unit. With
// no error, call.close must follow.
func (e *Engine) newCall(ctx context.Context, spec txn.Spec) (*call, error) {
	if e.cfg.Adjust != nil {
		spec = e.cfg.Adjust(ctx, spec)
	}
	if e.cfg.Start != nil {
		ctx = e.cfg.Start(ctx, spec)
	}
	c := &call{engine: e, spec: spec, start: time.Now(), report: txn.Report{Name: spec.Name}}
	c.ctx = callContext{ctx, c}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, c.finish(txn.Canceled, refuse(spec, both(context.Canceled, context.Cause(ctx))))
	}
	budget := min(cmp.Or(spec.Timeout, txn.MaxTimeout), txn.MaxTimeout)
	var left time.Duration // zero tells Validate that the caller has no deadline
	if deadline, ok := ctx.Deadline(); ok {
		left = cmp.Or(deadline.Sub(c.start), -1)
		budget = min(budget, left-e.cfg.Margin)
	}
	if err := e.cfg.Validate(spec, left); err != nil {
		return nil, c.finish(txn.Rejected, err)
	}
	c.report.Budget, c.deadline = budget, c.start.Add(budget)
	c.ctx.Context, c.cancel = context.WithCancelCause(ctx)
	if !e.work.enter(c) {
		defer c.cancel(nil)
		return nil, c.finish(txn.Rejected, refuse(spec, errShutdown))
	}
	return c, nil
}

// close follows all else that a call does, hooks included.
func (c *call) close() {
	c.cancel(nil)
	c.leave()
}

// run makes attempts until one of them finishes the call.
func (c *call) run(fn func(context.Context) error) error {
	defer c.close()
	for {
		u, err := c.begin(callbackUnit)
		if err != nil {
			return err
		}
		if err = u.run(fn); c.report.Outcome != "" {
			return err
		}
		pause(&c.ctx, min(backoff(c.report.Attempts), time.Until(c.deadline)/2))
		if outcome, cause := expired(&c.ctx, c.deadline, time.Now()); cause != nil {
			return c.finish(outcome, both(c.error(txn.PhaseBackoff, cause), err))
		}
	}
}

// begin takes a connection, starts an attempt on it, and returns its outermost unit.
func (c *call) begin(kind kind) (u *Unit, _ error) {
	settings, err := c.engine.settings(&c.ctx)
	if err != nil {
		return nil, c.finish(txn.Rejected, refuse(c.spec, err))
	}
	ctx, cancel := context.WithDeadlineCause(&c.ctx, c.deadline, txn.ErrTimeout)
	asked := time.Now()
	var conn Conn
	leaveGate, err := c.engine.keys.enter(ctx, settings)
	giveUp := func() {
		cancel()
		c.vacate(false)
		leaveGate()
	}
	defer func() {
		if u == nil && c.report.Outcome == "" { // a hook of the pool has panicked
			giveUp()
		}
	}()
	if err == nil {
		conn, err = c.acquire(ctx)
	}
	got := time.Now()
	if c.report.PoolWait += got.Sub(asked); c.engine.cfg.Observe != nil {
		c.report.PoolWaits = append(c.report.PoolWaits, got.Sub(asked))
	}

	outcome, cause := expired(ctx, c.deadline, got)
	switch {
	case cause == nil && err == nil:
		c.report.Attempts++
		a := &attempt{call: c, conn: conn, ctx: endless{&c.ctx}, settings: settings, leaveGate: leaveGate}
		return a.start(ctx, cancel, kind), nil
	case err == nil:
		c.engine.giveBack(conn, true, true)
	case errors.Is(err, errShed):
		outcome, cause = txn.Shed, err
	case cause != nil:
		cause = quoting(cause, err) // err may match a context error of the other class
	case errors.Is(err, txn.ErrConfig), errors.Is(err, txn.ErrBusy):
		outcome, cause = txn.RolledBack, err
	default:
		outcome, cause = txn.RolledBack, unavailable(err)
	}
	giveUp()
	return nil, c.finish(outcome, c.error(txn.PhasePoolWait, cause))
}

// finish reports the call's outcome and returns err.
func (c *call) finish(outcome txn.Outcome, err error) error {
	c.report.Outcome, c.report.Err, c.report.Elapsed = outcome, err, time.Since(c.start)
	if c.report.Attempts == 0 {
		c.report.Cause, _ = errors.AsType[*txn.Error](err)
	}
	if c.report.Cause != nil && !c.report.Declined && c.engine.cfg.Observe != nil {
		c.report.Code = c.engine.pool.Code(c.report.Cause)
	}
	c.engine.observe(&c.ctx, c.report)
	return err
}

func (c *call) error(phase txn.Phase, cause error) *txn.Error {
	r := &c.report
	return &txn.Error{Name: r.Name, Phase: phase, Budget: r.Budget, Elapsed: time.Since(c.start), PoolWait: r.PoolWait, InDatabase: r.InDatabase, Cause: cause}
}

// backoff is how long to pause after the given number of tries. It is random, up
// to a ceiling that doubles each time.
func backoff(tries int) time.Duration {
	const first, longest = 2 * time.Millisecond, 128 * time.Millisecond
	return rand.N(min(first<<min(tries-1, 16), longest))
}

// pause sleeps for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
