package conformance

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/txn"
)

func recoveryCases() []testCase {
	return []testCase{
		{name: "OwnRollbackToRecoversFromAnError", run: ownRollbackTo},
		{name: "BeforeCommitWritesInTheUnit", run: beforeCommitWrites},
		{name: "OnceKeepsScopesApartAndComparesRequests", run: onceScopesAndRequests},
		{name: "OnceRepeatsHoldOneConnectionOrDoNotWait", run: onceRepeatsWait, only: plainRoute},
	}
}

func ownRollbackTo(t *testing.T, f *fixture) {
	db := f.open(setup{})
	run := func(id int, failing func(context.Context) error, undo string) error {
		return db.write(t.Context(), ample, id, func(ctx context.Context) error {
			require.NoError(t, errors.Join(db.exec(ctx, "SAVEPOINT mine"), db.insert(ctx, id+1)))
			require.Error(t, failing(ctx))
			require.Error(t, db.insert(ctx, id+2))
			time.Sleep(10 * time.Millisecond) // so that the limit is due for renewal
			return errors.Join(db.exec(ctx, undo), db.insert(ctx, id+3))
		})
	}
	duplicate := func(ctx context.Context) error { return db.exec(ctx, "INSERT INTO counters VALUES (1, 0)") }
	assert.NoError(t, run(10, duplicate, "/* undo */ rollback  to savepoint mine;"))
	assert.Error(t, run(20, duplicate, "ROLLBACK TO SAVEPOINT missing"))
	assert.Error(t, run(30, func(ctx context.Context) error { return db.RunInTx(ctx, txn.Spec{}, duplicate) }, "ROLLBACK TO SAVEPOINT mine"),
		"a joined unit has failed")
	assert.Equal(t, []int{10, 13}, f.items())
}

func beforeCommitWrites(t *testing.T, f *fixture) {
	db := f.open(setup{})
	run := func(id int, last error) error {
		return db.write(t.Context(), ample, id, func(ctx context.Context) error {
			require.Error(t, db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
				return errors.Join(txn.BeforeCommit(ctx, f.unreached), errSoldOut)
			}))
			return db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
				return txn.BeforeCommit(ctx, func(ctx context.Context) error {
					assert.True(t, txn.InUnit(ctx))
					return errors.Join(db.insert(ctx, id+1), txn.BeforeCommit(ctx, func(ctx context.Context) error {
						return errors.Join(db.insert(ctx, id+2), last)
					}))
				})
			})
		})
	}
	assert.NoError(t, run(10, nil))
	assert.ErrorIs(t, run(20, errSoldOut), errSoldOut)
	assert.Equal(t, []int{10, 11, 12}, f.items())
}

func onceScopesAndRequests(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	spec := txn.Spec{Name: strings.Repeat("n", txn.MaxNameSize), Timeout: long}
	pay := func(offered string, options ...txn.OnceOption) string {
		replayed := true
		got, err := txn.Once(t.Context(), db, spec, "k", func(context.Context) (string, error) { return offered, nil }, append(options, txn.Replayed(&replayed))...)
		if err != nil {
			assert.ErrorIs(t, err, txn.ErrKeyReused)
			return "reused"
		}
		assert.Equal(t, got != offered, replayed)
		return got
	}
	ten, twenty := txn.Request([]byte("secret 10")), txn.Request([]byte("secret 20"))
	assert.Equal(t, "a\nb", pay("a\nb", txn.Scope("a"), ten))
	assert.Equal(t, "b", pay("b", txn.Scope("b"), twenty))
	assert.Equal(t, "none", pay("none"))
	assert.Equal(t, "a\nb", pay("again", txn.Scope("a"), ten))
	assert.Equal(t, "reused", pay("again", txn.Scope("a"), twenty))
	assert.Equal(t, "a\nb", pay("again", txn.Scope("a")))
	assert.Equal(t, "none", pay("again", ten), "it was stored with no request")
	assert.NotContains(t, strings.Join(column[string](f, "SELECT result FROM txbound_keys"), ""), "secret")

	for scope, want := range map[string]txn.Status{"a": txn.KeyCommitted, "c": txn.KeyAbsent, "": txn.KeyUnknown} {
		got, _ := txn.KeyStatus(t.Context(), db, spec, "k", txn.Scope(scope))
		assert.Equal(t, want, got, scope)
	}
}

func onceRepeatsWait(t *testing.T, f *fixture) {
	db, elsewhere := f.openKeyed(setup{pool: 4}), f.open(setup{})
	var repeats errgroup.Group
	_, err := txn.Once(t.Context(), db, payment, "k", func(context.Context) (string, error) {
		for range 3 {
			repeats.Go(func() error { _, err := db.payOnce(t.Context(), payment, "k", "repeat"); return err })
		}
		require.NoError(t, f.awaitKeyWaiters(1))
		time.Sleep(100 * time.Millisecond) // time for the others to follow, if they would
		assert.Equal(t, 1, f.server.Running(t, "txbound_keys"))
		for _, r := range []txn.Runner{db, elsewhere} {
			_, err := txn.Once(t.Context(), r, txn.Spec{Name: payment.Name, Timeout: slack}, "k", func(context.Context) (string, error) { return "", errSoldOut }, txn.NoWait())
			assert.ErrorIs(t, err, txn.ErrKeyBusy)
		}
		return "first", nil
	}, txn.NoWait())
	require.NoError(t, errors.Join(err, repeats.Wait()))
	assert.Zero(t, f.counter(1))

	for range 8 { // repeats of a call that has ended are never busy, even together
		repeats.Go(func() error {
			_, err := txn.Once(t.Context(), db, payment, "k", func(context.Context) (string, error) { return "", errSoldOut }, txn.NoWait())
			return err
		})
	}
	assert.NoError(t, repeats.Wait())
}
