package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
)

// An Explainer is a [Pool] that can serve txn.Config.Explain.
type Explainer interface {
	// LockWaits lists the sessions that are waiting for a lock. It works when the
	// pool is full, and the engine makes one call at a time.
	LockWaits(ctx context.Context) ([]LockWait, error)
}

// A LockWait is a session and one that is in its way, which may be waiting too.
type LockWait struct {
	Waiter  Session
	Blocker txn.Blocker
}

// A Session identifies a connection's session on the server.
type Session struct {
	ID  int64  // as the server's activity view shows it, or 0 if that is not known
	Key string // what marks it in a [LockWait]
}

const (
	// A statement's blocker is looked for when it has this much left: a quarter of its
	// time, within these bounds.
	shortestLead, longestLead = 10 * time.Millisecond, 250 * time.Millisecond

	lookUpLimit = time.Second
	// InnoDB renews its list of transactions only when nobody has read that for 100 ms.
	lookUpPause = 120 * time.Millisecond
)

// lockWatch holds the latest list of lock waits. All units share each look-up, so
// a storm of timeouts costs the server no more than a few a second.
type lockWatch struct {
	mu      sync.Mutex
	waits   []LockWait
	asked   time.Time // when the look-up that found them was sent
	wanted  bool      // a unit has asked since the last look-up was sent
	running bool
}

// watchLocks arranges a look-up shortly before st's deadline. The caller holds mu.
func (a *attempt) watchLocks(st *Statement) {
	if !a.call.engine.cfg.Explain {
		return
	}
	left := st.deadline.Sub(st.start)
	due := left - min(max(left/4, shortestLead), longestLead, left/2)
	if a.explain == nil {
		a.explain = time.AfterFunc(due, a.findBlocker)
	} else {
		a.explain.Reset(due)
	}
}

func (a *attempt) findBlocker() {
	e := a.call.engine
	pool, ok := e.pool.(Explainer)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !ok || a.stmt == nil {
		return
	}
	w := e.locks
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wanted = true; !w.running {
		w.running = true
		e.work.background.Go(func() { w.lookUp(pool) })
	}
}

// lookUp runs until no unit wants a newer list. An error only costs the detail.
func (w *lockWatch) lookUp(pool Explainer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.wanted {
		w.wanted = false
		w.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), lookUpLimit)
		asked := time.Now()
		waits, _ := pool.LockWaits(ctx)
		cancel()
		w.mu.Lock()
		w.waits, w.asked = waits, asked
		w.mu.Unlock()
		time.Sleep(lookUpPause)
		w.mu.Lock()
	}
	w.running = false
}

// explain adds to e who was in a session's way, if that was seen after since. It never waits.
func (w *lockWatch) explain(e *txn.Error, session Session, since time.Time) {
	w.mu.Lock()
	waits, asked := w.waits, w.asked
	w.mu.Unlock()
	i := slices.IndexFunc(waits, func(wait LockWait) bool { return wait.Waiter.Key == session.Key })
	if i < 0 || !asked.After(since) {
		return
	}
	e.Session = waits[i].Waiter.ID // behind a pooler, this is the only way to know it
	// Those ahead of it in the queue are not to blame, so go on to one that is not waiting.
	const longestChain = 16 // a deadlock has no end
	for steps := 0; i >= 0 && steps < longestChain; steps++ {
		e.Blocker = new(waits[i].Blocker)
		i = slices.IndexFunc(waits, func(wait LockWait) bool { return wait.Waiter.ID == e.Blocker.Session })
	}
}
