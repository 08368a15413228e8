package load_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/bench/load"
	"github.com/txbound/txbound/txn"
)

const ms = time.Millisecond

// server serves one call at a time, in 10 ms, and never looks at the deadline.
func server() func(context.Context) error {
	turn := make(chan struct{}, 1)
	return func(context.Context) error {
		turn <- struct{}{}
		time.Sleep(10 * ms)
		<-turn
		return nil
	}
}

func TestRampFindsTheCapacityAndWhereGoodputCollapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		curve, err := load.Ramp(t.Context(), load.Options{Budget: 100 * ms, Clients: 4}, server())
		require.NoError(t, err)
		assert.InDelta(t, 100, curve.Capacity, 0.01)
		require.Len(t, curve.Steps, 6)
		for i, want := range []struct{ offered, throughput, goodput float64 }{
			{25, 25, 25}, {50, 50, 50}, {75, 75, 75}, {100, 100, 100}, {150, 100, 0}, {200, 100, 0},
		} {
			step := curve.Steps[i]
			assert.InDelta(t, want.offered, step.Offered, 0.1)
			assert.InDelta(t, 2*want.offered, step.Calls, 1)
			assert.InDelta(t, want.throughput, step.Throughput, 1)
			assert.InDelta(t, want.goodput, step.Goodput, 1)
		}
		assert.InDelta(t, 10*ms, curve.Steps[0].Latency.Max, float64(ms)/10)
		assert.Greater(t, curve.Steps[5].Latency.Max, 2*time.Second, "time in the queue counts")
		assert.Contains(t, curve.String(), "No unit was seen")
	})
}

func TestInstrumentCountsTheUnitsOfTimedCallsAndKeepsTheObserver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := make(chan txn.Report, 1000)
		cfg := load.Instrument(txn.Config{Observe: func(_ context.Context, r txn.Report) { seen <- r }})
		curve, err := load.Ramp(t.Context(), load.Options{Budget: time.Second, Rates: []float64{10}}, func(ctx context.Context) error {
			cfg.Observe(ctx, txn.Report{Outcome: txn.Stuck, Open: time.Hour})
			cfg.Observe(ctx, txn.Report{Outcome: txn.TimedOut, Open: ms, ConnLost: true})
			cfg.Observe(ctx, txn.Report{Outcome: txn.Shed})
			cfg.Observe(t.Context(), txn.Report{Outcome: txn.Committed, Open: time.Hour})
			return txn.ErrTimeout
		})
		require.NoError(t, err)
		step := curve.Steps[0]
		assert.Equal(t, map[txn.Outcome]int{txn.TimedOut: 20, txn.Shed: 20}, step.Outcomes)
		assert.Equal(t, load.Distribution{Samples: 20, P50: ms, P99: ms, Max: ms}, step.LockHold)
		assert.Equal(t, 20, step.ConnectionsLost)
		assert.Equal(t, 20, step.Failed)
		assert.ErrorIs(t, step.FirstError, txn.ErrTimeout)
		assert.Len(t, seen, 4*50)
	})
}

func TestRampStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		curve, err := load.Ramp(ctx, load.Options{Budget: 100 * ms, Rates: []float64{20, 10, 30}}, server())
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Less(t, time.Since(start), 3100*ms)
		require.Len(t, curve.Steps, 1)
		assert.InDelta(t, 10, curve.Steps[0].Offered, 0)
	})
}

func TestMistakesAreNamed(t *testing.T) {
	broken := func(context.Context) error { return errors.New("no such table") }
	for want, opts := range map[string]load.Options{
		"set Options.Budget":           {},
		"Options.Duration is negative": {Budget: ms, Duration: -1},
		"Options.Clients (-1)":         {Budget: ms, Clients: -1},
		"Options.Rates has 0":          {Budget: ms, Rates: []float64{1, 0}},
		"Options.Rates has NaN":        {Budget: ms, Rates: []float64{math.NaN()}},
		"no such table":                {Budget: ms, Duration: ms},
	} {
		curve, err := load.Ramp(t.Context(), opts, broken)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, curve.Chart(filepath.Join(t.TempDir(), "chart.png")), "no steps")
	}
	_, err := load.Ramp(t.Context(), load.Options{Budget: ms}, nil)
	assert.ErrorContains(t, err, "the function is nil")
}
