package engine_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

// work runs a unit that keeps its connection for d.
func (r *rig) work(spec txn.Spec, d time.Duration) error {
	return r.RunInTx(context.Background(), spec, func(context.Context) error { time.Sleep(d); return nil })
}

// teach commits a unit of that name for each duration.
func (r *rig) teach(t *testing.T, name string, took ...time.Duration) {
	for _, d := range took {
		require.NoError(t, r.work(txn.Spec{Name: name, Timeout: time.Minute}, d))
	}
}

// queue runs an empty unit while the pool's one connection is taken for wait.
func (r *rig) queue(spec txn.Spec, wait time.Duration) txn.Report {
	var holder sync.WaitGroup
	defer holder.Wait()
	r.slots <- struct{}{}
	holder.Go(func() { time.Sleep(wait); <-r.slots })
	_ = r.work(spec, 0)
	return r.last()
}

func times(n int, d time.Duration) []time.Duration { return slices.Repeat([]time.Duration{d}, n) }

func TestQueuedUnitLeavesWhenItCouldNoLongerFinish(t *testing.T) {
	for name, c := range map[string]struct {
		history     []time.Duration
		idle, least time.Duration
		need        time.Duration
	}{
		"nothing known":            {},
		"MinTimeout":               {least: 300 * ms, need: 300 * ms},
		"learned":                  {history: times(20, 200*ms), need: 200 * ms},
		"MinTimeout above learned": {history: times(20, 200*ms), least: 300 * ms, need: 300 * ms},
		"learned above MinTimeout": {history: times(20, 200*ms), least: 100 * ms, need: 200 * ms},
		"too few to tell":          {history: times(7, 200*ms)},
		"one slow unit":            {history: append(times(7, 10*ms), 4*time.Second), need: 10 * ms},
		"slow first unit":          {history: append(times(1, 4*time.Second), times(7, 10*ms)...), need: 10 * ms},
		"has become faster":        {history: append(times(40, 800*ms), times(32, 10*ms)...), need: 10 * ms},
		"has become slower":        {history: append(times(40, 10*ms), times(5, 800*ms)...), need: 800 * ms},
		"out of date":              {history: times(20, 200*ms), idle: 6 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			r, spec := newRig(t, 1, txn.Config{}), txn.Spec{Name: "order", Timeout: time.Second, MinTimeout: c.least}
			r.teach(t, "order", c.history...)
			r.teach(t, "another", times(8, 50*ms)...)
			time.Sleep(c.idle)

			got, want := r.queue(spec, 2*time.Second), txn.Shed
			if c.need == 0 {
				want = txn.TimedOut
			}
			assert.Equal(t, want, got.Outcome)
			assert.ErrorIs(t, got.Err, txn.ErrTimeout)
			assert.ErrorContains(t, got.Err, "in pool wait")
			assert.Equal(t, time.Second-c.need, got.PoolWait)
			assert.Zero(t, got.Attempts)

			assert.Equal(t, txn.Committed, r.queue(spec, time.Second-c.need-1).Outcome, "with just enough left")
		})
	}
}

func TestNothingIsShedWhileAConnectionIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		r.teach(t, "order", times(32, 2*time.Second)...)
		assert.Equal(t, txn.Shed, r.queue(spec, ms).Outcome)
		assert.NoError(t, r.work(spec, ms), "the moment that the queue has gone")
		assert.NoError(t, r.work(txn.Spec{Timeout: time.Second, MinTimeout: time.Second}, ms))
	})
}

func TestFailedAndUnnamedUnitsTeachNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		for range 20 {
			assert.ErrorIs(t, r.work(spec, time.Second), txn.ErrTimeout)
		}
		assert.Equal(t, txn.Committed, r.queue(spec, 999*ms).Outcome)
		r.teach(t, "", times(20, 500*ms)...)
		assert.Equal(t, txn.Committed, r.queue(txn.Spec{Timeout: time.Second}, 999*ms).Outcome)
	})
}

func TestOverloadKeepsGoodputAndRecoversAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took = 10 * ms
		r := newRig(t, 2, txn.Config{})
		offer := func(n int, gap time.Duration) map[txn.Outcome]int {
			r.reports = nil
			var callers sync.WaitGroup
			for range n {
				callers.Go(func() { _ = r.work(txn.Spec{Name: "order", Timeout: 101 * ms}, took) })
				time.Sleep(gap)
			}
			callers.Wait()
			counts := map[txn.Outcome]int{}
			for _, report := range r.reports {
				counts[report.Outcome]++
			}
			return counts
		}
		overload := offer(800, took/4) // twice the capacity
		assert.GreaterOrEqual(t, overload[txn.Committed], 400)
		assert.Equal(t, 800, overload[txn.Committed]+overload[txn.Shed], "none times out while it holds locks")
		assert.Equal(t, map[txn.Outcome]int{txn.Committed: 50}, offer(50, took*2/3))
	})
}
