package engine

import (
	"context"
	"errors"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/internal/link"
)

// Begin starts a unit with no callback, for an ORM's own transaction. Inside
// another unit it is a savepoint that [Unit.Rollback] undoes alone. A failed
// statement still fails the outer unit, because ORMs wrap single writes in
// transactions unasked. Outside a unit it needs [Engine.Autocommit].
//
// Only spec's Isolation and ReadOnly are used. Exactly one call of Commit or
// Rollback must follow.
func (e *Engine) Begin(ctx context.Context, spec txn.Spec) (*Unit, error) {
	var u *Unit
	var err error
	switch outer := unitOf(ctx); {
	case outer != nil && (outer.runsOn(e) || e.autocommit != nil):
		u, err = e.nest(ctx, outer, txn.Spec{Name: outer.name, Isolation: spec.Isolation, Nest: txn.Savepoint})
	case e.autocommit == nil:
		err = txn.ErrNoUnit
	default:
		own := *e.autocommit
		own.Isolation, own.ReadOnly = spec.Isolation, spec.ReadOnly
		var c *call
		if c, err = e.newCall(ctx, own); err == nil {
			if u, err = c.begin(); err != nil {
				c.close()
			}
		}
	}
	if err != nil {
		return nil, err
	}
	u.kind = manualUnit
	return u, nil
}

// Commit ends a unit from [Engine.Begin] as a callback does by returning nil.
func (u *Unit) Commit() error { return u.end(nil) }

var errRolledBack = errors.New("rolled back on request")

// Rollback undoes a unit from [Engine.Begin]. It fails only with
// [txn.ErrPartialCommit].
func (u *Unit) Rollback() error {
	if err := u.end(errRolledBack); errors.Is(err, txn.ErrPartialCommit) {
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
	return context.WithValue(ctx, link.Key{}, u.context())
}
