// Package generator starts calls at a set pace and times them. It is behind both
// the benchmark and package load.
package generator

import (
	"context"
	"sync"
	"time"
)

// A Plan is one stretch of load.
type Plan struct {
	Budget   time.Duration // a call that takes longer is no goodput
	Duration time.Duration

	// With no Rate, the loop is closed: each client makes a call as soon as its
	// last one returns.
	Clients int

	// Rate is how many calls start each second, whatever became of earlier ones.
	// They go on for LeadIn, which is not timed, and then for Duration.
	Rate   float64
	LeadIn time.Duration
}

// Timings are what the callers saw, apart from the lead-in.
type Timings struct {
	Elapsed         time.Duration
	Commits, InTime int // calls that returned nil, and those that did so within the budget
	Latencies       []time.Duration
}

// A Call does one piece of work. Its budget and its latency both count from due,
// however late it starts, so that a generator that falls behind hides no delay.
type Call func(due time.Time) error

// A Run is a plan in progress.
type Run struct {
	plan    Plan
	start   time.Time
	running sync.WaitGroup

	mu      sync.Mutex
	timings Timings
}

// Start starts the clock.
func Start(plan Plan) *Run { return &Run{plan: plan, start: time.Now()} }

// Offer starts the plan's calls, or as many as are due before ctx ends.
func (r *Run) Offer(ctx context.Context, call Call) {
	if r.plan.Rate == 0 {
		for range r.plan.Clients {
			r.running.Go(func() {
				for more := true; more && ctx.Err() == nil; more = time.Since(r.start) < r.plan.Duration {
					r.time(time.Now(), call)
				}
			})
		}
		return
	}
	for n := 0.0; n/r.plan.Rate < (r.plan.LeadIn + r.plan.Duration).Seconds(); n++ {
		due := r.start.Add(time.Duration(n / r.plan.Rate * float64(time.Second)))
		select {
		case <-time.After(time.Until(due)):
			r.Go(due, call)
		case <-ctx.Done():
			return
		}
	}
}

// Go starts one call.
func (r *Run) Go(due time.Time, call Call) { r.running.Go(func() { r.time(due, call) }) }

// Wait returns once every call has.
func (r *Run) Wait() Timings {
	r.running.Wait()
	if r.timings.Elapsed = time.Since(r.start); r.plan.Rate > 0 {
		r.timings.Elapsed = r.plan.Duration
	}
	return r.timings
}

// Timed leaves out an open loop's lead-in, and its end, when the queue drains
// with no new arrivals to compete with.
func (r *Run) Timed(at time.Time) bool {
	since := at.Sub(r.start) - r.plan.LeadIn
	return r.plan.Rate == 0 || since >= 0 && since < r.plan.Duration
}

func (r *Run) time(due time.Time, call Call) {
	err := call(due)
	returned := time.Now()
	latency := returned.Sub(due)

	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.timings
	if r.Timed(due) {
		t.Latencies = append(t.Latencies, latency)
	}
	if err == nil && r.Timed(returned) {
		t.Commits++
		if latency <= r.plan.Budget {
			t.InTime++
		}
	}
}
