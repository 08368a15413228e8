// Package txntest runs units with no database. It uses only the standard library.
package txntest

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A Runner is a [txn.Runner] with no database, for testing use cases whose
// repositories are fakes. It is the real engine, so budgets, nesting, hooks and
// [txn.Once] behave as in production. It works under testing/synctest.
type Runner struct {
	pool *memoryPool
}

// NewRunner returns a Runner with an empty key table. It panics if cfg is invalid.
func NewRunner(cfg txn.Config) *Runner {
	pool := &memoryPool{keys: make(map[keyID]*memoryKey)}
	e, err := engine.New(pool, cfg)
	if err != nil {
		panic(err)
	}
	pool.engine = e
	return &Runner{pool}
}

// RunInTx implements [txn.Runner].
func (r *Runner) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	return r.pool.engine.RunInTx(ctx, spec, fn)
}

// Statement stands for one statement that comes to err. A fake repository calls
// it to get a real one's checks: it fails with no unit or no time left, and an
// error fails the unit.
func (r *Runner) Statement(ctx context.Context, err error) error {
	_, err = r.pool.engine.Do(ctx, "", func(*engine.Statement) error { return err })
	return err
}

// LoseNextCommitReply makes the next commit take effect but go unanswered.
func (r *Runner) LoseNextCommitReply() {
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	r.pool.lostReplies++
}

// ErrConflict stands for a serialization failure when given to [Runner.Statement].
var ErrConflict = errors.New("txntest: serialization failure")

// memoryPool implements engine.Pool.
type memoryPool struct {
	engine *engine.Engine

	mu          sync.Mutex
	keys        map[keyID]*memoryKey
	lostReplies int
}

type keyID struct{ name, key string }

type memoryKey struct {
	engine.Record
	created time.Time
	owner   *memoryConn   // nil once committed
	settled chan struct{} // closed when owner lets go
}

func (p *memoryPool) Acquire(context.Context) (engine.Conn, error) {
	return &memoryConn{pool: p, savepoints: make(map[string]int)}, nil
}

func (*memoryPool) Stats() txn.PoolStats { return txn.PoolStats{} }

// Code reads a PostgreSQL error that a fake repository has made.
func (*memoryPool) Code(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

func (*memoryPool) Free() int { return math.MaxInt32 }
func (*memoryPool) DropIdle() {}

// locked runs f as a statement of the unit in ctx, with the key table locked.
func (p *memoryPool) locked(ctx context.Context, f func(*memoryConn)) error {
	_, err := p.engine.Do(ctx, "", func(st *engine.Statement) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		f(st.Conn().(*memoryConn))
		return nil
	})
	return err
}

func (p *memoryPool) Claim(ctx context.Context, r *engine.Record) (held *engine.Record, err error) {
	id := keyID{string(r.Name), string(r.Key)}
	for {
		var rival chan struct{}
		err := p.locked(ctx, func(c *memoryConn) {
			switch k := p.keys[id]; {
			case k == nil:
				p.keys[id] = &memoryKey{Record: *r, created: time.Now(), owner: c, settled: make(chan struct{})}
				c.claimed = append(c.claimed, id)
			case k.owner == nil || k.owner == c:
				held = new(k.Record)
			default:
				rival = k.settled
			}
		})
		if rival != nil && r.NoWait {
			return nil, txn.ErrKeyBusy
		}
		if err != nil || rival == nil {
			return held, err
		}
		select {
		case <-rival:
		case <-ctx.Done():
		}
	}
}

func (*memoryPool) Unclaim(context.Context, engine.Record) (bool, error) { return false, nil }

func (p *memoryPool) Store(ctx context.Context, r engine.Record) error {
	return p.locked(ctx, func(*memoryConn) { p.keys[keyID{string(r.Name), string(r.Key)}].Result = r.Result })
}

func (p *memoryPool) Prune(ctx context.Context, age time.Duration, limit int) (n int64, err error) {
	err = p.locked(ctx, func(*memoryConn) {
		for id, k := range p.keys {
			if n < int64(limit) && k.owner == nil && time.Since(k.created) > age {
				delete(p.keys, id)
				n++
			}
		}
	})
	return n, err
}

// memoryConn implements engine.Conn. Its transaction holds nothing but keys.
type memoryConn struct {
	pool       *memoryPool
	claimed    []keyID
	savepoints map[string]int // how many keys had been claimed
}

// settle lets go of the keys claimed after the first n.
func (c *memoryConn) settle(n int, keep bool) {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	for _, id := range c.claimed[n:] {
		k := c.pool.keys[id]
		k.owner = nil
		close(k.settled)
		if !keep {
			delete(c.pool.keys, id)
		}
	}
	c.claimed = c.claimed[:n]
}

func (c *memoryConn) Commit(context.Context) (bool, error) {
	c.settle(0, true)
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	if c.pool.lostReplies > 0 {
		c.pool.lostReplies--
		return false, errors.New("txntest: the reply was lost")
	}
	return true, nil
}

func (c *memoryConn) Rollback(context.Context) error {
	c.settle(0, false)
	return nil
}

func (c *memoryConn) Savepoint(_ context.Context, _ time.Time, name string) error {
	c.savepoints[name] = len(c.claimed)
	return nil
}

func (c *memoryConn) RollbackTo(_ context.Context, name string) error {
	c.settle(c.savepoints[name], false)
	return nil
}

func (*memoryConn) Diagnose(err error) engine.Fault {
	if errors.Is(err, ErrConflict) {
		return engine.Conflict
	}
	return engine.NoFault
}

func (*memoryConn) Session() engine.Session                   { return engine.Session{} }
func (*memoryConn) RollsBackTo(string) bool                   { return false }
func (*memoryConn) LastUsed() time.Time                       { return time.Now() }
func (*memoryConn) Ping(context.Context) error                { return nil }
func (*memoryConn) Begin(engine.Tx)                           {}
func (*memoryConn) Idle() bool                                { return true }
func (*memoryConn) Finish(_ context.Context, err error) error { return err }
func (*memoryConn) Flush(context.Context, time.Time) error    { return nil }
func (*memoryConn) ReleaseSavepoint(string)                   {}
func (*memoryConn) Cancel(context.Context) error              { return nil }
func (*memoryConn) Kill()                                     {}
func (*memoryConn) Release(reuse bool) bool                   { return reuse }
