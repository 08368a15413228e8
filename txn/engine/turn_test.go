package engine_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
	"github.com/txbound/txbound/txn/txntest"
)

// query runs a statement that leaves results open.
func (r *rig) query(ctx context.Context, t *testing.T, results interface{ Close() error }) *engine.Statement {
	t.Helper()
	st, err := r.Do(ctx, "", func(st *engine.Statement) error {
		st.Keep(results)
		return nil
	})
	require.NoError(t, err)
	return st
}

// bufferer is results whose Buffer calls the function.
type bufferer func() error

func (bufferer) Close() error       { return nil }
func (b bufferer) Buffer(int) error { return b() }

func TestRollbackToDoesNotReviveASavepointInAFailedUnit(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	var inner context.Context
	var recovery error
	var tx *engine.Unit
	err := r.RunInTx(t.Context(), spec, func(ctx context.Context) (err error) {
		tx, err = r.Begin(context.WithoutCancel(ctx), txn.Spec{})
		require.NoError(t, err)
		inner = tx.Adopt(t.Context())
		require.ErrorIs(t, r.statement(inner, errBoom), errBoom)
		require.ErrorIs(t, r.statement(ctx, nil), txn.ErrBusy)
		_, recovery = r.Do(inner, "ROLLBACK TO", func(*engine.Statement) error { return nil })
		return nil
	})
	require.ErrorIs(t, err, txn.ErrBusy)
	require.ErrorIs(t, r.statement(inner, nil), errBoom, "the connection is back in the pool")
	require.ErrorIs(t, recovery, errBoom)
	require.ErrorIs(t, tx.Commit(), errBoom)
}

func TestRollbackToDoesNotUndoTheFailureOfAJoinedUnit(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	require.ErrorIs(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
		require.ErrorIs(t, r.RunInTx(ctx, txn.Spec{}, func(ctx context.Context) error {
			_ = r.statement(ctx, errBoom)
			return nil
		}), errBoom)
		_, _ = r.Do(ctx, "ROLLBACK TO", func(*engine.Statement) error { return nil })
		return nil
	}), errBoom)
	require.NotContains(t, r.events, "commit")
}

// The race detector judges this one.
func TestNestedUnitLeftRunningAcrossARetry(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	var stray sync.WaitGroup
	defer stray.Wait()
	first := true
	require.NoError(t, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute, Attempts: 2}, func(ctx context.Context) error {
		if !first {
			return nil
		}
		first = false
		started := make(chan struct{})
		stray.Go(func() {
			_ = r.RunInTx(ctx, txn.Spec{}, func(ctx context.Context) error {
				close(started)
				time.Sleep(20 * ms)
				return r.statement(ctx, nil)
			})
		})
		<-started
		return r.statement(ctx, txntest.ErrConflict)
	}))
}

func TestContextOfRowsClosedEarly(t *testing.T) {
	slowRow := func() (bool, error) {
		time.Sleep(15 * ms)
		return true, nil
	}
	for name, end := range map[string]func(context.CancelFunc){
		"is cancelled": func(cancel context.CancelFunc) { cancel() },
		"times out":    func(context.CancelFunc) { time.Sleep(200 * ms) },
	} {
		bubble(t, name+" afterwards, which stops nothing", func(t *testing.T) {
			r := newRig(t, 1, txn.Config{})
			require.NoError(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				own, cancel := context.WithTimeout(ctx, 100*ms)
				defer cancel()
				require.NoError(t, r.query(own, t, r).Skip(slowRow))
				end(cancel)
				synctest.Wait()
				return nil
			}))
			require.Equal(t, []string{"acquire", "close", "commit", "release"}, r.events)
		})
	}
	bubble(t, "has the server end them, which is a timeout", func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		r.close = func() error { return errBoom }
		require.ErrorIs(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
			own, cancel := context.WithTimeout(ctx, 100*ms)
			defer cancel()
			require.NoError(t, r.query(own, t, r).Skip(slowRow))
			time.Sleep(200 * ms)
			return nil
		}), txn.ErrTimeout)
	})
}

func TestJoinedUnitReturnsWhileItsRowsMakeWay(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	require.NoError(t, r.RunInTx(t.Context(), spec, func(outer context.Context) error {
		buffering, sibling := make(chan struct{}), make(chan error)
		err := r.RunInTx(outer, txn.Spec{}, func(ctx context.Context) error {
			r.query(ctx, t, bufferer(func() error {
				close(buffering)
				time.Sleep(50 * ms)
				return nil
			}))
			go func() { sibling <- r.statement(outer, nil) }()
			<-buffering
			return nil
		})
		require.NoError(t, <-sibling)
		return err
	}))
}

func TestBeforeCommitAddedTooLateFailsTheUnit(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	err := r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
		// Rows left open are closed once the functions have run.
		r.close = func() error { return txn.BeforeCommit(ctx, nothing) }
		r.query(ctx, t, r)
		return nil
	})
	require.ErrorIs(t, err, txn.ErrBusy)
	require.NotContains(t, r.events, "commit")
}
