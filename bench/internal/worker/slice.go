package worker

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/txn"
)

// watchGap spaces the announced locks, so that watching adds little load.
const watchGap = 2 * time.Millisecond

// A slice is a job in progress.
type slice struct {
	Job
	worker  *worker
	run     *generator.Run
	hangUps sync.WaitGroup
	started atomic.Int64
	watched atomic.Int64 // when the last lock was announced, in Unix nanoseconds

	mu    sync.Mutex
	tally Tally
}

func (s *slice) measure() *Tally {
	meter := &s.worker.meter
	trips, lost := meter.RoundTrips.Load(), meter.Lost.Load()
	s.tally.HungUp = map[int64]time.Time{}
	if s.run = generator.Start(s.Plan); s.Stall != "" {
		s.stalls()
	} else {
		s.run.Offer(context.Background(), func(due time.Time) error {
			return s.transfer(due, 1+rand.IntN(s.worker.Scale*AccountsPerBranch))
		})
	}
	s.tally.Timings = s.run.Wait()
	s.hangUps.Wait()

	if s.tally.FirstError != "" {
		time.Sleep(10 * time.Millisecond) // The drivers close broken connections in the background.
	}
	s.tally.Started = s.started.Load()
	s.tally.RoundTrips, s.tally.Lost = meter.RoundTrips.Load()-trips, meter.Lost.Load()-lost
	return &s.tally
}

func (s *slice) stalls() {
	for {
		var account int
		if s.worker.in.Decode(&account) != nil || account == 0 {
			return
		}
		s.run.Go(time.Now(), func(due time.Time) error { return s.transfer(due, account) })
	}
}

func (s *slice) transfer(due time.Time, account int) error {
	deadline := due.Add(s.Budget)
	t := &contender.Transfer{
		ID: s.started.Add(1), Account: account, Delta: rand.IntN(10001) - 5000,
		Teller: 1 + rand.IntN(s.worker.Scale*TellersPerBranch), Branch: 1,
		Deadline: deadline, Stall: s.Stall, StallFor: s.StallFor,
	}
	if !s.Hot {
		t.Branch += rand.IntN(s.worker.Scale)
	}
	if s.Mixed {
		// The number alone decides, so every contender meets the same bursts.
		t.Stall, t.StallFor = contender.StuckCallback, slowWork
		if rand.New(rand.NewPCG(uint64(t.ID), 0)).Float64() >= slowShare {
			t.StallFor, t.Deadline = quickWork, due.Add(min(s.Budget, quickBudget))
		}
	}
	if s.Watch && s.run.Timed(due) {
		t.Locked = func() { s.announce(Lock{t.ID, account, time.Now(), deadline}) }
	}
	ctx := context.Background()
	if s.Stall == contender.HangUp {
		t.Deadline = deadline.Add(10 * s.StallFor)
		ctx = s.hangUpAt(deadline, t.ID)
	}
	err := s.worker.run(ctx, t)
	s.record(t.ID, err)
	return err
}

func (s *slice) hangUpAt(when time.Time, id int64) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	s.hangUps.Go(func() {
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

func (s *slice) record(id int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch t := &s.tally; {
	case err == nil:
		t.Succeeded = append(t.Succeeded, id)
	case errors.Is(err, txn.ErrCommitUnknown):
		t.InDoubt = append(t.InDoubt, id)
	case t.FirstError == "":
		t.FirstError = err.Error()
	}
}
