package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

var errShed = fmt.Errorf("%w: shed under load", txn.ErrTimeout)

// wait returns a connection from the pool, after a wait in the engine's queue if
// none is free or the unit's name has a cap. With no error, call.vacate must follow.
func (c *call) wait(ctx context.Context) (Conn, error) {
	q := c.engine.queue
	c.vacate(false) // its last connection may have failed a ping
	if c.spec.MaxConns == 0 && q.bypass() {
		defer q.acquired()
		return q.pool.Acquire(ctx)
	}

	patience := ctx
	if c.spec.MinTimeout > 0 {
		var cancel context.CancelFunc
		patience, cancel = context.WithDeadline(ctx, c.deadline.Add(-c.spec.MinTimeout))
		defer cancel()
	}
	w := q.join(c)
	select {
	case <-w.turn:
	case <-patience.Done():
		if left, why := q.abandon(w, ctx.Err() == nil); left {
			return nil, c.gaveUp(ctx, why)
		}
	}

	defer q.acquired()
	c.waiter.Store(w)
	conn, err := q.pool.Acquire(patience)
	if err != nil && patience.Err() != nil && ctx.Err() == nil {
		if q.pool.Free() > 0 {
			conn, err = q.pool.Acquire(ctx)
		} else {
			err = c.gaveUp(ctx, "")
		}
	}
	if err != nil {
		q.finish(c.waiter.Swap(nil), nil)
		return nil, err
	}
	return conn, nil
}

// gaveUp is the error of a unit that has stopped waiting. The reason is empty if
// the unit was only waiting in line for a full pool.
func (c *call) gaveUp(ctx context.Context, reason string) error {
	outcome, _ := expired(ctx, c.deadline, time.Now())
	switch {
	case outcome == txn.Canceled, outcome == txn.TimedOut && reason == "":
		return cmp.Or(ctx.Err(), context.DeadlineExceeded)
	case reason == "":
		reason = fmt.Sprintf("no connection came free while the unit still had its MinTimeout of %v", c.spec.MinTimeout)
	}
	return fmt.Errorf("%w: %s", errShed, reason)
}

// vacate tells the queue that the unit no longer has a connection, if it had one.
func (c *call) vacate(committed bool) {
	q, w := c.engine.queue, c.waiter.Swap(nil)
	if w == nil {
		q.wake()
		return
	}
	q.finish(w, func(n *need) {
		switch now := time.Now(); {
		case committed:
			n.committed(w.share(now.Sub(w.admitted)))
		case !now.Before(c.deadline):
			n.timedOut(w.left(w.admitted))
		}
	})
}

const (
	needMargin = 1.25  // what is asked for, over what was seen to be needed
	needStep   = 1.05  // how far one timeout may raise the need beyond that
	leastNeed  = 0.01  // where those steps start if nothing has committed
	needWindow = 8     // commits are judged this many at a time
	freshShare = 0.875 // a unit that timed out with more than this cannot blame the queue
)

// A need is how much of its budget a waiting unit should have left when it is
// given a connection. With less, it would probably take locks only to time out.
//
// Only a timeout that follows a wait raises it, so it is zero while units get by,
// however slow some are. It is a share and not a duration, so that a name can have
// short work on a short budget beside long work on a long one.
type need struct {
	share float64

	commits           int     // in the present window
	slowest, previous float64 // the most that a commit took, in this window and the last
}

// timedOut notes a unit that began with this share of its budget, and ran out. That
// unit may be one that no wait could have saved, so the need goes only a step past
// what those that commit have taken.
func (n *need) timedOut(had float64) {
	if had <= freshShare {
		known := max(n.share, n.slowest*needMargin, n.previous*needMargin, leastNeed)
		n.share = max(n.share, min(had*needMargin, known*needStep))
	}
}

// committed notes a unit that took this share of its budget.
func (n *need) committed(took float64) {
	if n.commits, n.slowest = n.commits+1, max(n.slowest, took); n.commits == needWindow {
		*n = need{share: min(n.share, n.slowest*needMargin), previous: n.slowest}
	}
}
