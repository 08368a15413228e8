package worker

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/txn"
)

// watchGap spaces the announced locks, so that watching adds little load.
const watchGap = 2 * time.Millisecond

// A slice is a job in progress.
type slice struct {
	Job
	worker    *worker
	timedFrom time.Time
	running   sync.WaitGroup
	started   atomic.Int64
	watched   atomic.Int64 // when the last lock was announced, in Unix nanoseconds

	mu    sync.Mutex
	tally Tally
}

func (s *slice) measure() *Tally {
	meter := &s.worker.meter
	trips, lost := meter.RoundTrips.Load(), meter.Lost.Load()
	s.tally.HungUp = map[int64]time.Time{}
	start := time.Now()
	s.timedFrom = start.Add(s.LeadIn)
	switch {
	case s.Stall != "":
		s.stalls()
	case s.Rate > 0:
		s.openLoop(start)
	default:
		s.closedLoop(start)
	}
	s.running.Wait()

	s.tally.Elapsed = time.Since(start)
	if s.tally.FirstError != "" {
		time.Sleep(10 * time.Millisecond) // The drivers close broken connections in the background.
	}
	if s.Rate > 0 {
		s.tally.Elapsed = s.Duration
	}
	s.tally.Started = s.started.Load()
	s.tally.RoundTrips, s.tally.Lost = meter.RoundTrips.Load()-trips, meter.Lost.Load()-lost
	return &s.tally
}

func (s *slice) closedLoop(start time.Time) {
	for range s.Clients {
		s.running.Go(func() {
			for more := true; more; more = time.Since(start) < s.Duration {
				s.transfer(time.Now(), s.anyAccount())
			}
		})
	}
}

func (s *slice) openLoop(start time.Time) {
	for n := 0.0; n/s.Rate < (s.LeadIn + s.Duration).Seconds(); n++ {
		due := start.Add(time.Duration(n / s.Rate * float64(time.Second)))
		time.Sleep(time.Until(due))
		s.running.Go(func() { s.transfer(due, s.anyAccount()) })
	}
}

func (s *slice) stalls() {
	for {
		var account int
		if s.worker.in.Decode(&account) != nil || account == 0 {
			return
		}
		s.running.Go(func() { s.transfer(time.Now(), account) })
	}
}

func (s *slice) anyAccount() int { return 1 + rand.IntN(s.worker.Scale*AccountsPerBranch) }

// transfer counts both budget and latency from due, however late it is called.
func (s *slice) transfer(due time.Time, account int) {
	deadline := due.Add(s.Budget)
	t := &contender.Transfer{
		ID: s.started.Add(1), Account: account, Delta: rand.IntN(10001) - 5000,
		Teller: 1 + rand.IntN(s.worker.Scale*TellersPerBranch), Branch: 1,
		Deadline: deadline, Stall: s.Stall, StallFor: s.StallFor,
	}
	if !s.Hot {
		t.Branch += rand.IntN(s.worker.Scale)
	}
	if s.Watch && s.timed(due) {
		t.Locked = func() { s.announce(Lock{t.ID, account, time.Now(), deadline}) }
	}
	ctx := context.Background()
	if s.Stall == contender.HangUp {
		t.Deadline = deadline.Add(10 * s.StallFor)
		ctx = s.hangUpAt(deadline, t.ID)
	}
	err := s.worker.run(ctx, t)
	s.record(t.ID, err, due, time.Now())
}

func (s *slice) hangUpAt(when time.Time, id int64) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	s.running.Go(func() {
		time.Sleep(time.Until(when))
		now := time.Now()
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tally.HungUp[id] = now
	})
	return ctx
}

func (s *slice) announce(lock Lock) {
	now, last := lock.At.UnixNano(), s.watched.Load()
	if s.Stall != "" || now-last >= int64(watchGap) && s.watched.CompareAndSwap(last, now) {
		s.worker.send(Event{Lock: &lock})
	}
}

// timed leaves out an open loop's lead-in, and its end, when the queue drains
// with no new arrivals to compete with.
func (s *slice) timed(at time.Time) bool {
	return s.Rate == 0 || !at.Before(s.timedFrom) && at.Sub(s.timedFrom) < s.Duration
}

func (s *slice) record(id int64, err error, due, returned time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tally
	switch {
	case err == nil:
		t.Succeeded = append(t.Succeeded, id)
	case errors.Is(err, txn.ErrCommitUnknown):
		t.InDoubt = append(t.InDoubt, id)
	case t.FirstError == "":
		t.FirstError = err.Error()
	}
	latency := returned.Sub(due)
	if s.timed(due) {
		t.Latencies = append(t.Latencies, latency)
	}
	if err == nil && s.timed(returned) {
		t.Commits++
		if latency <= s.Budget {
			t.InTime++
		}
	}
}
