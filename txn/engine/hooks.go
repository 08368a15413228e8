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
