package conformance

import (
	"context"
	"database/sql"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func outcomeCases() []testCase {
	return []testCase{
		{name: "NilCommitsAndAnErrorComesBackUnchanged", run: nilOrError},
		{name: "ErrorAfterAStopMatchesBoth", run: errorAfterStop},
		{name: "FirstCauseDecidesTheClass", run: firstCause},
		{name: "PanicAndGoexitRollBack", run: halfAUnit},
		{name: "SwallowedErrorRollsBack", run: swallowedError},
		{name: "SwallowedDeadlockRollsBack", run: swallowedDeadlock},
		{name: "NoRowsAndAFailedSavepointAreNoFailure", run: expectedErrors},
	}
}

func nilOrError(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	err := db.write(t.Context(), ample, 1, func(context.Context) error { return errSoldOut })
	assert.Same(t, errSoldOut, err)
	db.assertFailed(err, txn.RolledBack)
	f.requireUntouched()

	require.NoError(t, db.write(t.Context(), ample, 2, func(ctx context.Context) error {
		assert.Empty(t, f.items(), "a write showed before COMMIT")
		return db.insert(ctx, 3)
	}))
	assert.Equal(t, []int{2, 3}, f.items())
	f.requireIdle()
	db.assertKept(session)
}

func errorAfterStop(t *testing.T, f *fixture) {
	db := f.open(setup{})
	caller, cancel := context.WithCancelCause(t.Context())
	err := db.write(caller, ample, 1, func(ctx context.Context) error {
		cancel(errHungUp)
		assertEveryMethodFails(ctx, t, db, f.ended(ctx, errHungUp))
		return errSoldOut
	})
	db.assertFailed(err, txn.Canceled)
	assert.ErrorIs(t, err, errSoldOut)

	caller, cancel = context.WithCancelCause(t.Context())
	err = db.write(caller, brief, 1, func(ctx context.Context) error {
		receive(t, ctx.Done())
		cancel(errHungUp) // too late to change the class
		assertEveryMethodFails(ctx, t, db, f.ended(ctx, txn.ErrTimeout))
		return errSoldOut
	})
	db.assertFailed(err, txn.TimedOut)
	assert.ErrorIs(t, err, errSoldOut)
	db.assertRecovered()
}

func firstCause(t *testing.T, f *fixture) {
	db := f.open(setup{})
	err := db.write(t.Context(), brief, 1, func(ctx context.Context) error {
		require.Equal(t, f.sql.duplicateKey, code(db.insert(ctx, 1)))
		receive(t, ctx.Done())
		assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded, "the failed statement ended the context")
		return nil
	})
	db.assertFailed(err, txn.RolledBack)
	assert.Equal(t, f.sql.duplicateKey, code(err))
	db.assertRecovered()
}

func halfAUnit(t *testing.T, f *fixture) {
	db := f.open(setup{})
	nested := func(nest txn.Nest) func(context.Context, func()) {
		return func(ctx context.Context, leave func()) {
			_ = db.write(ctx, txn.Spec{Nest: nest}, 2, func(context.Context) error { leave(); return nil })
		}
	}
	for place, reach := range map[string]func(ctx context.Context, leave func()){
		"the callback":     func(_ context.Context, leave func()) { leave() },
		"open rows":        func(ctx context.Context, leave func()) { db.openRows(ctx, "SELECT id FROM counters"); leave() },
		"a joined unit":    nested(txn.Join),
		"a savepoint unit": nested(txn.Savepoint),
	} {
		run := func(leave func()) {
			_ = db.write(t.Context(), ample, 1, func(ctx context.Context) error { reach(ctx, leave); return nil })
			t.Errorf("RunInTx returned from %s", place)
		}
		assert.PanicsWithValue(t, errSoldOut, func() { run(func() { panic(errSoldOut) }) }, place)
		assert.Equal(t, txn.RolledBack, db.lastReport().Outcome, place)

		gone := make(chan struct{})
		go func() {
			defer close(gone)
			run(runtime.Goexit)
		}()
		receive(t, gone)
		assert.Equal(t, txn.RolledBack, db.lastReport().Outcome, place)
		f.requireUntouched()
	}
	assert.Len(t, db.reports(), 8)
	db.assertRecovered()
}

// secondRowFails is a query whose subquery has one row for the first counter, and too many for the next.
const secondRowFails = "SELECT (SELECT b.id FROM counters b WHERE b.id <= a.id) FROM (SELECT id FROM counters ORDER BY id LIMIT 3) a"

func swallowedError(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	swallow := func(fail func(context.Context)) error {
		t.Helper()
		err := db.write(t.Context(), ample, 1, func(ctx context.Context) error { fail(ctx); return nil })
		db.assertFailed(err, txn.RolledBack)
		assert.ErrorContains(t, err, "Savepoint")
		f.requireUntouched()
		return err
	}

	assert.Equal(t, f.sql.duplicateKey, code(swallow(func(ctx context.Context) {
		_ = db.insert(ctx, 1)
		assert.Equal(t, f.sql.duplicateKey, code(db.insert(ctx, 2)), "a later statement names the first cause")
		assert.NoError(t, ctx.Err())
	})))
	for name, readOne := range map[string]func(context.Context){
		"QueryRow":       func(ctx context.Context) { _, _ = db.number(ctx, secondRowFails) },
		"rows closed":    func(ctx context.Context) { db.openRows(ctx, secondRowFails).Close() },
		"rows left open": func(ctx context.Context) { db.openRows(ctx, secondRowFails) },
	} {
		assert.Equal(t, f.sql.tooManyRows, code(swallow(readOne)), name)
	}
	assert.ErrorIs(t, swallow(func(ctx context.Context) {
		_ = db.RunInTx(ctx, txn.Spec{}, func(context.Context) error { return errSoldOut })
	}), errSoldOut)
	_ = swallow(func(ctx context.Context) { _ = db.exec(ctx, "INSERT INTO items VALUES (?)", make(chan int)) })
	db.assertRecovered()
	db.assertKept(session)
}

func swallowedDeadlock(t *testing.T, f *fixture) {
	db := f.open(setup{pool: 2})
	holding := map[int]chan struct{}{1: make(chan struct{}), 2: make(chan struct{})}
	cross := func(own, other int) <-chan error {
		return background(func() error {
			return db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
				_ = db.bump(ctx, own)
				close(holding[own])
				<-holding[other]
				_ = db.bump(ctx, other)
				_ = db.insert(ctx, own) // after a deadlock, MySQL would commit this by itself
				return nil
			})
		})
	}
	first, second := cross(1, 2), cross(2, 1)
	winner, won, lost := 1, receive(t, first), receive(t, second)
	if won != nil {
		winner, won, lost = 2, lost, won
	}
	require.NoError(t, won)
	assertClass(t, lost, txn.RolledBack)
	assert.Equal(t, f.sql.deadlock, code(lost))
	assert.Equal(t, []int{winner}, f.items())
	assert.Equal(t, []int{1, 1}, []int{f.counter(1), f.counter(2)})
}

func expectedErrors(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		_, err := db.number(ctx, "SELECT id FROM items WHERE id = ?", 7)
		assert.ErrorIs(t, err, sql.ErrNoRows)
		err = db.write(ctx, txn.Spec{Nest: txn.Savepoint}, 2, func(ctx context.Context) error { return db.insert(ctx, 1) })
		assert.Equal(t, f.sql.duplicateKey, code(err))
		return db.insert(ctx, 3)
	}))
	assert.Equal(t, []int{1, 3}, f.items())
}
