package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/txbound/txbound/txn"
)

var errShutdown = fmt.Errorf("%w: it is being closed", txn.ErrUnavailable)

// work is all that an engine has in progress.
type work struct {
	background sync.WaitGroup // goroutines that a call has left behind
	waiting    atomic.Int32   // calls that want a connection

	mu       sync.Mutex
	calls    map[*call]struct{}
	sessions map[*session]struct{} // those that hold a connection
	state    workState
	drained  chan struct{} // closed once no call is left, and none can start

	stopWatching func() // from txn.Config.WatchPool; nil once it has been called
}

// A workState only ever increases.
type workState uint8

const (
	accepting workState = iota
	draining            // only the callback or hook of a running call may start another
	canceling
	closed
)

func newWork() *work {
	return &work{calls: make(map[*call]struct{}), sessions: make(map[*session]struct{}), drained: make(chan struct{})}
}

// Shutdown refuses new units, and waits for those that are running and for their
// hooks. If ctx ends first, it cancels them, waits for them to end, and returns
// ctx's error. A callback or hook that overruns its context by Grace is not waited
// for. The adapter closes its pool afterwards.
func (e *Engine) Shutdown(ctx context.Context) (err error) {
	w := e.work
	if w.advance(draining); !w.await(ctx) {
		err = ctx.Err()
		for _, c := range w.advance(canceling) {
			c.cancel(errShutdown)
		}
		<-w.drained
	}
	w.mu.Lock()
	sessions := slices.Collect(maps.Keys(w.sessions))
	stop := w.stopWatching
	w.stopWatching = nil
	w.mu.Unlock()
	if stop != nil {
		stop()
	}
	for _, s := range sessions {
		s.end(w)
	}
	w.background.Wait()
	return err
}

// await reports whether the calls ended before ctx did.
func (w *work) await(ctx context.Context) bool {
	select {
	case <-w.drained:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state == closed
}

// advance moves on to the given state, and returns the calls that are running.
func (w *work) advance(state workState) []*call {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = max(w.state, state)
	w.closeIfDrained()
	return slices.Collect(maps.Keys(w.calls))
}

func (w *work) closeIfDrained() {
	if w.state != accepting && w.state != closed && len(w.calls) == 0 {
		w.state = closed
		close(w.drained)
	}
}

// enter counts c as running, unless it is too late for that.
func (w *work) enter(c *call) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state != accepting {
		starter, _ := c.ctx.Context.Value(w).(*call)
		if _, running := w.calls[starter]; !running || w.state != draining {
			return false
		}
	}
	w.calls[c] = struct{}{}
	return true
}

// leave tells Shutdown not to wait for c any longer. It may be called again.
func (c *call) leave() {
	w := c.engine.work
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.calls, c)
	w.closeIfDrained()
}

// remember has Shutdown end s. It returns false if Shutdown is past doing so.
func (w *work) remember(s *session) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sessions[s] = struct{}{}
	return w.state != closed
}

func (w *work) forget(s *session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.sessions, s)
}

// A callContext is the caller's context, which Shutdown can cancel too. Whatever
// derives from it tells enter which call is starting another.
type callContext struct {
	context.Context
	call *call
}

func (c *callContext) Value(key any) any {
	if key == c.call.engine.work {
		return c.call
	}
	return c.Context.Value(key)
}
