package engine

import (
	"context"
	"time"
)

const (
	// A connection that has been idle this long may have been dropped by a firewall
	// or balancer with no word to either end, so it is pinged before use.
	pingAfter = time.Second

	// A ping gets a quarter of the time left, within these bounds.
	shortestPing, longestPing = 250 * time.Millisecond, time.Second
)

// acquire returns a connection that is believed to work.
func (c *call) acquire(ctx context.Context) (Conn, error) {
	if conn, err := c.engine.session.take(); conn != nil || err != nil {
		return conn, err
	}
	c.engine.work.waiting.Add(1)
	defer c.engine.work.waiting.Add(-1)
	for {
		conn, err := c.wait(ctx)
		if err != nil || time.Since(conn.LastUsed()) < pingAfter || c.ping(ctx, conn) {
			return conn, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// ping reports whether conn answered before ctx ended. If not, it disposes of
// conn. The ping outlives ctx, so that short budgets neither cost healthy
// connections nor keep dead ones from being found.
func (c *call) ping(ctx context.Context, conn Conn) bool {
	pool, alive := c.engine.pool, make(chan bool)
	patience := min(max(time.Until(c.deadline)/4, shortestPing), longestPing)
	c.engine.work.background.Go(func() {
		limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		err := conn.Ping(limit)
		if err != nil {
			conn.Release(false)
			if limit.Err() != nil {
				pool.DropIdle() // whatever silenced this one has probably silenced them too
			}
		}
		select {
		case alive <- err == nil:
		case <-ctx.Done():
			if err == nil {
				conn.Release(true)
			}
		}
	})
	select {
	case ok := <-alive:
		return ok
	case <-ctx.Done():
		return false
	}
}

// Ping checks that the server answers, without queueing behind units. It calls
// pooled if a connection is free, and otherwise side, which must have its own.
func (e *Engine) Ping(ctx context.Context, pooled, side func(context.Context) error) error {
	if e.pool.Free() > 0 && e.work.waiting.Load() == 0 {
		limit, cancel := context.WithTimeout(ctx, shortestPing)
		defer cancel()
		// A unit may have got to that connection first.
		if err := pooled(limit); err == nil || limit.Err() == nil || ctx.Err() != nil {
			return err
		}
	}
	return side(ctx)
}
