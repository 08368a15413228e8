package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// An Engine runs units on an adapter's pool. It holds all policy, so that an
// adapter only translates. It is safe for concurrent use.
type Engine struct {
	pool driver.Pool
	cfg  Config
	load *load
	auto *Spec // if set, the unit for a statement that has none
}

// NewEngine returns an engine for pool, or what is wrong with cfg.
func NewEngine(pool driver.Pool, cfg Config) (*Engine, error) {
	if pool == nil {
		return nil, errors.New("txn: the pool is nil")
	}
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	return &Engine{pool: pool, cfg: cfg, load: new(load)}, nil
}

// RunInTx implements [Runner].
func (e *Engine) RunInTx(ctx context.Context, spec Spec, fn func(context.Context) error) error {
	switch {
	case ctx == nil:
		return spec.refuse(errNilContext)
	case fn == nil:
		return spec.refuse(errNilCallback)
	}
	if outer := unitOf(ctx); outer != nil {
		u, err := e.nest(ctx, outer, spec)
		if err != nil {
			return err
		}
		return u.run(fn)
	}
	c, err := e.admit(ctx, spec)
	if err != nil {
		return err
	}
	return c.run(fn)
}

// A call is one outermost RunInTx: a budget, and the attempts made within it.
// Only the goroutine that ends its current attempt changes it.
type call struct {
	engine   *Engine
	ctx      context.Context // the caller's
	spec     Spec
	start    time.Time
	deadline time.Time
	report   Report

	conflicts int  // attempts that count against spec.Attempts
	again     bool // the last attempt is to be repeated
}

// admit fixes the deadline of an outermost unit, or rejects it.
func (e *Engine) admit(ctx context.Context, spec Spec) (*call, error) {
	if e.cfg.Start != nil {
		ctx = e.cfg.Start(ctx, spec)
	}
	c := &call{engine: e, ctx: ctx, spec: spec, start: time.Now(), report: Report{Name: spec.Name}}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, c.conclude(Canceled, spec.refuse(also(context.Canceled, context.Cause(ctx))))
	}
	callerDeadline, bounded := ctx.Deadline()
	budget, err := spec.allot(callerDeadline.Sub(c.start), bounded, e.cfg.Margin)
	if err != nil {
		return nil, c.conclude(Rejected, spec.refuse(err))
	}
	c.report.Budget, c.deadline = budget, c.start.Add(budget)
	return c, nil
}

// begin takes a connection and starts an attempt on it.
func (c *call) begin() (*Unit, error) {
	ctx, cancel := context.WithDeadlineCause(c.ctx, c.deadline, ErrTimeout)
	asked := time.Now()
	conn, err := c.acquire(ctx)
	got := time.Now()
	c.report.PoolWait += got.Sub(asked)

	outcome, cause := expired(ctx, c.deadline, got)
	switch {
	case cause == nil && err == nil:
		c.report.Attempts++
		return newTx(ctx, cancel, c, conn, got), nil
	case err == nil:
		conn.Release(true)
	case cause != nil:
		cause = sealed(cause, err) // err may match a context error of the other class
	case errors.Is(err, errShed):
		outcome, cause = Shed, err
	default:
		outcome, cause = RolledBack, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	cancel()
	return nil, c.conclude(outcome, c.error(PhasePoolWait, cause))
}

// conclude reports the call's outcome and returns err.
func (c *call) conclude(outcome Outcome, err error) error {
	c.report.Outcome, c.report.Err, c.report.Elapsed = outcome, err, time.Since(c.start)
	c.engine.observe(c.ctx, c.report)
	return err
}

func (c *call) error(phase Phase, cause error) *Error {
	return &Error{Name: c.spec.Name, Phase: phase, Budget: c.deadline.Sub(c.start), Elapsed: time.Since(c.start), Cause: cause}
}
