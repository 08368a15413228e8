package txn

import (
	"context"

	"github.com/txbound/txbound/txn/internal/link"
)

// A Runner runs units. Use cases depend on it rather than on an adapter.
type Runner interface {
	// RunInTx calls fn, on the calling goroutine, in a transaction that must
	// end within the budget that spec and ctx allow. It commits only if fn
	// returns nil in time and no statement failed. The context given to fn
	// carries the unit and its deadline, and ends when the unit does.
	//
	// If ctx already carries a unit, spec.Nest says how the two combine, and
	// nil means only that nothing has failed so far.
	RunInTx(ctx context.Context, spec Spec, fn func(context.Context) error) error
}

// Get is RunInTx for a callback with a result. With any error, it returns the
// zero T.
func Get[T any](ctx context.Context, r Runner, spec Spec, fn func(context.Context) (T, error)) (T, error) {
	var result, zero T
	switch {
	case r == nil:
		return zero, spec.refuse(errNilRunner)
	case fn == nil:
		return zero, spec.refuse(errNilCallback)
	}
	err := r.RunInTx(ctx, spec, func(ctx context.Context) (err error) {
		result, err = fn(ctx)
		return err
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

// Wrap returns a handler that runs h as a unit on each call.
func Wrap[In, Out any](r Runner, spec Spec, h func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		if h == nil {
			return Get[Out](ctx, r, spec, nil)
		}
		return Get(ctx, r, spec, func(ctx context.Context) (Out, error) { return h(ctx, in) })
	}
}

// Detach hides the unit in ctx and nothing else, so that a RunInTx on the
// result is a transaction of its own, on another connection. The result still
// ends when the unit does; add [context.WithoutCancel] to outlive it.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, link.Key{}, nil)
}

// InUnit reports whether ctx carries a unit, of any database, that has not returned.
func InUnit(ctx context.Context) bool {
	u, err := unitOf(ctx)
	return err == nil && u.InProgress()
}

func unitOf(ctx context.Context) (link.Unit, error) {
	if u, ok := ctx.Value(link.Key{}).(link.Unit); ok {
		return u, nil
	}
	return nil, ErrNoUnit
}

// getInUnit is [Get] for a callback that needs its unit.
func getInUnit[T any](ctx context.Context, r Runner, spec Spec, fn func(context.Context, link.Unit) (T, error)) (T, error) {
	return Get(ctx, r, spec, func(ctx context.Context) (zero T, _ error) {
		u, err := unitOf(ctx)
		if err != nil {
			return zero, err
		}
		return fn(ctx, u)
	})
}
