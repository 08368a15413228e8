package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// The hooks of a retried attempt are checked with each conflict; see conflicted.
func hookCases() []testCase {
	return []testCase{
		{name: "HookSeesTheOutcomeAndMayUseThePool", run: hookSeesTheOutcome},
		{name: "HooksOfAFailedSavepointAreRollbackHooks", run: hooksOfAFailedSavepoint},
		{name: "UnknownCommitRunsNoHook", run: unknownCommitRunsNoHook, only: readableWire},
	}
}

// A hookLog lists the hooks that have run: n for a commit, -n for a rollback.
type hookLog []int

// add registers a hook of each kind.
func (l *hookLog) add(ctx context.Context, t *testing.T, n int) {
	assert.NoError(t, txn.AfterCommit(ctx, func(context.Context) { *l = append(*l, n) }))
	assert.NoError(t, txn.AfterRollback(ctx, func(context.Context) { *l = append(*l, -n) }))
}

func hookSeesTheOutcome(t *testing.T, f *fixture) {
	db := f.open(setup{})
	for id, c := range []struct {
		register func(context.Context, func(context.Context)) error
		result   error
	}{{txn.AfterCommit, nil}, {txn.AfterRollback, errDeclined}} {
		assert.Equal(t, c.result, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			require.NoError(t, c.register(ctx, func(context.Context) { panic("bad hook") }))
			require.NoError(t, c.register(ctx, func(ctx context.Context) {
				assert.Equal(t, 1, f.counter(1))
				assert.False(t, f.server.LockHeld(t, lockCounter(1)))
				assert.ErrorIs(t, db.insert(ctx, 9), txn.ErrNoUnit)
				assert.NoError(t, db.RunInTx(ctx, txn.Spec{Nest: txn.Outermost}, db.inserting(id)), "on a pool of one")
			}))
			require.NoError(t, db.bump(ctx, 1))
			return c.result
		}))
	}
	assert.Equal(t, []int{0, 1}, f.items())
	assert.Contains(t, db.logged(), "bad hook")
}

func hooksOfAFailedSavepoint(t *testing.T, f *fixture) {
	db := f.open(setup{})
	var hooks hookLog
	write := func(id int) func(context.Context) error {
		return func(ctx context.Context) error { hooks.add(ctx, t, id); return db.insert(ctx, id) }
	}
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, write(1)(ctx))
		assert.ErrorIs(t, db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
			require.NoError(t, db.RunInTx(ctx, ampleStep, write(2)))
			return errDeclined
		}), errDeclined)
		require.NoError(t, db.RunInTx(ctx, ampleStep, write(3)))
		assert.Empty(t, hooks)
		return nil
	}))
	assert.Equal(t, hookLog{1, -2, 3}, hooks)
	assert.Equal(t, []int{1, 3}, f.items())
}

func unknownCommitRunsNoHook(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	var hooks hookLog
	for id, fault := range []testsupport.Action{testsupport.CutRequest, testsupport.CutReply} {
		db.proxy.On(testsupport.IsCommit, fault)
		assert.ErrorIs(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			hooks.add(ctx, t, 1)
			return db.insert(ctx, id)
		}), txn.ErrCommitUnknown)
	}
	assert.Empty(t, hooks)
	assert.Equal(t, []int{1}, f.items())
}
