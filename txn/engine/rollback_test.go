package engine_test

import (
	"context"
	"io/fs"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A savepoint gives up while a goroutine of its own is setting another, and the
// cancel request comes too late to stop that.
func TestASavepointSetInsideOneThatIsUnwindingLeavesLaterWorkAlone(t *testing.T) {
	for range 20 {
		sent, cancelled := make(chan struct{}), make(chan struct{})
		r := newRig(t, 1, txn.Config{})
		r.cancel = sync.OnceValue(func() error { close(cancelled); return nil })
		var orphan sync.WaitGroup
		require.NoError(t, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute}, func(ctx context.Context) error {
			_ = r.RunInTx(ctx, step, func(ctx context.Context) error {
				r.savepoint = sync.OnceValue(func() error { close(sent); <-cancelled; return nil })
				orphan.Go(func() { assert.Error(t, r.RunInTx(ctx, step, nothing)) })
				<-sent
				return errBoom
			})
			return r.RunInTx(ctx, txn.Spec{}, func(ctx context.Context) error {
				return r.RunInTx(ctx, txn.Spec{}, func(ctx context.Context) error {
					assert.Equal(t, errBoom, r.RunInTx(ctx, step, func(ctx context.Context) error {
						_, err := r.Do(ctx, "", func(*engine.Statement) error { return r.act("write", func() error { orphan.Wait(); return nil }) })
						require.NoError(t, err)
						return errBoom
					}))
					return nil
				})
			})
		}))
		assert.Equal(t, []string{"rollback to txbound_1", "savepoint txbound_1", "write", "rollback to txbound_1", "commit", "release"},
			r.events[slices.Index(r.events, "rollback to txbound_1"):])
	}
}

func TestAnErrorThatPanicsWhenUnwrappedStillRollsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		assert.Panics(t, func() {
			_ = r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				return r.RunInTx(ctx, txn.Spec{Timeout: ms}, func(ctx context.Context) error {
					<-ctx.Done()
					return (*fs.PathError)(nil)
				})
			})
		})
		assert.Equal(t, []string{"acquire", "rollback", "release"}, r.events)
	})
}
