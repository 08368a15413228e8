package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn"
)

var errShed = fmt.Errorf("%w: shed under load", txn.ErrTimeout)

// wait waits for a connection. When there is a queue, the unit leaves it as
// soon as it could no longer finish: begun late, it would take locks only to
// time out while holding them.
func (c *call) wait(ctx context.Context) (Conn, error) {
	pool, load := c.engine.pool, c.engine.load

	waiting := load.waiting.Add(1)
	defer load.waiting.Add(-1)
	if int(waiting) <= pool.Free() {
		return pool.Acquire(ctx)
	}
	need := max(c.spec.MinTimeout, load.need(c.spec.Name))
	if need == 0 {
		return pool.Acquire(ctx)
	}

	latest := c.deadline.Add(-need)
	queue, cancel := context.WithDeadline(ctx, latest)
	defer cancel()
	conn, err := pool.Acquire(queue)
	switch {
	case err == nil || time.Now().Before(latest):
		return conn, err
	case pool.Free() > 0:
		return pool.Acquire(ctx)
	}
	return nil, fmt.Errorf("%w: no connection came free while the unit still had the %v that it needs", errShed, need.Round(time.Microsecond))
}

const (
	maxNames   = 1024            // histories kept; past this, all are forgotten
	historyLen = 32              // durations kept for each name
	historyAge = 5 * time.Second // a history that has not grown for this long is out of date
	slowShare  = 8               // the slowest one in this many is taken for an outlier
)

// load is what an engine knows of the demand on its pool.
type load struct {
	waiting atomic.Int32 // units in wait

	mu    sync.Mutex
	names map[string]*history
}

// A history holds how long the latest committed units of one name kept their
// connection.
type history struct {
	took  [historyLen]time.Duration
	count int
	last  time.Time
}

func (l *load) record(name string, took time.Duration, now time.Time) {
	if name == "" || name == autocommitName {
		return // these names stand for unrelated work
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.names[name]
	if h == nil {
		if l.names == nil || len(l.names) >= maxNames {
			l.names = make(map[string]*history)
		}
		h = new(history)
		l.names[name] = h
	}
	if now.Sub(h.last) > historyAge {
		h.count = 0
	}
	h.took[h.count%historyLen] = took
	h.count++
	h.last = now
}

// need is how long units of this name have lately taken, outliers apart, or
// zero if too few have run to tell.
func (l *load) need(name string) time.Duration {
	var h history
	l.mu.Lock()
	if found := l.names[name]; found != nil {
		h = *found
	}
	l.mu.Unlock()
	n := min(h.count, historyLen)
	if n < slowShare || time.Since(h.last) > historyAge {
		return 0
	}
	slices.Sort(h.took[:n])
	return h.took[n-1-n/slowShare]
}
