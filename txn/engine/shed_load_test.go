package engine_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/txn"
)

// These tests offer the same load to the engine and to a plain pool that serves
// callers in order. The plain pool is an ideal one: a timeout costs it nothing.

const poolSize = 16

// A simulation counts what became of the calls of each kind.
type simulation struct {
	run     func(txn.Spec, func(context.Context) error) error
	start   time.Time
	callers sync.WaitGroup

	mu         sync.Mutex
	ok, failed map[string]int
}

func compare(t *testing.T, load func(*simulation)) (ours, plain *simulation) {
	simulate := func(engine bool) *simulation {
		s := &simulation{ok: map[string]int{}, failed: map[string]int{}}
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, poolSize, txn.Config{})
			s.start, s.run = time.Now(), func(spec txn.Spec, fn func(context.Context) error) error {
				if engine {
					return r.RunInTx(t.Context(), spec, fn)
				}
				ctx, cancel := context.WithTimeout(t.Context(), spec.Timeout)
				defer cancel()
				conn, err := r.Acquire(ctx)
				if err != nil {
					return err
				}
				defer conn.Release(true)
				return fn(ctx)
			}
			load(s)
			s.callers.Wait()
			assert.Zero(t, r.Lanes())
		})
		return s
	}
	ours, plain = simulate(true), simulate(false)
	t.Logf("ours: %v ok, %v failed; plain: %v ok, %v failed", ours.ok, ours.failed, plain.ok, plain.failed)
	return ours, plain
}

// A traffic is one kind of call.
type traffic struct {
	kind string
	spec txn.Spec
	work func(context.Context) error
}

func taking(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return sleep(ctx, d) }
}

func (s *simulation) call(c traffic) {
	err := s.run(c.spec, c.work)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.ok[c.kind]++
	} else {
		s.failed[c.kind]++
	}
}

// openLoop starts calls at random times, at a mean rate for each second.
func (s *simulation) openLoop(c traffic, rate float64, length time.Duration) {
	random := rand.New(rand.NewPCG(uint64(rate), 1))
	s.callers.Go(func() {
		for start := time.Now(); time.Since(start) < length; {
			s.callers.Go(func() { s.call(c) })
			time.Sleep(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
		}
	})
}

func (s *simulation) closedLoop(c traffic, clients int, length time.Duration) {
	for i := range clients {
		s.callers.Go(func() {
			time.Sleep(time.Duration(i) * 137 * time.Microsecond)
			for start := time.Now(); time.Since(start) < length; {
				s.call(c)
			}
		})
	}
}

// stalling is work of 10 ms on a database that stops for a while after one second.
func (s *simulation) stalling(stall time.Duration) traffic {
	return traffic{"all", spec, func(ctx context.Context) error {
		wait := time.Until(s.start.Add(time.Second + stall))
		if wait < 0 || wait > stall {
			wait = 0
		}
		return sleep(ctx, wait+10*ms)
	}}
}

// hotRow is work that holds one lock for 3 ms. A fair lock serves its waiters in
// order, as InnoDB does. An unfair one picks any of them, much as PostgreSQL does.
func hotRow(fair bool) traffic {
	lock := make(chan struct{}, 1)
	return traffic{"hot", txn.Spec{Name: "hot", Timeout: 100 * ms}, func(ctx context.Context) error {
		for {
			var retry <-chan time.Time
			if !fair {
				retry = time.After(rand.N(3 * ms)) // it loses its place
			}
			select {
			case lock <- struct{}{}:
				defer func() { <-lock }()
				return sleep(ctx, 3*ms)
			case <-retry:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}}
}

func TestOverloadKeepsGoodputNearCapacity(t *testing.T) {
	for name, fair := range map[string]bool{"fair lock": true, "unfair lock": false} {
		t.Run(name, func(t *testing.T) {
			const capacity = 1000 // in 3 s
			ours, _ := compare(t, func(s *simulation) { s.openLoop(hotRow(fair), 2*capacity/3, 3*time.Second) })
			assert.Greater(t, ours.ok["hot"], capacity*95/100)
		})
	}
}

// The queue is full of units that cannot finish, and no commit says how long they need.
func TestOverloadThatBeginsWithAStallDoesNotCollapse(t *testing.T) {
	ours, plain := compare(t, func(s *simulation) {
		s.openLoop(traffic{"all", txn.Spec{Name: "order", Timeout: 100 * ms}, func(ctx context.Context) error {
			return sleep(ctx, max(time.Until(s.start.Add(200*ms)), 0)+40*ms)
		}}, 2000, 2200*ms)
	})
	const capacity = 800 // in the 2 s that follow
	assert.Greater(t, ours.ok["all"], capacity*85/100)
	assert.Less(t, plain.ok["all"], capacity/10)
}

func TestOverloadOfOneNameSparesAnother(t *testing.T) {
	ours, plain := compare(t, func(s *simulation) {
		s.openLoop(hotRow(true), 666, 3*time.Second)
		s.openLoop(traffic{"quick", txn.Spec{Name: "quick", Timeout: 100 * ms}, taking(40 * ms)}, 50, 3*time.Second)
	})
	assert.Greater(t, ours.ok["hot"], 950)
	assert.Greater(t, ours.ok["quick"], ours.failed["quick"]*9)
	assert.Less(t, plain.ok["quick"], plain.failed["quick"])
}

func TestAStallWithinTheBudgetCostsNothing(t *testing.T) {
	for name, load := range map[string]func(*simulation){
		"standing queue": func(s *simulation) { s.closedLoop(s.stalling(950*ms), poolSize+8, 3*time.Second) },
		"queue that forms as it ends": func(s *simulation) {
			s.closedLoop(s.stalling(950*ms), poolSize, 3*time.Second)
			time.Sleep(1961 * ms)
			s.closedLoop(s.stalling(950*ms), 8*poolSize, time.Second)
		},
		"70% busy": func(s *simulation) { s.openLoop(s.stalling(950*ms), 1120, 3*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			ours, _ := compare(t, load)
			assert.Greater(t, ours.ok["all"], 3000)
			assert.Zero(t, ours.failed["all"])
		})
	}
}

// A stall that outlasts the budget looks like overload until units commit again.
// For that moment, a few of the oldest are passed over that might just have made it.
func TestALongerStallLeavesNoTrace(t *testing.T) {
	for _, stall := range []time.Duration{1050 * ms, 2500 * ms} {
		for name, load := range map[string]func(*simulation){
			"standing queue": func(s *simulation) { s.closedLoop(s.stalling(stall), poolSize+8, stall+2*time.Second) },
			"70% busy":       func(s *simulation) { s.openLoop(s.stalling(stall), 1120, stall+2*time.Second) },
		} {
			t.Run(stall.String()+" "+name, func(t *testing.T) {
				ours, plain := compare(t, load)
				assert.Positive(t, plain.failed["all"])
				assert.LessOrEqual(t, ours.failed["all"], plain.failed["all"]+3*poolSize)
			})
		}
	}
}

func TestSlowWorkDoesNotShedQuickWorkOfTheSameName(t *testing.T) {
	quick := traffic{"quick", txn.Spec{Name: "order", Timeout: 300 * ms}, taking(10 * ms)}
	for name, slow := range map[string]traffic{
		"that commits":   {"slow", txn.Spec{Name: "order", Timeout: 5 * time.Second}, taking(400 * ms)},
		"that times out": {"slow", txn.Spec{Name: "order", Timeout: 400 * ms}, taking(time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			ours, plain := compare(t, func(s *simulation) { // The pool is 70% busy.
				s.openLoop(quick, 160, 20*time.Second)
				s.openLoop(slow, 24, 20*time.Second)
			})
			assert.Greater(t, ours.ok["quick"], 3000)
			assert.LessOrEqual(t, ours.failed["quick"], plain.failed["quick"])
			assert.LessOrEqual(t, ours.failed["slow"], plain.failed["slow"])
		})
	}
}

// Each unit waits for 80% of its budget and then finishes, so there is no overload.
func TestALongQueueThatIsServedInTimeIsLeftAlone(t *testing.T) {
	ours, _ := compare(t, func(s *simulation) {
		s.closedLoop(traffic{"all", txn.Spec{Name: "order", Timeout: 100 * ms}, taking(10 * ms)}, 9*poolSize, 2*time.Second)
	})
	assert.Zero(t, ours.failed["all"])
}

// behindOthers offers work under one name while another keeps everyone waiting for 40 ms.
func (s *simulation) behindOthers(took func(call int32) time.Duration) {
	s.closedLoop(traffic{"other", txn.Spec{Name: "other", Timeout: time.Minute}, taking(10 * ms)}, 5*poolSize, 3*time.Second)
	var calls atomic.Int32
	s.openLoop(traffic{"order", txn.Spec{Name: "order", Timeout: 100 * ms}, func(ctx context.Context) error {
		return sleep(ctx, took(calls.Add(1)))
	}}, 500, 3*time.Second)
}

func TestUnitsThatHangInALongQueueFailAlone(t *testing.T) {
	ours, plain := compare(t, func(s *simulation) {
		s.behindOthers(func(call int32) time.Duration {
			if call%10 == 0 {
				return time.Hour
			}
			return ms
		})
	})
	assert.Greater(t, plain.ok["order"], 1000)
	assert.Equal(t, plain.failed, ours.failed)
}

func TestANameThatHasTimedOutIsNotStarvedByAnother(t *testing.T) {
	ours, plain := compare(t, func(s *simulation) {
		s.behindOthers(func(call int32) time.Duration {
			switch call {
			case 200:
				return time.Hour
			case 201: // It commits just before that one times out, so the need goes high.
				return 53 * ms
			}
			return ms
		})
	})
	assert.Greater(t, ours.ok["order"], plain.ok["order"]*99/100)
}

func TestTenThousandWaitersAreAllServed(t *testing.T) {
	ours, _ := compare(t, func(s *simulation) {
		for range 10_000 {
			s.callers.Go(func() { s.call(traffic{"all", spec, taking(ms)}) })
		}
	})
	assert.Equal(t, 10_000, ours.ok["all"])
}
