package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
	"github.com/txbound/txbound/txn/txntest"
)

// TestGoroutinesInOneUnit runs random work on several goroutines of a unit. What is
// stored must be exactly the writes that were told so, by every unit around them.
func TestGoroutinesInOneUnit(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(2000) {
		l := &ledger{t: t, rig: newRig(t, 1, txn.Config{})}
		var err error
		l.engine, err = engine.New(l, txn.Config{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		random := rand.New(rand.NewPCG(seed, 0))
		if random.IntN(10) == 0 {
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			l.strays.Go(func() { _ = l.engine.Shutdown(ended) })
		}
		var told []int64
		err = l.engine.RunInTx(t.Context(), txn.Spec{Name: "order", Timeout: time.Minute, Attempts: 2, MaxConns: 1}, func(ctx context.Context) error {
			told = l.work(ctx, random, 0)
			return nil
		})
		l.strays.Wait()
		if err != nil {
			told = nil
		}
		require.NotErrorIs(t, err, txn.ErrTimeout, "seed %d", seed)
		require.ElementsMatch(t, told, l.stored, "seed %d: %v", seed, err)
		require.Empty(t, l.slots, "seed %d", seed)
		require.False(t, t.Failed(), "seed %d", seed)
		outcomes[err == nil]++
	}
	require.Greater(t, min(outcomes[true], outcomes[false]), 100)
}

// A ledger is a pool whose transactions store numbers.
type ledger struct {
	*rig
	t      *testing.T
	engine *engine.Engine
	strays sync.WaitGroup // goroutines that no callback waits for
	next   atomic.Int64
	stored []int64
}

// work returns the writes that it was told are kept.
func (l *ledger) work(ctx context.Context, random *rand.Rand, depth int) (kept []int64) {
	var siblings sync.WaitGroup
	var theirs [4][]int64
	for i := range 1 + random.IntN(len(theirs)) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		switch n := random.IntN(100); {
		case n < 30 || depth == 3:
			kept = append(kept, l.write(ctx, own.IntN(2) == 0, nil)...)
		case n < 55:
			siblings.Go(func() { theirs[i] = l.work(ctx, own, depth+1) })
		case n < 90:
			kept = append(kept, l.nest(ctx, own, depth+1)...)
		case n < 93:
			l.write(ctx, false, errBoom)
			_, _ = l.engine.Do(ctx, "ROLLBACK TO", func(st *engine.Statement) error { return st.Conn().(*ledgerConn).use(nil) })
		case n < 95:
			l.write(ctx, false, txntest.ErrConflict)
		default:
			l.strays.Go(func() {
				_ = l.engine.RunInTx(context.WithoutCancel(ctx), txn.Spec{}, func(inner context.Context) error {
					runtime.Gosched()
					_, err := l.engine.Do(inner, "", func(st *engine.Statement) error { return st.Conn().(*ledgerConn).use(nil) })
					short, cancel := context.WithCancel(inner)
					cancel()
					if err != nil {
						l.write(short, false, nil)
					}
					return err
				})
			})
			runtime.Gosched()
		}
	}
	siblings.Wait()
	return append(kept, slices.Concat(theirs[:]...)...)
}

func (l *ledger) nest(ctx context.Context, random *rand.Rand, depth int) (kept []int64) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var result error
	switch random.IntN(10) {
	case 0:
		result = errBoom
	case 1:
		l.strays.Go(cancel)
	}
	fn := func(ctx context.Context) error {
		kept = l.work(ctx, random, depth)
		return result
	}
	var err error
	if kind := random.IntN(4); kind < 2 {
		err = l.engine.RunInTx(ctx, []txn.Spec{{}, step}[kind], fn)
	} else {
		begin := []func(context.Context, txn.Spec) (*engine.Unit, error){l.engine.Begin, l.engine.BeginForORM}[kind-2]
		var tx *engine.Unit
		if tx, err = begin(ctx, txn.Spec{}); err == nil {
			err = tx.Abort(fn(tx.Adopt(context.Background())))
		}
	}
	if err != nil {
		return nil
	}
	return kept
}

// write stores a number, or comes to result. It reads a row of any results, and leaves the rest.
func (l *ledger) write(ctx context.Context, rows bool, result error) []int64 {
	n := l.next.Add(1)
	st, err := l.engine.Do(ctx, "", func(st *engine.Statement) error {
		c := st.Conn().(*ledgerConn)
		if result != nil {
			return errors.Join(result, c.use(nil))
		}
		if rows {
			st.Keep(bufferer(func() error { return c.use(nil) }))
		}
		return c.use(func() { c.writes = append(c.writes, n) })
	})
	if err != nil {
		if cause, ok := errors.AsType[*txn.Error](err); ok {
			assert.NotNil(l.t, cause, "a statement was refused for no cause")
		}
		return nil
	}
	if rows {
		_, _ = st.Read(func() (bool, error) { return true, st.Conn().(*ledgerConn).use(nil) })
	}
	return []int64{n}
}

func (l *ledger) Acquire(ctx context.Context) (engine.Conn, error) {
	if _, err := l.rig.Acquire(ctx); err != nil {
		return nil, err
	}
	return &ledgerConn{rigConn: rigConn{l.rig}, ledger: l}, nil
}

type ledgerConn struct {
	rigConn
	ledger     *ledger
	inUse      atomic.Bool // stays set once it is released
	writes     []int64
	savepoints []ledgerSavepoint
}

type ledgerSavepoint struct {
	name   string
	writes int
}

// use calls f, unless it is nil, and checks that nobody else has the connection.
func (c *ledgerConn) use(f func()) error {
	if !assert.False(c.ledger.t, c.inUse.Swap(true), "the connection is in use, or released") {
		return errLost
	}
	defer c.inUse.Store(false)
	if runtime.Gosched(); f != nil {
		f()
	}
	return nil
}

// pop removes a savepoint and those set after it, and returns how many writes came before it.
func (c *ledgerConn) pop(name string) int {
	for i, s := range slices.Backward(c.savepoints) {
		if s.name == name {
			c.savepoints = c.savepoints[:i]
			return s.writes
		}
	}
	c.ledger.t.Errorf("there is no savepoint %s", name)
	return 0
}

func (c *ledgerConn) Savepoint(_ context.Context, _ time.Time, name string) error {
	return c.use(func() { c.savepoints = append(c.savepoints, ledgerSavepoint{name, len(c.writes)}) })
}

func (c *ledgerConn) ReleaseSavepoint(name string) { _ = c.use(func() { c.pop(name) }) }

func (c *ledgerConn) RollbackTo(_ context.Context, name string) error {
	return c.use(func() { c.writes = c.writes[:c.pop(name)] })
}

func (c *ledgerConn) Rollback(context.Context) error { return c.use(func() { c.writes = nil }) }

func (c *ledgerConn) Commit(context.Context) (bool, error) {
	return true, c.use(func() { c.ledger.stored = append(c.ledger.stored, c.writes...) })
}

func (c *ledgerConn) Release(reuse bool) bool {
	assert.False(c.ledger.t, c.inUse.Swap(true), "the connection is in use, or released")
	return c.rigConn.Release(reuse)
}
