package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/worker"
)

const lockAccount = "SELECT aid FROM @accounts WHERE aid = $1 FOR UPDATE"

// A hold is a lock of a contender's, and when a competing connection got it.
type hold struct {
	worker.Lock
	freed time.Time
}

// An observer competes for the locks of one slice, and sets off its stalls.
type observer struct {
	site  *site
	tasks errgroup.Group

	mu    sync.Mutex
	holds []hold
}

// warmObservers opens every connection of s, so that no probe waits for a login.
func (s *site) warmObservers(ctx context.Context) error {
	for range observers {
		conn, err := s.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, s.query(lockAccount), 1); err != nil {
			return err
		}
	}
	return nil
}

// compete waits in the server's queue for the lock, so it learns of its release
// one reply late.
func (o *observer) compete(ctx context.Context, lock worker.Lock) {
	o.tasks.Go(func() error {
		_, err := o.site.db.ExecContext(ctx, o.site.query(lockAccount), lock.Account)
		freed := time.Now()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.holds = append(o.holds, hold{lock, freed})
		return err
	})
}

// setOff starts n stalled transfers on accounts of their own, until ctx ends. The
// pace leaves a quarter of the clients free even if every stall runs its length.
func (o *observer) setOff(ctx context.Context, p *worker.Process, job worker.Job, n int) {
	o.tasks.Go(func() error {
		defer p.Begin(0)
		pace := time.NewTicker(stallGap(job))
		defer pace.Stop()
		for i := 0; i < n && ctx.Err() == nil; i++ {
			account := 1 + 2*i
			if job.Stall == contender.LockWait {
				if err := o.block(ctx, job.StallFor, lockAccount, contender.Blocker(account)); err != nil {
					return err
				}
			}
			p.Begin(account)
			<-pace.C
		}
		return nil
	})
}

func stallGap(job worker.Job) time.Duration {
	return max(time.Millisecond, job.StallFor*4/time.Duration(3*min(job.Clients, contender.PoolSize)))
}

// freeze stalls every transfer for d, after a delay.
func (o *observer) freeze(ctx context.Context, delay, d time.Duration) {
	o.tasks.Go(func() error {
		time.Sleep(delay)
		return o.block(ctx, d, "SELECT bid FROM @branches ORDER BY bid FOR UPDATE")
	})
}

// block runs a query that takes locks, and returns. They are held until d after it was sent.
func (o *observer) block(ctx context.Context, d time.Duration, query string, args ...any) error {
	ctx = context.WithoutCancel(ctx) // Cancelling would cost a warm connection.
	tx, err := o.site.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	end := time.Now().Add(d)
	if _, err := tx.ExecContext(ctx, o.site.query(query), args...); err != nil {
		_ = tx.Rollback()
		return err
	}
	o.tasks.Go(func() error {
		time.Sleep(time.Until(end))
		return tx.Rollback()
	})
	return nil
}
