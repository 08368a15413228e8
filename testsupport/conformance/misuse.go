package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func misuseCases() []testCase {
	return []testCase{
		{name: "StatementWithNoLiveUnitIsNotSent", run: noLiveUnit},
		{name: "AnotherDatabaseMustBeDetached", run: anotherDatabase},
		{name: "UseThatCannotTakeTurnsIsBusy", run: overlappingUse},
		{name: "RowsLeftOpenAreClosed", run: rowsLeftOpen},
	}
}

func noLiveUnit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true, cold: true}) // a warm-up may be cleaned up after it has returned
	assertEveryMethodFails(t.Context(), t, db, txn.ErrNoUnit)
	assert.Zero(t, db.proxy.Stats().RoundTrips)

	var escaped context.Context
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error { escaped = ctx; return nil }))
	// This unit has the connection that the escaped context had.
	require.NoError(t, db.write(t.Context(), ample, 2, func(ctx context.Context) error {
		db.forget()
		assertEveryMethodFails(txn.Detach(ctx), t, db, txn.ErrNoUnit)
		assertEveryMethodFails(escaped, t, db, f.ended(escaped, txn.ErrUnitDone))
		assertEveryMethodFails(context.WithoutCancel(escaped), t, db, txn.ErrUnitDone)
		assertEveryMethodFails(context.WithoutCancel(escaped), t, db.Autocommit(long), txn.ErrUnitDone)
		assert.ErrorIs(t, db.RunInTx(escaped, ample, f.unreached), txn.ErrUnitDone)
		assert.Zero(t, db.proxy.Stats().RoundTrips)
		return nil
	}))
	assert.Equal(t, []int{1, 2}, f.items())
}

func anotherDatabase(t *testing.T, f *fixture) {
	db, other := f.open(setup{}), f.open(setup{})
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		assertEveryMethodFails(ctx, t, other, txn.ErrNoUnit)
		assertEveryMethodFails(ctx, t, other.Autocommit(long), txn.ErrNesting)
		assert.ErrorIs(t, other.RunInTx(ctx, txn.Spec{}, f.unreached), txn.ErrNesting)

		require.NoError(t, other.write(txn.Detach(ctx), txn.Spec{}, 2, nil))
		assert.Equal(t, []int{2}, f.items())
		return nil
	}))
	assert.Equal(t, []int{1, 2}, f.items())
}

func overlappingUse(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	var inFlight <-chan error
	block := func(ctx context.Context) {
		f.server.HoldLock(t, lockCounter(1))
		inFlight = background(func() error { return db.bump(ctx, 1) })
		require.NoError(t, f.awaitRunning(bumpSQL))
	}
	doomed := func(overlap func(context.Context)) {
		t.Helper()
		err := db.write(t.Context(), ample, 1, func(ctx context.Context) error { overlap(ctx); return nil })
		db.assertFailed(err, txn.RolledBack)
		assert.ErrorIs(t, err, txn.ErrBusy)
		f.requireUntouched()
	}

	doomed(func(outer context.Context) { // through the context outside a savepoint
		assert.ErrorIs(t, db.RunInTx(outer, txn.Spec{Nest: txn.Savepoint}, func(context.Context) error {
			assertEveryMethodFails(outer, t, db, txn.ErrBusy)
			return nil
		}), txn.ErrBusy)
	})
	doomed(block) // by returning with a statement in flight
	assert.Error(t, receive(t, inFlight))
	db.assertRecovered()
	db.assertKept(session)
}

func rowsLeftOpen(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	var rows Rows
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		rows = db.openRows(ctx, "SELECT id FROM counters")
		return nil
	}))
	require.NoError(t, db.write(t.Context(), ample, 2, func(ctx context.Context) error {
		assert.False(t, rows.Next())
		assert.Error(t, rows.Err(), "rows that were cut short look complete")
		rows.Close()
		db.QueryRow(ctx, "SELECT id FROM counters") // and never scanned
		return nil
	}))
	assert.Equal(t, []int{1, 2}, f.items())
	f.requireIdle()
	db.assertKept(session)
}
