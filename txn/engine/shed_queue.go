package engine

import (
	"container/list"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A queue decides which unit gets the next connection. It lets only one more unit
// into Pool.Acquire than there are free connections, and keeps the rest itself.
//
// Units go in order of arrival, with two exceptions. A name that is at its cap is
// skipped. So is a unit that is late, meaning that it has less time left than its
// name needs, for as long as others of that name are not. A late unit keeps its
// place, so a wrong guess costs nothing if it is put right before the deadline.
type queue struct {
	pool      Pool
	acquiring atomic.Int32 // units that may call Pool.Acquire, or are in it
	ready     atomic.Bool  // some unit is waiting for nothing but the pool

	mu    sync.Mutex // guards lanes, each lane, and each waiter
	lanes map[laneKey]*lane
}

type laneKey struct {
	name   string
	capped bool
}

// A lane holds the queued units of one name. It is dropped, with all that it has
// learnt, when the last of them has left or given back its connection.
type lane struct {
	key      laneKey
	maxConns int // of the latest unit to arrive
	running  int // units that have had their turn and are not finished
	need     need

	waiters list.List     // oldest first
	first   *list.Element // all before this one are late; nil if all are
}

// A waiter is a unit in a lane.
type waiter struct {
	call     *call
	lane     *lane
	place    *list.Element
	turn     chan struct{} // closed when admitted is set
	arrived  time.Time
	admitted time.Time
	passed   bool // a later unit of its name has gone first
}

func (w *waiter) share(d time.Duration) float64 {
	return float64(d) / float64(w.call.deadline.Sub(w.call.start))
}

func (w *waiter) left(now time.Time) float64 { return w.share(w.call.deadline.Sub(now)) }

func newQueue(pool Pool) *queue { return &queue{pool: pool, lanes: map[laneKey]*lane{}} }

// bypass reports whether a connection is free for the caller, who must then call acquired.
func (q *queue) bypass() bool {
	if int(q.acquiring.Add(1)) <= q.pool.Free() {
		return true
	}
	q.acquiring.Add(-1) // the caller joins next, which admits any unit that this has held up
	return false
}

// acquired follows Pool.Acquire, whatever came of it.
func (q *queue) acquired() {
	q.acquiring.Add(-1)
	q.wake()
}

// wake follows anything that may have made room in the pool.
func (q *queue) wake() {
	if q.ready.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.admit()
	}
}

// join puts a unit at the end of its lane.
func (q *queue) join(c *call) *waiter {
	key := laneKey{c.spec.Name, c.spec.MaxConns > 0}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[key]
	if l == nil {
		l = &lane{key: key}
		q.lanes[key] = l
	}
	w := &waiter{call: c, lane: l, turn: make(chan struct{}), arrived: time.Now()}
	l.maxConns, w.place = c.spec.MaxConns, l.waiters.PushBack(w)
	if l.first == nil {
		l.first = w.place
	}
	q.admit()
	return w
}

// abandon takes w out of its lane, unless its turn has come, or it is still able to
// run and a connection is free. It gives the reason for the wait, if there was more
// to it than a full pool.
func (q *queue) abandon(w *waiter, able bool) (left bool, reason string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := w.lane
	switch {
	case !w.admitted.IsZero():
		return false, ""
	case l.full():
		reason = fmt.Sprintf("units of this name hold all the connections that Spec.MaxConns allows (%d)", l.maxConns)
	case able && q.pool.Free() > 0: // those in Pool.Acquire may have theirs already
		q.grant(w, time.Now())
		return false, ""
	case w.passed:
		reason = "units of this name were timing out after a wait, so those with more time left went first"
	}
	l.remove(w)
	if l.running == 0 {
		// Nothing is under way that could lower the need, so other names could starve this one.
		l.need, l.first = need{}, l.waiters.Front()
	}
	q.dropIfEmpty(l)
	return true, reason
}

// finish ends the turn of w. If learn is not nil, it may change the lane's need.
func (q *queue) finish(w *waiter, learn func(*need)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := w.lane
	if before := l.need.share; learn != nil {
		if learn(&l.need); l.need.share < before {
			l.first = l.waiters.Front()
		}
	}
	l.running--
	q.dropIfEmpty(l)
	q.admit()
}

func (q *queue) dropIfEmpty(l *lane) {
	if l.running == 0 && l.waiters.Len() == 0 {
		delete(q.lanes, l.key)
	}
}

// admit gives units their turn while the pool has room. The caller holds mu.
func (q *queue) admit() {
	for now := time.Now(); ; {
		var next *waiter
		for _, l := range q.lanes {
			if w := l.next(now); w != nil && (next == nil || w.arrived.Before(next.arrived)) {
				next = w
			}
		}
		// This is stored before the room is read, and wake does the reverse, so one
		// of the two sees the other.
		q.ready.Store(next != nil)
		if next == nil || int(q.acquiring.Load()) > max(q.pool.Free(), 0) {
			return
		}
		for e := next.place.Prev(); e != nil && !waiterAt(e).passed; e = e.Prev() {
			waiterAt(e).passed = true
		}
		q.grant(next, now)
	}
}

func (q *queue) grant(w *waiter, now time.Time) {
	q.acquiring.Add(1)
	w.lane.running++
	w.lane.remove(w)
	w.admitted = now
	close(w.turn)
}

func waiterAt(e *list.Element) *waiter { return e.Value.(*waiter) }

func (l *lane) full() bool { return l.key.capped && l.running >= l.maxConns }

// next returns the oldest unit that is not late or, if all are, the newest, which
// has the best chance. It returns nil if no unit of the lane may go.
func (l *lane) next(now time.Time) *waiter {
	if l.waiters.Len() == 0 || l.full() {
		return nil
	}
	for ; l.first != nil; l.first = l.first.Next() {
		if w := waiterAt(l.first); w.left(now) >= l.need.share {
			return w
		}
	}
	return waiterAt(l.waiters.Back())
}

func (l *lane) remove(w *waiter) {
	if l.first == w.place {
		l.first = w.place.Next()
	}
	l.waiters.Remove(w.place)
}
