package engine_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

func TestAttemptsBoundsTheRuns(t *testing.T) {
	for attempts, want := range map[int]int{0: 1, 1: 1, 2: 2, 7: 7} {
		synctest.Test(t, func(t *testing.T) {
			r, runs := newRig(t, 1, txn.Config{}), 0
			r.commit = func() (bool, error) { return true, txntest.ErrConflict }
			err := r.RunInTx(t.Context(), txn.Spec{Timeout: time.Second, Attempts: attempts}, func(context.Context) error { runs++; return nil })
			assert.ErrorIs(t, err, txntest.ErrConflict)
			assert.Equal(t, want, runs)
			assert.Equal(t, want, r.last().Attempts)
			assert.Len(t, r.reports, 1)
		})
	}
}

func TestBackoffIsJitteredAndStaysInsideTheOneDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, end := newRig(t, 1, txn.Config{}), time.Now().Add(10*time.Second)
		var pauses []time.Duration
		failed := time.Now()
		err := r.RunInTx(t.Context(), txn.Spec{Timeout: 10 * time.Second, Attempts: math.MaxInt}, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, end, deadline)
			pauses = append(pauses, time.Since(failed))
			time.Sleep(min(ms, time.Until(end)))
			failed = time.Now()
			return r.statement(ctx, txntest.ErrConflict)
		})
		assert.ErrorIs(t, err, txn.ErrTimeout)
		assert.Equal(t, end, time.Now())
		assert.Less(t, pauses[1], 2*ms)
		assert.Less(t, slices.Max(pauses), 128*ms)
		assert.Greater(t, slices.Max(pauses), 64*ms)
		assert.Greater(t, len(slices.Compact(slices.Sorted(slices.Values(pauses)))), len(pauses)/2)
	})
}

func TestCallerLeavingEndsTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t, 1, txn.Config{}), time.Now()
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		err := r.RunInTx(ctx, txn.Spec{Timeout: time.Second, Attempts: 9}, func(ctx context.Context) error {
			assert.NoError(t, txn.AfterRollback(ctx, func(context.Context) { leave() }))
			return r.statement(ctx, txntest.ErrConflict)
		})
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, "in backoff")
		assert.Equal(t, txn.Canceled, r.last().Outcome)
		assert.Equal(t, 1, r.last().Attempts)
		assert.Zero(t, time.Since(start))
	})
}

func TestOnlyAConflictOnTheUnitsOwnConnectionIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, runs := newRig(t, 2, txn.Config{}), 0
		err := r.RunInTx(t.Context(), txn.Spec{Timeout: time.Second, Attempts: 9}, func(ctx context.Context) error {
			runs++
			return r.RunInTx(txn.Detach(ctx), txn.Spec{}, func(ctx context.Context) error { return r.statement(ctx, txntest.ErrConflict) })
		})
		assert.ErrorIs(t, err, txntest.ErrConflict)
		assert.Equal(t, 1, runs)
	})
}

func TestPanicAfterAConflictIsNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		assert.Panics(t, func() {
			_ = r.RunInTx(t.Context(), txn.Spec{Timeout: time.Second, Attempts: 9}, func(ctx context.Context) error {
				panic(r.statement(ctx, txntest.ErrConflict))
			})
		})
		assert.Equal(t, []string{"acquire", "rollback", "release"}, r.events)
		assert.Equal(t, txn.RolledBack, r.last().Outcome)
	})
}
