package txntest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

var payment = txn.Spec{Name: "pay", Timeout: time.Second, Attempts: 2}

// pay runs a Once that takes 100 ms and comes to n and err.
func pay(ctx context.Context, r txn.Runner, key string, n int, err error) (int, error) {
	return txn.Once(ctx, r, payment, key, func(context.Context) (int, error) {
		time.Sleep(100 * time.Millisecond)
		return n, err
	})
}

func TestRunnerChecksStatementsAndRetriesConflicts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, runs := txntest.NewRunner(txn.Config{}), 0
		assert.ErrorIs(t, r.Statement(t.Context(), nil), txn.ErrNoUnit)
		assert.ErrorIs(t, r.RunInTx(t.Context(), payment, func(ctx context.Context) error {
			runs++
			_ = r.Statement(ctx, txntest.ErrConflict)
			return nil
		}), txntest.ErrConflict)
		assert.Equal(t, 2, runs)
		assert.ErrorIs(t, r.RunInTx(t.Context(), payment, func(ctx context.Context) error {
			time.Sleep(time.Second)
			assert.ErrorIs(t, r.Statement(ctx, nil), txn.ErrTimeout)
			return nil
		}), txn.ErrTimeout)
	})
}

func TestRunnerLosesOneCommitReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, nothing := txntest.NewRunner(txn.Config{}), func(context.Context) error { return nil }
		r.LoseNextCommitReply()
		assert.ErrorIs(t, r.RunInTx(t.Context(), payment, nothing), txn.ErrCommitUnknown)
		assert.NoError(t, r.RunInTx(t.Context(), payment, nothing))

		r.LoseNextCommitReply()
		n, err := pay(t.Context(), r, "k", 1, nil)
		require.NoError(t, err, "Once settles it")
		assert.Equal(t, 1, n)
	})
}

func TestRunnerMakesARepeatWaitForTheFirst(t *testing.T) {
	for want, first := range map[int]error{1: nil, 2: errors.New("declined")} {
		synctest.Test(t, func(t *testing.T) {
			r := txntest.NewRunner(txn.Config{})
			var rival sync.WaitGroup
			defer rival.Wait()
			rival.Go(func() { _, _ = pay(t.Context(), r, "k", 1, first) })
			synctest.Wait()

			_, err := txn.KeyStatus(t.Context(), r, txn.Spec{Name: "pay", Timeout: time.Millisecond}, "k")
			assert.ErrorIs(t, err, txn.ErrTimeout)
			n, err := pay(t.Context(), r, "k", 2, nil)
			require.NoError(t, err)
			assert.Equal(t, want, n)
		})
	}
}

func TestRunnerForgetsKeysThatAreRolledBackOrPruned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := txntest.NewRunner(txn.Config{})
		_, err := pay(t.Context(), r, "old", 1, nil)
		require.NoError(t, err)
		time.Sleep(2 * time.Hour)
		require.NoError(t, r.RunInTx(t.Context(), payment, func(ctx context.Context) error {
			_, err := pay(ctx, r, "kept", 1, nil)
			assert.Error(t, r.RunInTx(ctx, txn.Spec{Nest: txn.Savepoint}, func(ctx context.Context) error {
				_, err := pay(ctx, r, "undone", 1, nil)
				assert.NoError(t, err)
				return errors.New("undo")
			}))
			return err
		}))
		pruned, err := txn.PruneKeys(t.Context(), r, payment, time.Hour)
		require.NoError(t, err)
		assert.EqualValues(t, 1, pruned)
		for key, want := range map[string]txn.Status{"old": txn.KeyAbsent, "kept": txn.KeyCommitted, "undone": txn.KeyAbsent} {
			got, err := txn.KeyStatus(t.Context(), r, payment, key)
			require.NoError(t, err)
			assert.Equal(t, want, got, key)
		}
	})
}
