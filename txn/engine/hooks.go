package engine

import (
	"context"
	"time"

	"github.com/txbound/txbound/txn"
)

// A hook runs after the outcome, if its frame's work is stored (onCommit) or is not.
type hook struct {
	fn       func(context.Context)
	onCommit bool
	frame    *frame
}

// AddHook implements link.Unit.
func (u *unitContext) AddHook(fn func(context.Context), onCommit bool) error {
	a := u.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if u.returned || a.root.returned {
		return txn.ErrUnitDone
	}
	a.hooks = append(a.hooks, hook{fn, onCommit, u.frame})
	return nil
}

// runHooks needs no lock: by now no hook can be added, and no frame can change.
func (a *attempt) runHooks(committed bool) {
	for _, h := range a.hooks {
		if h.onCommit == (committed && h.frame.kept()) {
			a.call.runHook(h.fn)
		}
	}
}

func (c *call) runHook(fn func(context.Context)) {
	grace := c.engine.cfg.Grace
	ctx, cancel := context.WithTimeout(context.WithoutCancel(&c.ctx), grace)
	defer cancel()
	defer time.AfterFunc(grace+stuckAfter(grace), c.leave).Stop() // it may even be waiting in Close
	defer c.engine.logPanic(ctx, "txn: hook panicked", c.spec.Name)
	fn(ctx)
}

// A beforeCommit runs at the end of the transaction, if its frame's work is kept.
type beforeCommit struct {
	fn    func(context.Context) error
	frame *frame
}

// BeforeCommit implements link.Unit.
func (u *unitContext) BeforeCommit(fn func(context.Context) error) error {
	a := u.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if u.returned || a.root.returned {
		return txn.ErrUnitDone
	}
	a.beforeCommit = append(a.beforeCommit, beforeCommit{fn, u.frame})
	return nil
}

// runBeforeCommit runs them in the outermost unit, while that is healthy.
func (u *Unit) runBeforeCommit() error {
	a := u.attempt
	for { // each may add more
		a.mu.Lock()
		if len(a.beforeCommit) > 0 && u.children > 0 {
			u.fail(NoFault, errStillNested)
		}
		if len(a.beforeCommit) == 0 || u.usable(time.Now()) != nil {
			a.mu.Unlock()
			return nil
		}
		next := a.beforeCommit[0]
		a.beforeCommit = a.beforeCommit[1:]
		kept := next.frame.kept()
		a.mu.Unlock()
		if kept {
			if err := next.fn(u.context()); err != nil {
				return err
			}
		}
	}
}

// InProgress implements link.Unit.
func (u *unitContext) InProgress() bool {
	u.attempt.mu.Lock()
	defer u.attempt.mu.Unlock()
	return !u.returned
}
