package engine

import (
	"context"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
)

// An Explainer is a [Pool] that can serve txn.Config.Explain.
type Explainer interface {
	// Blockers returns who is in the way of each session that waits for a lock, by
	// that session's [Session.Key]. It works when the pool is full, and the engine
	// makes one call at a time.
	Blockers(ctx context.Context) (map[string]txn.Blocker, error)
}

// A Session identifies a connection's session on the server.
type Session struct {
	ID  int64  // as the server's activity view shows it, or 0 if that is not known
	Key string // for [Explainer.Blockers]
}

const (
	// A statement's blocker is looked for when it has this much left: a quarter of its
	// time, within these bounds.
	shortestLead, longestLead = 10 * time.Millisecond, 250 * time.Millisecond

	lookUpLimit = time.Second
	lookUpPause = 20 * time.Millisecond
)

// lockWatch holds the latest list of lock waits. All units share each look-up, so
// a storm of timeouts costs the server no more than a few a second.
type lockWatch struct {
	mu       sync.Mutex
	blockers map[string]txn.Blocker
	asked    time.Time // when the look-up that found them was sent
	wanted   bool      // a unit has asked since the last look-up was sent
	running  bool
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
		blockers, _ := pool.Blockers(ctx)
		cancel()
		w.mu.Lock()
		w.blockers, w.asked = blockers, asked
		w.mu.Unlock()
		time.Sleep(lookUpPause)
		w.mu.Lock()
	}
	w.running = false
}

// blocker returns who was in a session's way, if that was seen after since. It never waits.
func (w *lockWatch) blocker(session Session, since time.Time) *txn.Blocker {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b, ok := w.blockers[session.Key]; ok && w.asked.After(since) {
		return &b
	}
	return nil
}
