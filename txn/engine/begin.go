package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/internal/link"
)

// Begin starts a unit with no callback. Inside another unit it is a savepoint.
// Outside one it needs [Engine.Autocommit].
//
// Only spec's Isolation and ReadOnly are used. Exactly one call of Commit,
// Abort or Rollback must follow.
func (e *Engine) Begin(ctx context.Context, spec txn.Spec) (*Unit, error) {
	return e.begin(ctx, spec, manualUnit)
}

// BeginForORM is [Engine.Begin], except that a statement which fails in the
// savepoint also fails the outer unit. ORMs wrap single writes in transactions
// unasked, and an error of such a write must not be easier to ignore than any other.
func (e *Engine) BeginForORM(ctx context.Context, spec txn.Spec) (*Unit, error) {
	return e.begin(ctx, spec, ormUnit)
}

func (e *Engine) begin(ctx context.Context, spec txn.Spec, kind kind) (*Unit, error) {
	if ctx == nil {
		return nil, fmt.Errorf("txn: %w", errNilContext)
	}
	if outer := unitOf(ctx); outer != nil && (outer.runsOn(e) || e.autocommit != nil) {
		return e.nest(ctx, outer, txn.Spec{Name: outer.name, Isolation: spec.Isolation, Nest: txn.Savepoint}, kind)
	}
	if e.autocommit == nil {
		return nil, txn.ErrNoUnit
	}
	own := *e.autocommit
	if own.Attempts > 1 || own.Nest != txn.Join {
		return nil, refuse(own, errors.New("an autocommit handle takes neither Spec.Attempts nor Spec.Nest; use RunInTx"))
	}
	own.Isolation, own.ReadOnly = cmp.Or(spec.Isolation, own.Isolation), own.ReadOnly || spec.ReadOnly
	c, err := e.newCall(ctx, own)
	if err != nil {
		return nil, err
	}
	var u *Unit
	defer func() {
		if u == nil {
			c.close()
		}
	}()
	u, err = c.begin(kind)
	return u, err
}

// Commit ends a unit from [Engine.Begin] as a callback does by returning nil.
func (u *Unit) Commit() error { return u.Abort(nil) }

// Abort ends a unit from [Engine.Begin] as a callback does by returning err.
func (u *Unit) Abort(err error) error { return u.run(func(context.Context) error { return err }) }

var errRolledBack = errors.New("rolled back on request")

// Rollback undoes a unit from [Engine.Begin]. It fails only with
// [txn.ErrPartialCommit].
func (u *Unit) Rollback() error {
	if err := u.Abort(errRolledBack); errors.Is(err, txn.ErrPartialCommit) {
		return err
	}
	return nil
}

// Adopt returns ctx with u as its unit, unless it carries one nested in u. Values
// that ctx lacks come from the context that u began with, since a statement of a
// sql.Tx may have no context at all.
func (u *Unit) Adopt(ctx context.Context) context.Context {
	for inner := unitOf(ctx); inner != nil && inner.depth >= u.depth; inner = inner.parent {
		if inner == u {
			return ctx
		}
	}
	return &adoptedContext{ctx, u}
}

type adoptedContext struct {
	context.Context
	unit *Unit
}

func (c *adoptedContext) Value(key any) any {
	if key != (link.Key{}) {
		if value := c.Context.Value(key); value != nil {
			return value
		}
	}
	return c.unit.context().Value(key)
}
