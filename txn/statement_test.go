package txn_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/driver"
)

// A script is a pool of one connection, which lists the calls that end its
// transaction. It is also the results of a statement.
type script struct {
	driver.Pool
	driver.Conn
	calls         []string
	commit, close func() error
}

func (s *script) note(call string) { s.calls = append(s.calls, call) }

func (s *script) Acquire(context.Context, driver.Tx) (driver.Conn, error) { return s, nil }
func (*script) Free() int                                                 { return 1 }
func (*script) Conflict(error) bool                                       { return false }
func (*script) Finish(_ context.Context, err error) error                 { return err }
func (s *script) Close() error                                            { s.note("close"); return s.close() }
func (s *script) Commit(context.Context) (bool, error)                    { s.note("commit"); return true, s.commit() }
func (s *script) Rollback(context.Context) error                          { s.note("rollback"); return nil }
func (s *script) Release(reuse bool) bool                                 { s.note("release"); return reuse }

// alone runs send as a statement with no unit around it.
func (s *script) alone(t *testing.T, send func(*txn.Statement)) *txn.Statement {
	engine, err := txn.NewEngine(s, txn.Config{})
	require.NoError(t, err)
	st, err := engine.Autocommit(time.Minute).Do(t.Context(), func(st *txn.Statement) error { send(st); return nil })
	require.NoError(t, err)
	return st
}

func succeed() error { return nil }

func TestAPanicAnywhereInAnAutocommittedStatementRollsItBack(t *testing.T) {
	explode := func() error { panic("tracer") }

	sending := new(script)
	assert.PanicsWithValue(t, "tracer", func() { sending.alone(t, func(*txn.Statement) { _ = explode() }) })
	assert.Equal(t, []string{"rollback", "release"}, sending.calls)

	for _, c := range []struct{ read, close func() error }{{explode, succeed}, {succeed, explode}} {
		s := &script{close: c.close}
		st := s.alone(t, func(st *txn.Statement) { st.Keep(s) })
		assert.PanicsWithValue(t, "tracer", func() { _, _ = st.Read(func() (bool, error) { return false, c.read() }) })
		assert.Equal(t, []string{"close", "rollback", "release"}, s.calls)
		assert.ErrorContains(t, st.Close(), "panic")
	}
}

func TestEveryReaderOfAnAutocommittedStatementGetsTheOutcomeOfItsCommit(t *testing.T) {
	refused := errors.New("a deferred constraint failed")
	var st *txn.Statement
	var second sync.WaitGroup
	s := &script{close: succeed, commit: func() error {
		returned := make(chan struct{})
		second.Go(func() {
			defer close(returned)
			assert.ErrorIs(t, st.Close(), refused)
		})
		select {
		case <-returned: // too early, with nothing to go by
		case <-time.After(100 * time.Millisecond):
		}
		return refused
	}}
	st = s.alone(t, func(st *txn.Statement) { st.Keep(s) })
	require.ErrorIs(t, st.Close(), refused)
	second.Wait()
	assert.Equal(t, []string{"close", "commit", "rollback", "release"}, s.calls)
}
