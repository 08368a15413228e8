package engine_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// alone runs send as a statement with no unit around it.
func (r *rig) alone(t *testing.T, send func(*engine.Statement)) *engine.Statement {
	st, err := r.Autocommit(txn.Spec{Timeout: time.Minute}).Do(t.Context(), "", func(st *engine.Statement) error { send(st); return nil })
	require.NoError(t, err)
	return st
}

func TestAPanicAnywhereInAnAutocommittedStatementRollsItBack(t *testing.T) {
	explode, succeed := func() error { panic("tracer") }, func() error { return nil }

	sending := newRig(t, 1, txn.Config{})
	assert.PanicsWithValue(t, "tracer", func() { sending.alone(t, func(*engine.Statement) { _ = explode() }) })
	assert.Equal(t, []string{"acquire", "rollback", "release"}, sending.events)

	for _, c := range []struct{ read, close func() error }{{explode, succeed}, {succeed, explode}} {
		r := newRig(t, 1, txn.Config{})
		r.close = c.close
		st := r.alone(t, func(st *engine.Statement) { st.Keep(r) })
		assert.PanicsWithValue(t, "tracer", func() { _, _ = st.Read(func() (bool, error) { return false, c.read() }) })
		assert.Equal(t, []string{"acquire", "close", "rollback", "release"}, r.events)
		assert.ErrorContains(t, st.Close(), "panic")
	}
}

func TestEveryReaderOfAnAutocommittedStatementGetsTheOutcomeOfItsCommit(t *testing.T) {
	refused := errors.New("a deferred constraint failed")
	var st *engine.Statement
	var second sync.WaitGroup
	r := newRig(t, 1, txn.Config{})
	r.commit = func() (bool, error) {
		returned := make(chan struct{})
		second.Go(func() {
			defer close(returned)
			assert.ErrorIs(t, st.Close(), refused)
		})
		select {
		case <-returned: // too early, with nothing to go by
		case <-time.After(100 * time.Millisecond):
		}
		return true, refused
	}
	st = r.alone(t, func(st *engine.Statement) { st.Keep(r) })
	require.ErrorIs(t, st.Close(), refused)
	second.Wait()
	assert.Equal(t, []string{"acquire", "close", "commit", "rollback", "release"}, r.events)
}

func TestATracerThatBreaksAsOpenResultsAreClosedCutsNoRollbackShort(t *testing.T) {
	for _, leave := range []func(){func() { panic("tracer") }, runtime.Goexit} {
		for name, end := range map[string]func(context.Context) error{
			"nil":      nothing,
			"an error": func(context.Context) error { return errBoom },
			"a stop":   func(ctx context.Context) error { <-ctx.Done(); return nil },
		} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, 1, txn.Config{})
				r.close = func() error { leave(); return nil }
				unit := func(ctx context.Context) error {
					_, err := r.Do(ctx, "", func(st *engine.Statement) error { st.Limited(); st.Keep(r); return nil })
					require.NoError(t, err)
					return end(ctx)
				}
				assert.Error(t, r.RunInTx(t.Context(), spec, unit), name)
				assert.NoError(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
					assert.Error(t, r.RunInTx(ctx, txn.Spec{Timeout: spec.Timeout / 2, Nest: txn.Savepoint}, unit), name)
					return nil
				}), name)
				time.Sleep(time.Minute) // for any cancel request that is still to come
				assert.Equal(t, []string{"acquire", "close", "rollback", "release", "acquire", "savepoint txbound_1", "close", "rollback to txbound_1", "commit", "release"}, r.events, name)
			})
		}
	}
}

func TestAPanicDuringCommitGivesUpTheConnectionAndIsReportedAsUnknown(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	r.commit = func() (bool, error) { panic("tracer") }
	assert.PanicsWithValue(t, "tracer", func() { _ = r.RunInTx(t.Context(), spec, nothing) })
	assert.Equal(t, []string{"acquire", "commit", "kill", "release"}, r.events)
	assert.Equal(t, txn.Unknown, r.last().Outcome)
	assert.True(t, r.last().ConnLost)

	st := r.alone(t, func(st *engine.Statement) { st.Keep(r) })
	assert.Panics(t, func() { _ = st.Close() })
	assert.ErrorIs(t, st.Close(), txn.ErrCommitUnknown)
}
