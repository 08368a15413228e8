package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestGetReturnsAResultOnlyIfItCommitted(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	get := func(err error) (int, error) {
		return txn.Get(t.Context(), r, txn.Spec{Timeout: time.Hour}, func(context.Context) (int, error) { return 7, err })
	}
	n, err := get(nil)
	assert.NoError(t, err)
	assert.Equal(t, 7, n)

	n, err = get(errBoom)
	assert.ErrorIs(t, err, errBoom)
	assert.Zero(t, n)

	r.commit = func() (bool, error) { return false, errBoom }
	n, err = get(nil)
	assert.ErrorIs(t, err, txn.ErrCommitUnknown)
	assert.Zero(t, n)
}

func TestWrapGivesEachCallItsOwnUnitAndBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		double := txn.Wrap(r, spec, func(ctx context.Context, n int) (int, error) {
			time.Sleep(900 * ms)
			return 2 * n, r.statement(ctx, nil)
		})
		for n := range 3 {
			got, err := double(t.Context(), n)
			require.NoError(t, err)
			assert.Equal(t, 2*n, got)
		}
		assert.Len(t, r.reports, 3)
	})
}

func TestNilArgumentsAreErrors(t *testing.T) {
	r, ctx := newRig(t, 1, txn.Config{}), t.Context()
	var noContext context.Context
	one := func(context.Context) (int, error) { return 1, nil }
	second := func(_ any, err error) error { return err }

	assert.ErrorContains(t, r.RunInTx(ctx, spec, nil), "the callback is nil")
	assert.ErrorContains(t, second(txn.Get[int](ctx, r, spec, nil)), "the callback is nil")
	assert.ErrorContains(t, second(txn.Wrap[int, int](r, spec, nil)(ctx, 1)), "the callback is nil")
	assert.ErrorContains(t, second(txn.Once[int](ctx, r, spec, "k", nil)), "the callback is nil")
	assert.ErrorContains(t, txn.AfterCommit(ctx, nil), "the callback is nil")
	assert.ErrorContains(t, second(txn.Get(ctx, nil, spec, one)), "the Runner is nil")
	assert.ErrorContains(t, second(txn.Once(ctx, nil, spec, "k", one)), "the Runner is nil")
	assert.ErrorContains(t, second(txn.KeyStatus(ctx, nil, spec, "k")), "the Runner is nil")
	assert.ErrorContains(t, second(txn.PruneKeys(ctx, nil, spec, time.Hour)), "the Runner is nil")
	assert.ErrorContains(t, r.RunInTx(noContext, spec, nothing), "the context is nil")
	assert.Empty(t, r.events)
}

type tenant struct{}

func TestDetachHidesTheUnitAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2, txn.Config{})
		var detached context.Context
		err := r.RunInTx(context.WithValue(t.Context(), tenant{}, "acme"), spec, func(ctx context.Context) error {
			detached = txn.Detach(ctx)
			deadline, _ := detached.Deadline()
			assert.Equal(t, time.Second, time.Until(deadline))
			assert.Equal(t, "acme", detached.Value(tenant{}))
			assert.ErrorIs(t, r.statement(detached, nil), txn.ErrNoUnit)
			assert.NoError(t, r.RunInTx(detached, txn.Spec{Nest: txn.Outermost}, nothing))
			return errBoom
		})
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, []string{"acquire", "acquire", "commit", "release", "rollback", "release"}, r.events)
		assert.ErrorIs(t, r.RunInTx(detached, spec, nothing), context.Canceled)
		assert.NoError(t, r.RunInTx(context.WithoutCancel(detached), spec, nothing))
	})
}
