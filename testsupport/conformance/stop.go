package conformance

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func stopCases() []testCase {
	return []testCase{
		{name: "StopsAStatementThatIsExecuting", run: func(t *testing.T, f *fixture) { stopsEachWay(t, f, f.sql.sleep(long)) }},
		{name: "StopsAWaitForARowLock", run: func(t *testing.T, f *fixture) {
			f.server.HoldLock(t, lockCounter(1))
			stopsEachWay(t, f, bumpSQL+" WHERE id = ?", 1)
		}},
		{name: "StopsAPrepareThatWaitsForATableLock", run: func(t *testing.T, f *fixture) {
			f.server.Exec(t, "CREATE TABLE migrating (id int)")
			f.server.HoldLock(t, f.sql.lockTable)
			stopsEachWay(t, f, "DELETE FROM migrating WHERE id = ?", 1)
		}},
		{name: "StopsAWaitForThePool", run: stopsPoolWait},
		{name: "StopsASlowRowReader", run: slowRowReader},
		{name: "StatementContextThatEndsLaterDoesNothing", run: statementContextEndsLater},
		{name: "StatementContextThatHasEndedSendsNothing", run: statementContextEndedBefore},
		{name: "LateCallbackLosesItsLocksAtTheDeadline", run: lateCallback},
		{name: "CallbackStuckWithRowsOpenIsLoggedAndObserved", run: stuckCallback},
	}
}

// stopsEachWay stops a statement that would never end: by the unit's deadline,
// by its caller, and by a deadline and a cancellation of the statement's own.
func stopsEachWay(t *testing.T, f *fixture, query string, args ...any) {
	db := f.open(setup{})
	session := db.session()
	text, _, _ := strings.Cut(query, "?")
	check := func(caller context.Context, spec txn.Spec, want txn.Outcome, own func(context.Context) context.Context) {
		t.Helper()
		due := time.Now().Add(short)
		err := db.write(caller, spec, 1, func(ctx context.Context) error {
			assertClass(t, db.exec(own(ctx), query, args...), want)
			receive(t, ctx.Done())
			assertClass(t, db.insert(context.WithoutCancel(ctx), 2), want)
			return nil
		})
		if want == txn.TimedOut {
			assertAbout(t, due, time.Now(), "the return")
		}
		db.assertFailed(err, want)
		assertPhase(t, err, txn.PhaseStatement)
		assert.Less(t, db.lastReport().Unwind, slack)
		f.requireUntouched()
	}
	same := func(ctx context.Context) context.Context { return ctx }

	check(t.Context(), brief, txn.TimedOut, same)
	check(f.hangUpDuring(t.Context(), text), ample, txn.Canceled, same)
	check(t.Context(), ample, txn.Canceled, func(ctx context.Context) context.Context { return f.hangUpDuring(ctx, text) })
	check(t.Context(), ample, txn.TimedOut, func(ctx context.Context) context.Context {
		ctx, cancel := context.WithTimeout(ctx, short)
		t.Cleanup(cancel)
		return ctx
	})
	db.assertRecovered()
	db.assertKept(session)
}

func stopsPoolWait(t *testing.T, f *fixture) {
	const wait = 100 * time.Millisecond
	db := f.open(setup{})
	require.NoError(t, db.write(t.Context(), ample, 1, func(context.Context) error {
		due := time.Now().Add(wait)
		err := db.RunInTx(t.Context(), txn.Spec{Name: "waiter", Timeout: wait}, f.unreached)
		assertAbout(t, due, time.Now(), "the return")
		assertClass(t, err, txn.TimedOut)
		assertPhase(t, err, txn.PhasePoolWait)

		caller, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(wait, func() { cancel(errHungUp) })
		db.assertFailed(db.RunInTx(caller, ample, f.unreached), txn.Canceled)
		assert.Less(t, db.lastReport().Elapsed, wait+slack)
		return nil
	}))
	assert.Equal(t, []int{1}, f.items())
}

func slowRowReader(t *testing.T, f *fixture) {
	db := f.open(setup{})
	for _, want := range []txn.Outcome{txn.TimedOut, txn.Canceled} {
		caller, cancel := context.WithCancelCause(t.Context())
		spec := brief
		if want == txn.Canceled {
			spec = ample
		}
		require.NoError(t, db.warm(1))
		start := time.Now()
		err := db.write(caller, spec, 1, func(ctx context.Context) error {
			rows := db.openRows(ctx, f.sql.endlessRows)
			defer rows.Close()
			for rows.Next() && time.Since(start) < short+slack {
				time.Sleep(20 * time.Millisecond)
				if want == txn.Canceled {
					cancel(errHungUp)
				}
			}
			if f.BareContextErrors {
				receive(t, ctx.Done())
				assert.ErrorIs(t, rows.Err(), ctx.Err())
			} else {
				assertClass(t, rows.Err(), want)
			}
			return nil
		})
		cancel(nil)
		assert.Less(t, time.Since(start), short+slack)
		db.assertFailed(err, want)
		f.requireUntouched()
	}
	db.assertRecovered()
}

func statementContextEndsLater(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		own, cancel := context.WithTimeout(ctx, short)
		defer cancel()
		require.NoError(t, db.insert(own, 1))
		_, err := readToEnd(own, db, "SELECT id FROM counters")
		require.NoError(t, err)
		_, err = db.number(own, "SELECT 1")
		require.NoError(t, err)

		// Both the timer and the server's limit of own would fall in this statement.
		due := time.Now().Add(short)
		require.NoError(t, db.exec(ctx, f.sql.sleep(short)))
		assertAbout(t, due, time.Now(), "the end of the sleep")

		own, cancel = context.WithCancel(ctx)
		require.NoError(t, db.insert(own, 2))
		cancel()
		return db.insert(ctx, 3)
	}))
	assert.Equal(t, []int{1, 2, 3}, f.items())
}

func statementContextEndedBefore(t *testing.T, f *fixture) {
	db := f.open(setup{})
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		own, cancel := context.WithCancelCause(ctx)
		cancel(errHungUp)
		assert.ErrorIs(t, db.insert(own, 2), context.Canceled)
		return nil
	})
	if f.BareContextErrors { // the unit never hears of the statement
		require.NoError(t, err)
		assert.Equal(t, []int{1}, f.items())
		return
	}
	db.assertFailed(err, txn.Canceled)
	db.assertRecovered()
}

func lateCallback(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	err := db.write(t.Context(), brief, 1, func(ctx context.Context) error {
		require.NoError(t, db.bump(ctx, 1))
		assertAbout(t, deadlineOf(ctx), f.server.AwaitLockFree(t, lockCounter(1)), "freeing the lock")
		assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
		// The connection is back in the pool too, although the callback still runs.
		require.NoError(t, db.warm(1))
		return nil
	})
	db.assertFailed(err, txn.TimedOut)
	assertPhase(t, err, txn.PhaseCallback)
	db.assertRecovered()
	db.assertKept(session)
}

func stuckCallback(t *testing.T, f *fixture) {
	observed := make(chan txn.Report, 8)
	db := f.open(setup{config: txn.Config{Grace: short, Observe: func(_ context.Context, r txn.Report) { observed <- r }}})
	err := db.RunInTx(t.Context(), brief, func(ctx context.Context) error {
		require.NoError(t, db.bump(ctx, 1))
		defer db.openRows(ctx, f.sql.endlessRows).Close()
		assertAbout(t, deadlineOf(ctx), f.server.AwaitLockFree(t, lockCounter(1)), "freeing the lock")

		stuck := receive(t, observed)
		assertAbout(t, deadlineOf(ctx).Add(short), time.Now(), "the report")
		assert.Equal(t, txn.Stuck, stuck.Outcome)
		assert.Equal(t, brief.Name, stuck.Name)
		assertClass(t, stuck.Err, txn.TimedOut)
		assert.Regexp(t, `level=WARN .*still running.* unit=brief`, db.logged())
		return nil
	})
	db.assertFailed(err, txn.TimedOut)
	assert.Len(t, db.reports(), 2)
	db.assertRecovered()
}
