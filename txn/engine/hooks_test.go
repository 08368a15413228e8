package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

// hooks registers one of each kind, which note "+name" on commit and "-name" on rollback.
func (r *rig) hooks(ctx context.Context, t *testing.T, name string) {
	assert.NoError(t, txn.AfterCommit(ctx, func(context.Context) { r.note("+" + name) }))
	assert.NoError(t, txn.AfterRollback(ctx, func(context.Context) { r.note("-" + name) }))
}

func TestHooksRunInOrderAfterRelease(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*rig, context.Context) error
		want []string
	}{
		"commit":   {func(*rig, context.Context) error { return nil }, []string{"commit", "release", "+a", "-b", "+c"}},
		"rollback": {func(*rig, context.Context) error { return errBoom }, []string{"rollback", "release", "-a", "-b", "-c"}},
		"panic":    {func(*rig, context.Context) error { panic(errBoom) }, []string{"rollback", "release", "-a", "-b", "-c"}},
		"timeout": {
			func(*rig, context.Context) error { time.Sleep(1500 * ms); return nil },
			[]string{"rollback", "release", "-a", "-b", "-c"},
		},
		"unknown": {
			func(r *rig, _ context.Context) error {
				r.commit = func() (bool, error) { return false, errBoom }
				return nil
			},
			[]string{"commit", "release"},
		},
		"partial": {
			func(r *rig, ctx context.Context) error { return r.statement(ctx, txn.ErrPartialCommit) },
			[]string{"rollback", "release"},
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, 1, txn.Config{})
			defer func() {
				assert.Equal(t, name == "panic", recover() != nil)
				assert.Equal(t, c.want, r.events[4:], "after the acquire and the savepoints")
			}()
			_ = r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				r.hooks(ctx, t, "a")
				_ = r.RunInTx(ctx, step, func(ctx context.Context) error { r.hooks(ctx, t, "b"); return errBoom })
				_ = r.RunInTx(ctx, step, func(ctx context.Context) error { r.hooks(ctx, t, "c"); return nil })
				return c.end(r, ctx)
			})
		})
	}
}

func TestHookGetsCallersValuesNoUnitAndAFreshGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ran := newRig(t, 1, txn.Config{Grace: 3 * time.Second}), 0
		hook := func(ctx context.Context) {
			ran++
			deadline, _ := ctx.Deadline()
			assert.Equal(t, 3*time.Second, time.Until(deadline))
			assert.NoError(t, ctx.Err())
			assert.Equal(t, "acme", ctx.Value(tenant{}))
			assert.ErrorIs(t, r.statement(ctx, nil), txn.ErrNoUnit)
			<-ctx.Done()
		}
		ctx, leave := context.WithCancel(context.WithValue(t.Context(), tenant{}, "acme"))
		assert.ErrorIs(t, r.RunInTx(ctx, spec, func(ctx context.Context) error {
			assert.NoError(t, txn.AfterRollback(ctx, hook))
			assert.NoError(t, txn.AfterRollback(ctx, hook))
			leave()
			return nil
		}), context.Canceled)
		assert.Equal(t, 2, ran)
	})
}

func TestPanicInAHookOrObserverIsLoggedAndTheOutcomeStands(t *testing.T) {
	for _, result := range []error{nil, errBoom} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, txn.Config{Observe: func(context.Context, txn.Report) { panic("bad observer") }})
			bad := func(context.Context) { panic("bad hook") }
			assert.Equal(t, result, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				assert.NoError(t, txn.AfterCommit(ctx, bad))
				assert.NoError(t, txn.AfterRollback(ctx, bad))
				r.hooks(ctx, t, "later")
				return result
			}))
			assert.Contains(t, r.events[len(r.events)-1], "later")
			assert.Contains(t, r.log.String(), `level=ERROR msg="txn: hook panicked" unit=order panic="bad hook" stack=`)
			assert.Contains(t, r.log.String(), `panic="bad observer"`)
		})
	}
}

func TestHookNeedsAUnitInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, txn.Config{})
		hook := func(context.Context) { t.Error("a refused hook ran") }
		assert.ErrorIs(t, txn.AfterCommit(t.Context(), hook), txn.ErrNoUnit)
		var outer, inner context.Context
		assert.NoError(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
			outer = ctx
			assert.NoError(t, r.RunInTx(ctx, step, func(ctx context.Context) error { inner = ctx; return nil }))
			assert.ErrorIs(t, txn.AfterCommit(inner, hook), txn.ErrUnitDone)
			assert.ErrorIs(t, txn.AfterCommit(txn.Detach(ctx), hook), txn.ErrNoUnit)
			return nil
		}))
		assert.ErrorIs(t, txn.AfterRollback(outer, hook), txn.ErrUnitDone)
	})
}

func TestRollbackHooksOfAnAttemptRunBeforeTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, results := newRig(t, 1, txn.Config{}), []error{txntest.ErrConflict, nil}
		assert.NoError(t, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Second, Attempts: 2}, func(ctx context.Context) error {
			r.hooks(ctx, t, "a")
			defer func() { results = results[1:] }()
			return r.statement(ctx, results[0])
		}))
		assert.Equal(t, []string{"acquire", "rollback", "release", "-a", "acquire", "commit", "release", "+a"}, r.events)
	})
}
