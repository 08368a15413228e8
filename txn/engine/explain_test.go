package engine_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// watched is a rig whose every statement waits for a lock.
type watched struct {
	*rig
	takes   time.Duration
	lookUps atomic.Int32
}

func (w *watched) LockWaits(ctx context.Context) ([]engine.LockWait, error) {
	w.lookUps.Add(1)
	select {
	case <-time.After(w.takes):
		return []engine.LockWait{
			{Waiter: engine.Session{ID: 7, Key: "ours"}, Blocker: txn.Blocker{Session: 9, Unit: "ahead in the queue"}},
			{Waiter: engine.Session{ID: 9}, Blocker: txn.Blocker{Session: 8, Unit: "export", Age: time.Minute}},
		}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func newWatched(t *testing.T, size int, takes time.Duration) *watched {
	w := &watched{rig: newRig(t, size, txn.Config{}), takes: takes}
	var err error
	w.Engine, err = engine.New(w, txn.Config{Explain: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, w.Shutdown(context.Background())) })
	return w
}

// block runs a statement that ends at its deadline.
func (r *rig) block(ctx context.Context) error {
	_, err := r.Do(ctx, "-- name: Reserve :exec\nUPDATE stock SET secret", func(st *engine.Statement) error {
		time.Sleep(time.Until(st.Deadline()))
		return errBoom
	})
	return err
}

func TestTimeoutSaysWhereTheTimeWent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t, 1, ms)
		w.slots <- struct{}{}
		time.AfterFunc(100*ms, func() { <-w.slots })
		err := w.RunInTx(t.Context(), spec, func(ctx context.Context) error {
			time.Sleep(200 * ms)
			return w.RunInTx(ctx, txn.Spec{Name: "reserve"}, w.block)
		})
		assert.EqualError(t, err, `txn: unit "order", in statement Reserve of "reserve" after 1s of 1s (pool 100ms, database 700ms, Go 200ms; `+
			`session 7; waiting for a lock held by session 8, unit "export", open for 1m0s): out of time (boom)`)
		e, _ := errors.AsType[*txn.Error](err)
		assert.Contains(t, e.SQL, "UPDATE stock")
	})
}

func TestAStormOfTimeoutsSharesItsLookUps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const units = 500
		w := newWatched(t, units, 5*ms)
		var storm sync.WaitGroup
		for range units {
			time.Sleep(ms / 5)
			storm.Go(func() { assert.ErrorContains(t, w.RunInTx(t.Context(), spec, w.block), "held by session 8") })
		}
		storm.Wait()
		assert.LessOrEqual(t, w.lookUps.Load(), int32(2))
	})
}

func TestALookUpNeverDelaysAUnitAndNeedsOneThatIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := newWatched(t, 1, time.Hour), time.Now()
		require.NoError(t, w.RunInTx(t.Context(), spec, func(ctx context.Context) error { defer time.Sleep(900 * ms); return w.statement(ctx, nil) }))
		assert.Zero(t, w.lookUps.Load())
		assert.NotContains(t, w.RunInTx(t.Context(), spec, w.block).Error(), "held by")
		assert.Equal(t, 1900*ms, time.Since(start))
	})
}

func TestAdjustSeesEachOutermostSpecBeforeItIsChecked(t *testing.T) {
	var seen []string
	r := newRig(t, 1, txn.Config{Adjust: func(_ context.Context, s txn.Spec) txn.Spec {
		seen, s.Timeout = append(seen, s.Name), time.Hour
		return s
	}})
	require.NoError(t, r.RunInTx(t.Context(), txn.Spec{Name: "outer"}, func(ctx context.Context) error { return r.RunInTx(ctx, step, nothing) }))
	assert.Equal(t, time.Hour, r.last().Budget)
	assert.Equal(t, []string{"outer"}, seen)
}

func TestPoolIsWatchedUntilShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stats func() txn.PoolStats
		stops := 0
		r := newRig(t, 1, txn.Config{WatchPool: func(f func() txn.PoolStats) func() { stats = f; return func() { stops++ } }})
		var units sync.WaitGroup
		for range 3 {
			units.Go(func() { _ = r.RunInTx(t.Context(), spec, func(context.Context) error { time.Sleep(ms); return nil }) })
		}
		synctest.Wait()
		assert.Equal(t, txn.PoolStats{Max: 1, InUse: 1, Waiting: 2}, stats())
		units.Wait()
		assert.Equal(t, []time.Duration{2 * ms}, r.last().PoolWaits)
		require.NoError(t, errors.Join(r.Shutdown(t.Context()), r.Shutdown(t.Context())))
		assert.Equal(t, 1, stops)
	})
}
