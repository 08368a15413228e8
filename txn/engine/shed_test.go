package engine_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// sleep is time.Sleep that stops with its unit.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// work runs a unit that keeps its connection for d.
func (r *rig) work(spec txn.Spec, d time.Duration) error {
	return r.RunInTx(context.Background(), spec, func(ctx context.Context) error { return sleep(ctx, d) })
}

// queue runs an empty unit while someone else has the pool's one connection for wait.
func (r *rig) queue(spec txn.Spec, wait time.Duration) txn.Report {
	var holder sync.WaitGroup
	defer holder.Wait()
	r.slots <- struct{}{}
	holder.Go(func() { time.Sleep(wait); <-r.slots })
	_ = r.work(spec, 0)
	return r.last()
}

func TestQueuedUnitLeavesWhenLessThanItsMinTimeoutIsLeft(t *testing.T) {
	for least, want := range map[time.Duration]txn.Outcome{0: txn.TimedOut, 300 * ms: txn.Shed} {
		for ahead := range 3 {
			bubble(t, least.String()+" behind "+strconv.Itoa(ahead), func(t *testing.T) {
				r, spec := newRig(t, 1, txn.Config{}), txn.Spec{Name: "order", Timeout: time.Second, MinTimeout: least}
				assert.Equal(t, txn.Committed, r.queue(spec, time.Second-least-1).Outcome, "with just enough left")

				var others sync.WaitGroup
				defer others.Wait()
				for range 1 + ahead {
					others.Go(func() { assert.NoError(t, r.work(txn.Spec{Timeout: time.Minute}, 2*time.Second)) })
				}
				synctest.Wait()
				err := r.work(spec, 0)
				assert.ErrorIs(t, err, txn.ErrTimeout)
				assert.ErrorContains(t, err, "in pool wait")
				assert.Equal(t, want, r.last().Outcome)
				assert.Equal(t, time.Second-least, r.last().PoolWait)
				assert.Zero(t, r.last().Attempts)
			})
		}
	}
}

func TestNothingIsShedWhileAConnectionIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		for maxConns := range 2 {
			impatient := txn.Spec{Name: "order", Timeout: time.Second, MinTimeout: time.Second, MaxConns: maxConns}
			assert.Equal(t, txn.Shed, r.queue(impatient, ms).Outcome)
			for range 100 {
				require.NoError(t, r.work(impatient, ms))
			}
		}
	})
}

// A slowPool takes a while to hand over a connection that it has already set aside.
type slowPool struct{ *rig }

func (p slowPool) Acquire(ctx context.Context) (engine.Conn, error) {
	conn, err := p.rig.Acquire(ctx)
	time.Sleep(10 * ms)
	return conn, err
}

func TestNothingIsShedWhileOthersAreCollectingTheirConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, err := engine.New(slowPool{newRig(t, 3, txn.Config{})}, txn.Config{})
		require.NoError(t, err)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				assert.NoError(t, e.RunInTx(t.Context(), txn.Spec{Timeout: time.Second, MinTimeout: time.Second}, nothing))
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}

func TestUnitsOfAllNamesAreServedInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		var callers sync.WaitGroup
		var want, got []int
		for i := range 50 {
			want = append(want, i)
			callers.Go(func() {
				spec := txn.Spec{Name: strconv.Itoa(i % 7), Timeout: time.Duration(60-i) * time.Minute, MaxConns: i % 2 * 9}
				assert.NoError(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
					got = append(got, i)
					return sleep(ctx, time.Second)
				}))
			})
			time.Sleep(ms)
		}
		callers.Wait()
		assert.Equal(t, want, got)
		assert.Zero(t, r.Lanes())
	})
}

func TestMaxConnsNeedsAName(t *testing.T) {
	assert.ErrorContains(t, txn.Spec{Timeout: time.Second, MaxConns: 1}.Validate(0), "Spec.MaxConns needs a Spec.Name")
}

func TestMaxConnsHoldsBackItsOwnNameOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, export := newRig(t, 3, txn.Config{}), txn.Spec{Name: "export", Timeout: 2500 * ms, MaxConns: 2}
		var callers sync.WaitGroup
		var committed atomic.Int32
		for range 8 {
			callers.Go(func() {
				if r.work(export, time.Second) == nil {
					committed.Add(1)
				}
			})
		}
		synctest.Wait()
		assert.Equal(t, 1, r.Free())
		require.NoError(t, r.work(spec, ms))
		assert.Zero(t, r.last().PoolWait)

		brief := export
		brief.Timeout = 100 * ms
		err := r.work(brief, 0)
		assert.ErrorIs(t, err, txn.ErrTimeout)
		assert.ErrorContains(t, err, "Spec.MaxConns allows (2)")
		assert.Equal(t, txn.Shed, r.last().Outcome)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		assert.ErrorIs(t, r.RunInTx(ctx, export, nothing), context.Canceled)
		assert.Equal(t, txn.Canceled, r.last().Outcome)

		callers.Wait()
		assert.EqualValues(t, 4, committed.Load(), "two at a time, for two seconds")
		assert.Zero(t, r.Lanes())
	})
}

func TestMaxConnsIsFreedWithTheConnection(t *testing.T) {
	one := txn.Spec{Name: "export", Timeout: time.Second, MaxConns: 1, Attempts: 2}
	for name, use := range map[string]func(*testing.T, *rig){
		"by a callback that is stuck": func(t *testing.T, r *rig) {
			assert.ErrorIs(t, r.RunInTx(t.Context(), one, func(context.Context) error {
				time.Sleep(1100 * ms)
				assert.NoError(t, r.work(one, 0))
				return nil
			}), txn.ErrTimeout)
		},
		"before hooks": func(t *testing.T, r *rig) {
			assert.NoError(t, r.RunInTx(t.Context(), one, func(ctx context.Context) error {
				return txn.AfterCommit(ctx, func(context.Context) { assert.NoError(t, r.work(one, 0)) })
			}))
		},
		"by a panic": func(t *testing.T, r *rig) {
			assert.Panics(t, func() { _ = r.RunInTx(t.Context(), one, func(context.Context) error { panic("boom") }) })
		},
		"between attempts": func(t *testing.T, r *rig) {
			assert.ErrorIs(t, r.RunInTx(t.Context(), one, func(ctx context.Context) error { return r.statement(ctx, errStale) }), errStale)
			assert.Equal(t, 2, r.last().Attempts)
		},
		"by failed pings": func(t *testing.T, r *rig) {
			r.idle = func() time.Duration { return time.Hour }
			r.ping = func(ctx context.Context) error { return sleep(ctx, time.Hour) }
			assert.ErrorIs(t, r.work(one, 0), txn.ErrTimeout)
			time.Sleep(time.Second)
			r.idle = func() time.Duration { return 0 }
		},
		"and not taken again by a nested unit": func(t *testing.T, r *rig) {
			assert.NoError(t, r.RunInTx(t.Context(), one, func(ctx context.Context) error { return r.RunInTx(ctx, one, nothing) }))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, 2, txn.Config{})
			use(t, r)
			assert.Zero(t, r.Lanes())
			assert.NoError(t, r.work(one, 0))
		})
	}
}
