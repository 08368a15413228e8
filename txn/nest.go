package txn

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

// MaxDepth is how many units may be nested inside an outermost one.
const MaxDepth = 1000

// nest starts a unit inside outer.
func (e *Engine) nest(ctx context.Context, outer *Unit, spec Spec) (*Unit, error) {
	t, now := outer.tx, time.Now()
	if err := spec.check(); err != nil {
		return nil, spec.refuse(err)
	}
	u := &Unit{caller: ctx, tx: t, parent: outer, frame: outer.frame, depth: outer.depth + 1, name: spec.Name, start: now, deadline: outer.deadline}
	if spec.Timeout > 0 && spec.Timeout < outer.deadline.Sub(now) {
		u.deadline = now.Add(spec.Timeout)
	}
	u.deadline = earlier(ctx, u.deadline)

	t.mu.Lock()
	err := outer.usable(now)
	if refusal := e.refuseNesting(outer, spec); refusal != nil && !outer.done {
		err = spec.refuse(fmt.Errorf("%w: %w", ErrNesting, refusal))
	}
	if err == nil {
		outer.nested++
	}
	t.mu.Unlock()
	if err != nil {
		return nil, err
	}

	u.ctx, u.cancel = context.WithDeadlineCause(ctx, u.deadline, ErrTimeout)
	if spec.Nest == Savepoint {
		err = u.openSavepoint()
	}
	u.watch()
	if err == nil {
		t.mu.Lock()
		err = u.usable(time.Now())
		t.mu.Unlock()
	}
	if err != nil {
		return nil, u.end(err, false)
	}
	return u, nil
}

// refuseNesting returns why spec cannot run inside outer, if so.
func (e *Engine) refuseNesting(outer *Unit, spec Spec) error {
	switch level := outer.tx.call.spec.Isolation; {
	case !outer.in(e):
		return fmt.Errorf("unit %q is on another database, and the two cannot commit together; use txn.Detach to commit apart", outer.name)
	case spec.Nest == Outermost:
		return fmt.Errorf("it must be outermost, but is inside unit %q", outer.name)
	case spec.Isolation > level:
		return fmt.Errorf("it needs isolation level %v, but unit %q asked for %v", spec.Isolation, outer.tx.root.name, level)
	case outer.depth >= MaxDepth:
		return fmt.Errorf("units are already nested %d deep, which is the limit", MaxDepth)
	}
	return nil
}

// savepoint is the SQL name of frame u. It is unique among those open.
func (u *Unit) savepoint() string { return "txbound_" + strconv.Itoa(u.depth) }

// openSavepoint makes u a frame. Setting the savepoint is a statement of the
// outer unit, since it carries that unit's queued writes.
func (u *Unit) openSavepoint() error {
	t := u.tx
	_, err := u.parent.do(u.parent.context(), func(st *Statement) error {
		if err := t.conn.Savepoint(st.Context(), st.deadline, u.savepoint()); err != nil {
			return err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		// The outer frame may have failed meanwhile, and be waiting to roll back.
		u.outcome, u.cause, u.unwinding = u.frame.outcome, u.frame.cause, u.frame.unwinding
		u.frame, t.top = u, u
		return nil
	})
	return err
}

// leave hands the transaction back to the outer unit, once u has come to err.
func (u *Unit) leave(err error) error {
	t := u.tx
	if u.frame == u {
		if err == nil {
			err = u.releaseSavepoint()
		}
		if err != nil {
			u.unwind()
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	u.parent.nested--
	if u.frame == u && t.top.within(u) {
		t.top = u.parent.frame
	}
	if t.partial != nil {
		return sealed(t.partial, err)
	}
	return err
}

// within reports whether frame u is f or lies inside it.
func (u *Unit) within(f *Unit) bool {
	for u.depth > f.depth {
		u = u.parent.frame
	}
	return u == f
}

// releaseSavepoint keeps the work of frame u, unless an outer unit has failed
// meanwhile and may be using the connection to roll back.
func (u *Unit) releaseSavepoint() error {
	t := u.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	if u.cause != nil {
		return u.cause
	}
	t.conn.ReleaseSavepoint(u.savepoint())
	return nil
}
