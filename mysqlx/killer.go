package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A killer holds the side connections that send KILL. They are outside the pool,
// so that they work when it is exhausted. A few are kept ready for each server
// behind the address, and more are opened while KILLs are queueing.
type killer struct {
	connector driver.Connector
	pool      *sql.DB // lends an idle connection when the server has no room for another

	life    context.Context // ends when the killer is closed
	end     context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex // guards what follows, and orders spawn against close
	idle      []*sideConn
	busy      int           // connections in use or being opened
	waiting   int           // calls of take
	arrived   chan struct{} // closed and replaced when a connection becomes idle
	keepAlive sync.Once
}

// A sideConn is a connection that sends KILL.
type sideConn struct {
	driverConn
	node   string // empty until known
	broken bool
}

const (
	sideConns     = 2                     // how many stay open for each server
	queueLimit    = 50 * time.Millisecond // how long a KILL waits for one of those before it opens its own
	longestSilent = 30 * time.Second      // how long they go without traffic
)

func newKiller(c driver.Connector, pool *sql.DB) *killer {
	k := &killer{connector: c, pool: pool, arrived: make(chan struct{})}
	k.life, k.end = context.WithCancel(context.Background())
	return k
}

// spawn runs fn in the background, unless the killer is closed.
func (k *killer) spawn(fn func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.life.Err() == nil {
		k.running.Go(fn)
	}
}

// withSide calls use with a connection that leads to node, or else with a new one.
func (k *killer) withSide(ctx context.Context, node string, use func(*sideConn) error) error {
	side, err := k.take(ctx, node)
	if err == nil {
		defer k.put(side)
		return use(side)
	}
	if isFull(err) {
		if held, noneIdle := takeIdle(ctx, k.pool); noneIdle == nil {
			defer func() { _ = held.Close() }()
			return held.Raw(func(raw any) error {
				s := raw.(*session)
				return use(&sideConn{driverConn: s.driverConn, node: s.target.node})
			})
		}
	}
	return fmt.Errorf("connecting for KILL: %w", err)
}

// take returns an idle connection that may lead to node. If it has to wait, it also opens one.
func (k *killer) take(ctx context.Context, node string) (*sideConn, error) {
	wait := queueLimit
	if k.count(&k.waiting, 1) <= sideConns {
		wait = 0
	}
	defer k.count(&k.waiting, -1)

	dialNow, dialed := time.After(wait), make(chan error, 1)
	for {
		side, arrived := k.takeIdle(ctx, node)
		if side != nil {
			return side, nil
		}
		select {
		case <-arrived:
		case <-dialNow:
			k.count(&k.busy, 1)
			k.running.Go(func() { dialed <- k.dial(ctx) })
		case err := <-dialed:
			if err != nil {
				return nil, err
			}
			dialNow = time.After(queueLimit) // in case another KILL gets to it first
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// count adds n to busy or waiting, and returns the sum of the two.
func (k *killer) count(counter *int, n int) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	*counter += n
	return k.busy + k.waiting
}

// dial adds an idle connection. It goes on after ctx has ended, for the sake of
// the next KILL, unless the killer is closed.
func (k *killer) dial(ctx context.Context) error {
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectLimit)
	defer cancel()
	context.AfterFunc(ctx, func() {
		defer context.AfterFunc(k.life, cancel)()
		<-limit.Done()
	})
	side, err := k.connect(limit)
	k.put(side)
	return err
}

func (k *killer) connect(ctx context.Context) (*sideConn, error) {
	raw, err := k.connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &sideConn{driverConn: driverConn{raw}}, nil
}

// takeIdle returns an idle connection that may lead to node or, if there is none, a
// channel that is closed when that may have changed.
func (k *killer) takeIdle(ctx context.Context, node string) (*sideConn, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, side := range slices.Backward(k.idle) {
		if side.node != node && side.node != "" {
			continue
		}
		k.idle = slices.Delete(k.idle, i, i+1)
		if side.ResetSession(ctx) == nil {
			k.busy++
			return side, nil
		}
		_ = side.Close()
	}
	return nil, k.arrived
}

// put gives back a connection that counts as busy. It is nil if it could not be opened.
func (k *killer) put(side *sideConn) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.busy--
	if side != nil {
		k.idle = append(k.idle, side)
		close(k.arrived)
		k.arrived = make(chan struct{})
	}
	idle, perNode := len(k.idle), make(map[string]int)
	k.idle = slices.DeleteFunc(k.idle, func(side *sideConn) bool {
		perNode[side.node]++
		kept := perNode[side.node]
		if side.node == "" { // it was opened for a KILL that another connection sent
			kept = idle
		}
		unwanted := side.broken || kept > sideConns+k.waiting
		if unwanted {
			_ = side.Close()
		}
		return unwanted
	})
}

// warm opens a connection ahead of need, so that the first KILL does not wait for
// a handshake or find the account at its connection limit. A failure is reported
// by the KILL that meets it. idleLimit is the server's wait_timeout.
func (k *killer) warm(ctx context.Context, node string, idleLimit time.Duration) {
	k.keepAlive.Do(func() { k.spawn(func() { k.pingEvery(min(max(idleLimit, time.Second)/3, longestSilent), node) }) })
	k.mu.Lock()
	ready := k.busy > 0 || slices.ContainsFunc(k.idle, func(side *sideConn) bool { return side.node == node })
	if !ready {
		k.busy++
	}
	k.mu.Unlock()
	if ready {
		return
	}
	side, err := k.connect(ctx)
	if err == nil {
		_ = side.checkNode(ctx, node) // one that leads to another server is of use too
	}
	k.put(side)
}

// pingEvery keeps the idle connections from being timed out by the server or the
// network, and opens another if all are lost.
func (k *killer) pingEvery(interval time.Duration, node string) {
	for {
		select {
		case <-time.After(interval):
		case <-k.life.Done():
			return
		}
		k.mu.Lock()
		sides := k.idle
		k.idle, k.busy = nil, k.busy+len(sides)
		k.mu.Unlock()

		ctx, cancel := context.WithTimeout(k.life, 5*time.Second)
		alive := false
		for _, side := range sides {
			side.broken = side.Ping(ctx) != nil
			alive = alive || !side.broken
			k.put(side)
		}
		if !alive && k.pool.Stats().OpenConnections > 0 {
			k.warm(ctx, node, 0)
		}
		cancel()
	}
}

func (k *killer) dropIdle() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, side := range k.idle {
		_ = side.Close()
	}
	k.idle = nil
}

// close gives each session that is being followed up one more try.
func (k *killer) close() {
	k.mu.Lock()
	k.end()
	k.mu.Unlock()
	k.running.Wait()
	k.dropIdle()
}
