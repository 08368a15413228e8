package conformance

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func misuseCases() []testCase {
	return []testCase{
		{name: "StatementWithNoLiveUnitIsNotSent", run: noLiveUnit},
		{name: "AnotherDatabaseMustBeDetached", run: anotherDatabase},
		{name: "OverlappingUseIsBusy", run: overlappingUse},
		{name: "RacingGoroutinesCommitAllOrNothing", run: racingGoroutines},
		{name: "RowsLeftOpenAreClosed", run: rowsLeftOpen},
	}
}

func noLiveUnit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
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
	block := func(ctx context.Context) (release func()) {
		release = f.server.HoldLock(t, lockCounter(1))
		inFlight = background(func() error { return db.bump(ctx, 1) })
		require.NoError(t, f.awaitRunning(bumpSQL))
		return release
	}
	doomed := func(overlap func(context.Context)) {
		t.Helper()
		err := db.write(t.Context(), ample, 1, func(ctx context.Context) error { overlap(ctx); return nil })
		db.assertFailed(err, txn.RolledBack)
		assert.ErrorIs(t, err, txn.ErrBusy)
		f.requireUntouched()
	}

	doomed(func(ctx context.Context) { // from two goroutines
		release := block(ctx)
		assertEveryMethodFails(ctx, t, db, txn.ErrBusy)
		release()
		_ = receive(t, inFlight)
	})
	doomed(func(ctx context.Context) { // while rows are open
		defer db.openRows(ctx, "SELECT id FROM counters").Close()
		assertEveryMethodFails(ctx, t, db, txn.ErrBusy)
	})
	doomed(func(outer context.Context) { // through the context outside a savepoint
		assert.ErrorIs(t, db.RunInTx(outer, txn.Spec{Nest: txn.Savepoint}, func(context.Context) error {
			assertEveryMethodFails(outer, t, db, txn.ErrBusy)
			return nil
		}), txn.ErrBusy)
	})
	doomed(func(ctx context.Context) { block(ctx) }) // by returning with a statement in flight
	assert.Error(t, receive(t, inFlight))
	db.assertRecovered()
	db.assertKept(session)
}

func racingGoroutines(t *testing.T, f *fixture) {
	db := f.open(setup{})
	var committed []int
	for round := range 10 {
		ids := []int{3 * round, 3*round + 1, 3*round + 2}
		errs := make([]error, len(ids))
		err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			var racing sync.WaitGroup
			for i, id := range ids {
				racing.Go(func() {
					if errs[i] = db.insert(ctx, id); errs[i] == nil {
						_, errs[i] = readToEnd(ctx, db, "SELECT id FROM counters")
					}
				})
			}
			racing.Wait()
			return nil
		})
		if errors.Join(errs...) == nil { // they happened to take turns
			require.NoError(t, err)
			committed = append(committed, ids...)
		} else {
			assert.ErrorIs(t, err, txn.ErrBusy)
		}
	}
	f.requireIdle()
	assert.Equal(t, committed, f.items())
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
