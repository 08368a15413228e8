package budget_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/budget"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errCause = errors.New("the cause")

// overdue is a context whose deadline passes before its timer runs, as happens
// in a busy process.
type overdue struct {
	context.Context
	deadline time.Time
}

func (c overdue) Deadline() (time.Time, bool) { return c.deadline, true }

func assertRemaining(ctx context.Context, t *testing.T, want time.Duration, wantLimited bool) {
	t.Helper()
	left, limited := budget.Remaining(ctx)
	assert.Equal(t, want, left)
	assert.Equal(t, wantLimited, limited)
}

func TestRemainingCountsDownToZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := overdue{t.Context(), time.Now().Add(time.Second)}
		assertRemaining(ctx, t, time.Second, true)
		time.Sleep(300 * time.Millisecond)
		assertRemaining(ctx, t, 700*time.Millisecond, true)
		time.Sleep(time.Hour)
		assertRemaining(ctx, t, 0, true)
	})
}

func TestRemainingIsUnlimitedUntilCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	assertRemaining(ctx, t, 0, false)
	cancel()
	assertRemaining(ctx, t, 0, true)
}

func TestCheckFailsFromTheDeadlineOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, budget.Check(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		time.Sleep(time.Second - 1)
		require.NoError(t, budget.Check(ctx))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, context.DeadlineExceeded, budget.Check(ctx))
	})
}

func TestCheckMatchesKindAndCause(t *testing.T) {
	canceled, cancel := context.WithCancelCause(t.Context())
	cancel(errCause)
	err := budget.Check(canceled)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, errCause)
	require.NotErrorIs(t, err, context.DeadlineExceeded)

	expired, stop := context.WithTimeoutCause(t.Context(), 0, errCause)
	defer stop()
	err = budget.Check(expired)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, errCause)
	require.NotErrorIs(t, err, context.Canceled)
}

func TestCheckLearnsTheCauseFromALateTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, cancel := context.WithTimeoutCause(t.Context(), time.Millisecond, errCause)
		defer cancel()
		err := budget.Check(overdue{late, time.Now()})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errCause)
	})
}

func TestCheckDoesNotDependOnTheTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		require.ErrorIs(t, budget.Check(overdue{context.Background(), start}), context.DeadlineExceeded)
		assert.Zero(t, time.Since(start), "a context that cannot end is not waited for")
		require.ErrorIs(t, budget.Check(overdue{t.Context(), start}), context.DeadlineExceeded)
		assert.Equal(t, 5*time.Millisecond, time.Since(start))
	})
}

func TestCheckDoesNotAllocate(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = budget.Check(ctx) }))
}

func TestReserveEndsBeforeItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		child, stop := budget.Reserve(parent, 200*time.Millisecond)
		defer stop()
		<-child.Done()
		assertRemaining(parent, t, 200*time.Millisecond, true)
		require.ErrorIs(t, budget.Check(child), context.DeadlineExceeded)
		assert.ErrorContains(t, budget.Check(child), "reserved")
	})
}

func TestReserveAtTheExtremes(t *testing.T) {
	for reserve, want := range map[time.Duration]time.Duration{
		math.MinInt64: time.Second, -1: time.Second, 0: time.Second,
		time.Second - 1: 1, time.Second: 0, math.MaxInt64: 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			parent, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			child, stop := budget.Reserve(parent, reserve)
			assertRemaining(child, t, want, true)
			assert.Equal(t, want == 0, child.Err() != nil, "reserving %v", reserve)
			stop()
			require.Error(t, child.Err())
			require.NoError(t, parent.Err())
		})
	}
}

func TestReserveWithNoDeadlineFollowsItsParent(t *testing.T) {
	parent, cancel := context.WithCancelCause(t.Context())
	child, stop := budget.Reserve(parent, time.Second)
	defer stop()
	assertRemaining(child, t, 0, false)
	cancel(errCause)
	assert.ErrorIs(t, budget.Check(child), errCause)
}

func BenchmarkCheck(b *testing.B) {
	ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
	defer cancel()
	b.Run("ctx.Err", func(b *testing.B) {
		for b.Loop() {
			_ = ctx.Err()
		}
	})
	b.Run("Check", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_ = budget.Check(ctx)
		}
	})
}
