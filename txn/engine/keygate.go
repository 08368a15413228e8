package engine

import (
	"context"
	"fmt"
	"sync"

	"github.com/txbound/txbound/txn/internal/link"
)

// A keyGate lets one call of txn.Once at a time ask the server for a key. Repeats
// of a slow call would otherwise each hold a connection while they wait for it.
type keyGate struct {
	mu     sync.Mutex
	asking map[gateKey]asker
}

// An asker is the call of txn.Once whose turn it is.
type asker struct {
	claim    *link.Claim
	answered chan struct{} // closed when the server has answered
}

type gateKey struct{ name, key, settings string }

// enter waits for the turn of the Once that ctx is for, if any. The caller must
// call leave, and may do so more than once.
func (g *keyGate) enter(ctx context.Context, settings []Setting) (leave func(), err error) {
	c, _ := ctx.Value(link.ClaimKey{}).(*link.Claim)
	if c == nil || c.NoWait || c.Asked.Load() {
		return func() {}, nil
	}
	key := gateKey{name: c.Name, key: c.Key}
	if len(settings) > 0 {
		key.settings = fmt.Sprint(settings)
	}
	for {
		g.mu.Lock()
		first, taken := g.asking[key]
		if !taken {
			first = asker{c, make(chan struct{})}
			g.asking[key] = first
		}
		g.mu.Unlock()
		if taken && first.claim == c { // a detached unit, started on the way to the claim
			return func() {}, nil
		}
		if !taken {
			return sync.OnceFunc(func() {
				g.mu.Lock()
				defer g.mu.Unlock()
				delete(g.asking, key)
				close(first.answered)
			}), nil
		}
		select {
		case <-first.answered:
		case <-ctx.Done():
			return func() {}, ctx.Err()
		}
	}
}
