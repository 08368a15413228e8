package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A jumpyPool runs application code that panics, as a pool's hook or a tracer may.
type jumpyPool struct {
	*rig
	inAcquire bool
}

func (p *jumpyPool) Acquire(ctx context.Context) (engine.Conn, error) {
	if p.inAcquire {
		panic(errBoom)
	}
	_, err := p.rig.Acquire(ctx)
	return jumpyConn{rigConn{p.rig}}, err
}

func (*jumpyPool) Claim(context.Context, *engine.Record) (*engine.Record, error) { return nil, nil } //nolint:nilnil // the key is free
func (*jumpyPool) Store(context.Context, engine.Record) error                    { return nil }

type jumpyConn struct{ rigConn }

func (jumpyConn) HoldsMany() bool                        { return true }
func (jumpyConn) Flush(context.Context, time.Time) error { panic(errBoom) }

func newJumpyEngine(t *testing.T) (*jumpyPool, *engine.Engine) {
	t.Helper()
	pool := &jumpyPool{rig: newRig(t, 1, txn.Config{})}
	e, err := engine.New(pool, txn.Config{})
	require.NoError(t, err)
	return pool, e
}

func TestPanicWhileQueuedWritesAreSentStillEndsTheUnit(t *testing.T) {
	pool, e := newJumpyEngine(t)
	require.PanicsWithValue(t, errBoom, func() {
		_ = e.RunInTx(t.Context(), spec, func(ctx context.Context) error {
			return txn.AfterRollback(ctx, func(context.Context) { pool.note("hook") })
		})
	})
	require.Equal(t, []string{"acquire", "rollback", "release", "hook"}, pool.events)
}

func TestPanicInThePoolKeepsNeitherKeyNorSlot(t *testing.T) {
	pool, e := newJumpyEngine(t)
	once := func() error {
		_, err := txn.Once(t.Context(), e, txn.Spec{Name: "order", Timeout: time.Second, MaxConns: 1}, "key",
			func(context.Context) (int, error) { return 0, errBoom })
		return err
	}
	pool.inAcquire = true
	require.PanicsWithValue(t, errBoom, func() { _ = once() })
	pool.inAcquire = false
	require.ErrorIs(t, once(), errBoom)
}
