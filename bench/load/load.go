// Package load benchmarks one use case of yours at rising load.
//
//	db, err := pgxtx.Open(ctx, dsn, load.Instrument(txn.Config{}))
//	curve, err := load.Ramp(ctx, load.Options{Name: "checkout", Budget: time.Second}, checkout)
//	fmt.Print(curve)
//	err = curve.Chart("checkout.png")
//
// The function really runs, many thousands of times, so give it a database that
// you can throw away.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/txn"
)

// Options say what load to offer. Only Budget is required.
type Options struct {
	// Name is the title of the table and the chart.
	Name string

	// Budget is how long a caller waits. It is the deadline of each call's context,
	// so the units in a call must fit it, or have a MinTimeout that does.
	Budget time.Duration

	// Rates are the calls to start each second, one for each step. By default they
	// are 0.25, 0.5, 0.75, 1, 1.5 and 2 times the capacity, which is measured first.
	Rates []float64

	// Clients is how many callers in a closed loop measure the capacity. The
	// default is 16; the size of the pool is a good choice.
	Clients int

	// Duration is how long each step is timed for. The default is 2 s. A lead-in of
	// three budgets comes first, since overload shows only once the queue is full.
	Duration time.Duration
}

// A Curve is the result of [Ramp]. Its String method gives a table.
type Curve struct {
	Name     string
	Budget   time.Duration
	Capacity float64 // successes a second in a closed loop; zero if Options.Rates was set
	Steps    []Step
}

// A Step is what came of one rate. Rates are for each second.
type Step struct {
	Offered    float64
	Throughput float64 // calls that returned nil
	Goodput    float64 // calls that did so within the budget

	Calls, Failed int
	FirstError    error

	// Latency runs from when a call was due until it returned, even if it failed.
	Latency Distribution

	// These need [Instrument]. LockHold is [txn.Report.Open] of each unit that sent a
	// statement, which is the longest that it can have held a lock.
	LockHold, PoolWait Distribution
	Outcomes           map[txn.Outcome]int
	ConnectionsLost    int
}

// A Distribution has the number of Samples, and their P50, P99 and Max.
type Distribution = generator.Distribution

// mostCalls bounds the rate and the clients, each of which costs a goroutine.
const mostCalls = 1_000_000

// Ramp calls fn at each rate in turn, from many goroutines, and starts each call on
// time whatever became of earlier ones. fn must return soon after its context ends,
// and must pass that context to its units. If ctx ends, Ramp returns the steps that
// were completed, and ctx's error.
func Ramp(ctx context.Context, opts Options, fn func(context.Context) error) (Curve, error) {
	curve := Curve{Name: cmp.Or(opts.Name, "use case"), Budget: opts.Budget}
	if err := opts.check(fn); err != nil {
		return curve, fmt.Errorf("load: %w", err)
	}
	plan := generator.Plan{Budget: opts.Budget, Duration: cmp.Or(opts.Duration, 2*time.Second), Clients: cmp.Or(opts.Clients, 16)}
	rates := slices.Sorted(slices.Values(opts.Rates))
	if len(rates) == 0 {
		warmUp := plan
		warmUp.Duration /= 4
		measure(ctx, warmUp, fn)
		closed := measure(ctx, plan, fn)
		if err := ctx.Err(); err != nil {
			return curve, err
		}
		if curve.Capacity = closed.Throughput; curve.Capacity == 0 {
			return curve, fmt.Errorf("load: no call succeeded, so there is no capacity to measure: %w", closed.FirstError)
		}
		for _, share := range []float64{0.25, 0.5, 0.75, 1, 1.5, 2} {
			rates = append(rates, min(share*curve.Capacity, mostCalls))
		}
	}
	plan.LeadIn = 3 * opts.Budget
	for _, plan.Rate = range rates {
		step := measure(ctx, plan, fn)
		if err := ctx.Err(); err != nil {
			return curve, err
		}
		curve.Steps = append(curve.Steps, step)
	}
	return curve, nil
}

func (o Options) check(fn func(context.Context) error) error {
	switch {
	case fn == nil:
		return errors.New("the function is nil")
	case o.Budget <= 0:
		return errors.New("set Options.Budget to how long a caller waits")
	case o.Duration < 0:
		return fmt.Errorf("Options.Duration is negative (%v)", o.Duration)
	case o.Clients < 0 || o.Clients > mostCalls:
		return fmt.Errorf("Options.Clients (%d) must be between 0 and %d", o.Clients, mostCalls)
	}
	for _, rate := range o.Rates {
		if valid := rate > 0 && rate <= mostCalls; !valid {
			return fmt.Errorf("Options.Rates has %v; each must be above 0 and at most %d", rate, mostCalls)
		}
	}
	return nil
}

// Instrument returns cfg with an observer added, through which [Ramp] learns of the
// units that its calls run. Other units are not counted.
func Instrument(cfg txn.Config) txn.Config {
	observe := cfg.Observe
	cfg.Observe = func(ctx context.Context, r txn.Report) {
		if t, ok := ctx.Value(tallyKey{}).(*tally); ok {
			t.addUnit(r)
		}
		if observe != nil {
			observe(ctx, r)
		}
	}
	return cfg
}

type tallyKey struct{}

// A tally collects a step's timed calls and their units.
type tally struct {
	mu                 sync.Mutex
	step               Step
	lockHold, poolWait generator.Histogram
	closed             bool // a call may leave a unit running after the step
}

func measure(ctx context.Context, plan generator.Plan, fn func(context.Context) error) Step {
	t := &tally{step: Step{Offered: plan.Rate, Outcomes: map[txn.Outcome]int{}}}
	observed := context.WithValue(ctx, tallyKey{}, t)
	run := generator.Start(plan)
	run.Offer(ctx, func(due time.Time) (err error) {
		ctx := ctx
		if run.Timed(due) {
			ctx = observed
			defer func() { t.addCall(err) }()
		}
		ctx, cancel := context.WithDeadline(ctx, due.Add(plan.Budget))
		defer cancel()
		return fn(ctx)
	})
	timings := run.Wait()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	var latency generator.Histogram
	latency.Add(timings.Latencies...)
	s, seconds := t.step, timings.Elapsed.Seconds()
	s.Throughput, s.Goodput = float64(timings.Commits)/seconds, float64(timings.InTime)/seconds
	s.Latency, s.LockHold, s.PoolWait = latency.Distribution(), t.lockHold.Distribution(), t.poolWait.Distribution()
	return s
}

func (t *tally) addCall(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.step.Calls++
	if err != nil {
		if t.step.Failed++; t.step.FirstError == nil {
			t.step.FirstError = err
		}
	}
}

func (t *tally) addUnit(r txn.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || r.Outcome == txn.Stuck { // another report follows Stuck
		return
	}
	t.step.Outcomes[r.Outcome]++
	t.poolWait.Add(r.PoolWait)
	if r.Open > 0 {
		t.lockHold.Add(r.Open)
	}
	if r.ConnLost {
		t.step.ConnectionsLost++
	}
}
