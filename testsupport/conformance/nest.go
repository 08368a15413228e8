package conformance

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func nestCases() []testCase {
	return []testCase{
		{name: "NestedUnitSharesTheConnectionAndTheEarlierDeadline", run: nestedUnitShares},
		{name: "JoinedUnitThatTimesOutFailsTheOuter", run: joinedUnitTimesOut},
		{name: "SavepointRecoversFromADuplicateKey", run: savepointRecovers},
		{name: "SavepointTimesOutAloneInALockWait", run: savepointTimesOut(stepInLockWait)},
		{name: "SavepointTimesOutAloneInASlowStatement", run: savepointTimesOut(stepInSlowStatement)},
		{name: "SavepointTimesOutAloneWithRowsOpen", run: savepointTimesOut(stepWithRowsOpen)},
		{name: "SavepointTimesOutAloneWithItsCallbackStuck", run: savepointTimesOut(stepStuck)},
		{name: "ConnectionLostInASavepointFailsTheWhole", run: connectionLostInSavepoint},
		{name: "InnerOptionsYieldOrAreRefused", run: innerOptions},
		{name: "InnerLimitEndsWithItsUnit", run: innerLimitEnds},
		{name: "SavepointsNestToTheLimit", run: deepestNesting, only: plainRoute},
	}
}

var (
	ampleStep = txn.Spec{Name: "step", Nest: txn.Savepoint}
	briefStep = txn.Spec{Name: "step", Nest: txn.Savepoint, Timeout: short}

	errDeclined = errors.New("declined")
)

// plainRoute keeps a costly case to about one target for each server.
func plainRoute(t Target) bool { return !t.TLS && !t.PgBouncer && !t.BareContextErrors }

// inserting returns a callback that adds a row to items.
func (c *client) inserting(id int) func(context.Context) error {
	return func(ctx context.Context) error { return c.insert(ctx, id) }
}

func nestedUnitShares(t *testing.T, f *fixture) {
	db := f.open(setup{pool: 2})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		outer, _ := ctx.Deadline()
		session, err := db.number(ctx, f.sql.sessionID)
		require.NoError(t, err)
		for id, spec := range []txn.Spec{{}, {Timeout: time.Hour}, {Timeout: time.Hour, Nest: txn.Savepoint}, {Timeout: long / 2}} {
			require.NoError(t, db.RunInTx(ctx, spec, func(ctx context.Context) error {
				inner, _ := ctx.Deadline()
				assert.False(t, inner.After(outer))
				assert.Equal(t, spec.Timeout == long/2, inner.Before(outer))
				got, err := db.number(ctx, f.sql.sessionID)
				assert.Equal(t, session, got)
				return errors.Join(err, db.insert(ctx, id))
			}))
		}
		assert.Empty(t, f.items(), "a nested nil commits nothing")
		return nil
	}))
	assert.Equal(t, []int{0, 1, 2, 3}, f.items())
	assert.Len(t, db.reports(), 1)
}

func joinedUnitTimesOut(t *testing.T, f *fixture) {
	db := f.open(setup{})
	err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, db.insert(ctx, 1))
		assert.ErrorIs(t, db.RunInTx(ctx, brief, func(ctx context.Context) error { return db.exec(ctx, f.sql.sleep(long)) }), txn.ErrTimeout)
		return nil
	})
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.ErrorContains(t, err, `"brief"`)
	f.requireUntouched()
}

func savepointRecovers(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, db.insert(ctx, 1))
		err := db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
			require.NoError(t, db.insert(ctx, 2))
			return db.insert(ctx, 1)
		})
		assert.Equal(t, f.sql.duplicateKey, code(err))
		return db.RunInTx(ctx, ampleStep, db.inserting(3))
	}))
	assert.Equal(t, []int{1, 3}, f.items())
}

// savepointTimesOut has a step write, and then stall until its budget is spent.
func savepointTimesOut(stall func(context.Context, *client) error) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		db := f.open(setup{})
		f.server.HoldLock(t, lockCounter(3))
		require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			session, err := db.number(ctx, f.sql.sessionID)
			require.NoError(t, errors.Join(err, db.insert(ctx, 1), db.bump(ctx, 1)))

			start := time.Now()
			err = db.RunInTx(ctx, briefStep, func(ctx context.Context) error {
				require.NoError(t, db.bump(ctx, 2))
				return stall(ctx, db)
			})
			assert.ErrorIs(t, err, txn.ErrTimeout)
			assert.ErrorContains(t, err, `"step"`)
			assert.WithinRange(t, time.Now(), start.Add(short), start.Add(short+slack))
			assert.True(t, f.server.LockHeld(t, lockCounter(1)), "the outer unit keeps its locks")

			require.NoError(t, db.exec(ctx, f.sql.sleep(short+short/10)), "longer than the step's whole budget")
			after, err := db.number(ctx, f.sql.sessionID)
			assert.Equal(t, session, after)
			return errors.Join(err, db.insert(ctx, 2))
		}))
		assert.Equal(t, []int{1, 2}, f.items())
		assert.Equal(t, []int{1, 0, 0}, column[int](f, "SELECT n FROM counters ORDER BY id"))
		assert.False(t, db.lastReport().ConnLost)
	}
}

func stepInLockWait(ctx context.Context, db *client) error { return db.bump(ctx, 3) }

func stepInSlowStatement(ctx context.Context, db *client) error {
	return db.exec(ctx, db.f.sql.sleep(long))
}

func stepWithRowsOpen(ctx context.Context, db *client) error {
	rows, err := db.Query(ctx, "SELECT repeat('x', 1000) FROM counters a, counters b, counters c, counters d, counters e, counters f")
	require.NoError(db.f.t, err)
	require.True(db.f.t, rows.Next())
	<-ctx.Done()
	return nil
}

// stepStuck returns only once the step's write has been undone. InnoDB keeps a
// row lock past ROLLBACK TO, so there the sign is what a dirty read sees.
func stepStuck(_ context.Context, db *client) error {
	f := db.f
	if f.Kind.IsPostgres() {
		f.server.AwaitLockFree(f.t, lockCounter(2))
		return nil
	}
	dirty, err := f.server.Admin.BeginTx(f.t.Context(), &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
	require.NoError(f.t, err)
	defer func() { _ = dirty.Rollback() }()
	assert.Eventually(f.t, func() bool {
		var n int
		return dirty.QueryRow("SELECT n FROM counters WHERE id = 2").Scan(&n) == nil && n == 0
	}, short+slack, short/10)
	return nil
}

func connectionLostInSavepoint(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, db.insert(ctx, 1))
		assert.Error(t, db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
			db.proxy.Cut()
			return db.insert(ctx, 2)
		}))
		assert.Error(t, db.insert(ctx, 3))
		return nil
	})
	assert.ErrorIs(t, err, txn.ErrUnavailable)
	assert.Equal(t, txn.RolledBack, db.lastReport().Outcome)
	f.requireUntouched()
}

func innerOptions(t *testing.T, f *fixture) {
	db := f.open(setup{})
	for id, c := range []struct {
		outer sql.IsolationLevel
		inner txn.Spec
		err   error
	}{
		{sql.LevelSerializable, txn.Spec{Isolation: sql.LevelReadCommitted}, nil},
		{sql.LevelRepeatableRead, txn.Spec{Isolation: sql.LevelRepeatableRead, Nest: txn.Savepoint}, nil},
		{sql.LevelDefault, txn.Spec{ReadOnly: true}, nil},
		{sql.LevelReadCommitted, txn.Spec{Isolation: sql.LevelSerializable}, txn.ErrNesting},
		{sql.LevelDefault, txn.Spec{Isolation: sql.LevelReadCommitted}, txn.ErrNesting},
		{sql.LevelDefault, txn.Spec{Nest: txn.Outermost}, txn.ErrNesting},
	} {
		require.NoError(t, db.RunInTx(t.Context(), txn.Spec{Timeout: long, Isolation: c.outer}, func(ctx context.Context) error {
			assert.ErrorIs(t, db.RunInTx(ctx, c.inner, db.inserting(id)), c.err)
			return db.bump(ctx, 1)
		}))
	}
	err := db.RunInTx(t.Context(), txn.Spec{Timeout: long, ReadOnly: true}, func(ctx context.Context) error {
		return db.RunInTx(ctx, ampleStep, db.inserting(9))
	})
	assert.Equal(t, f.sql.readOnly, code(err))
	assert.Equal(t, []int{0, 1, 2}, f.items())
	assert.Equal(t, 6, f.counter(1))
}

func innerLimitEnds(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		for id, inner := range []txn.Spec{brief, briefStep} {
			require.NoError(t, db.RunInTx(ctx, inner, db.inserting(id)))
			start := time.Now()
			require.NoError(t, db.exec(ctx, f.sql.sleep(short+short/10)))
			assert.Greater(t, time.Since(start), short+short/20, "an interrupted SLEEP can report success")
		}
		return nil
	}))
	assert.Equal(t, []int{0, 1}, f.items())
}

func deepestNesting(t *testing.T, f *fixture) {
	db := f.open(setup{})
	var descend func(depth int) func(context.Context) error
	descend = func(depth int) func(context.Context) error {
		return func(ctx context.Context) error {
			if depth == txn.MaxDepth {
				assert.ErrorIs(t, db.RunInTx(ctx, ampleStep, f.unreached), txn.ErrNesting)
				require.NoError(t, db.insert(ctx, depth))
				return errDeclined
			}
			err := db.RunInTx(ctx, ampleStep, descend(depth+1))
			if depth < txn.MaxDepth-1 {
				return err
			}
			assert.Equal(t, errDeclined, err)
			return db.insert(ctx, depth)
		}
	}
	require.NoError(t, db.RunInTx(t.Context(), ample, descend(0)))
	assert.Equal(t, []int{txn.MaxDepth - 1}, f.items())
}
