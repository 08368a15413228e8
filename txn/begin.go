package txn

import (
	"context"
	"errors"
)

// Begin starts a unit with no callback, for an ORM's own transaction helper.
// Inside another unit it is a savepoint that [Unit.Rollback] undoes alone. A
// failed statement still fails the outer unit, because ORMs wrap single writes
// in transactions unasked. Outside a unit it needs [Engine.Autocommit].
//
// Only spec's Isolation and ReadOnly are used. Exactly one call of Commit or
// Rollback must follow.
func (e *Engine) Begin(ctx context.Context, spec Spec) (*Unit, error) {
	var u *Unit
	var err error
	switch outer := unitOf(ctx); {
	case outer != nil && (outer.in(e) || e.auto != nil):
		u, err = e.nest(ctx, outer, Spec{Name: outer.name, Isolation: spec.Isolation, Nest: Savepoint})
	case e.auto == nil:
		err = ErrNoUnit
	default:
		own := *e.auto
		own.Isolation, own.ReadOnly = spec.Isolation, spec.ReadOnly
		var c *call
		if c, err = e.admit(ctx, own); err == nil {
			u, err = c.begin()
		}
	}
	if err != nil {
		return nil, err
	}
	u.begun = true
	return u, nil
}

// Commit ends a unit from [Engine.Begin] as a callback does by returning nil.
func (u *Unit) Commit() error { return u.end(nil, false) }

var errRolledBack = errors.New("rolled back on request")

// Rollback undoes a unit from [Engine.Begin]. It fails only with
// [ErrPartialCommit].
func (u *Unit) Rollback() error {
	if err := u.end(errRolledBack, false); errors.Is(err, ErrPartialCommit) {
		return err
	}
	return nil
}

// Adopt returns ctx with u as its unit, unless it carries one nested in u.
func (u *Unit) Adopt(ctx context.Context) context.Context {
	for inner := unitOf(ctx); inner != nil && inner.depth >= u.depth; inner = inner.parent {
		if inner == u {
			return ctx
		}
	}
	return context.WithValue(ctx, unitKey{}, u)
}
