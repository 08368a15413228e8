package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

// nest starts a unit inside outer.
func (e *Engine) nest(ctx context.Context, outer *Unit, spec txn.Spec, kind kind) (*Unit, error) {
	// A nested unit is cut to the outer deadline, and never rejected for its length.
	if err := spec.Validate(0); err != nil && !errors.Is(err, txn.ErrNoDeadline) {
		return nil, err
	}
	a, now := outer.attempt, time.Now()
	u := &Unit{caller: ctx, attempt: a, parent: outer, frame: outer.frame, kind: kind, depth: outer.depth + 1, name: spec.Name, start: now}
	u.deadline = earlier(ctx, outer.deadline)
	if spec.Timeout > 0 && spec.Timeout < u.deadline.Sub(now) {
		u.deadline = now.Add(spec.Timeout)
	}

	why := e.cannotNest(outer, spec)
	if why == nil {
		why = outer.checkSettings(ctx)
	}
	a.mu.Lock()
	err := outer.usable(now)
	if why != nil && !outer.returned {
		err = refuse(spec, fmt.Errorf("%w: %w", txn.ErrNesting, why))
	}
	if err == nil {
		outer.children++
		a.innermost, u.inDatabaseBefore = u, a.inDatabase
	}
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}

	u.ctx, u.cancel = context.WithDeadlineCause(ctx, u.deadline, txn.ErrTimeout)
	if spec.Nest == txn.Savepoint {
		err = u.setSavepoint()
	}
	u.watch()
	if err == nil {
		a.mu.Lock()
		err = u.usable(time.Now())
		a.mu.Unlock()
	}
	if err != nil {
		return nil, u.end(err)
	}
	return u, nil
}

// cannotNest returns why spec cannot run inside outer, if so.
func (e *Engine) cannotNest(outer *Unit, spec txn.Spec) error {
	switch outermost := &outer.attempt.call.spec; {
	case !outer.runsOn(e):
		return fmt.Errorf("unit %q is on another database, and the two cannot commit together; use txn.Detach to commit apart", outer.name)
	case spec.Nest == txn.Outermost:
		return fmt.Errorf("it must be outermost, but is inside unit %q", outer.name)
	case spec.Isolation > outermost.Isolation:
		return fmt.Errorf("it needs isolation level %v, but unit %q asked for %v", spec.Isolation, outermost.Name, outermost.Isolation)
	case outer.depth >= txn.MaxDepth:
		return fmt.Errorf("units are already nested %d deep, which is the limit", txn.MaxDepth)
	}
	return nil
}

// setSavepoint gives u a frame of its own. SAVEPOINT is a statement of the outer
// unit, because it carries that unit's queued writes.
func (u *Unit) setSavepoint() error {
	a := u.attempt
	_, err := u.parent.do(u.parent.context(), "SAVEPOINT", func(st *Statement) error {
		a.mu.Lock()
		next := frame{level: a.top.level + 1}
		a.mu.Unlock()
		if err := a.conn.Savepoint(st.Context(), st.deadline, next.savepoint()); err != nil {
			return err
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.top.cause != nil { // it failed meanwhile, and its rollback takes this savepoint along
			return a.top.cause
		}
		u.openFrame()
		// Another goroutine may have kept the frame before it meanwhile. Releasing
		// that savepoint now would release this one too.
		u.own.level, a.toRelease = next.level, nil
		return nil
	})
	return err
}
