package conformance

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func turnCases() []testCase {
	return []testCase{
		{name: "GoroutinesTakeTurns", run: goroutinesTakeTurns},
		{name: "StatementInALoopOverRowsRuns", run: statementInALoop},
		{name: "WaitForATurnEndsWithTheUnit", run: waitForATurn},
		{name: "TooManyUnreadRowsAreBusyAtOnce", run: tooManyUnreadRows, only: plainOrSQL},
		{name: "RowsClosedEarlyDoNotDelayAFailure", run: rowsClosedEarly, only: plainOrSQL},
		{name: "StatementOnTheUnitRunsInsideAnORMTransaction", run: guestStatement},
		{name: "ORMTransactionsOfSeveralGoroutinesAllCommit", run: racingORMTransactions},
	}
}

func plainOrSQL(t Target) bool { return !t.TLS && !t.PgBouncer }

// counterIDs reads the ids of the counters, and calls each between reading a row and scanning it.
func (c *client) counterIDs(ctx context.Context, each func() error) (ids []string, _ error) {
	rows, err := c.Query(ctx, "SELECT concat('#', id) FROM counters ORDER BY id")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := errors.Join(each(), rows.Scan(&id)); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

func goroutinesTakeTurns(t *testing.T, f *fixture) {
	const n = 20
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for id := range n {
			group.Go(func() error {
				return db.RunInTx(ctx, txn.Spec{}, func(ctx context.Context) error {
					ids, err := db.counterIDs(ctx, func() error { runtime.Gosched(); return nil })
					assert.Equal(t, []string{"#1", "#2", "#3"}, ids)
					return errors.Join(err, db.insert(ctx, id))
				})
			})
		}
		return group.Wait()
	}))
	assert.Len(t, f.items(), n)
}

func statementInALoop(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		unread := db.QueryRow(ctx, "SELECT 17")
		ids, err := db.counterIDs(ctx, func() error {
			var other string
			return errors.Join(db.QueryRow(ctx, "SELECT 'xx'").Scan(&other), db.bump(ctx, 1))
		})
		assert.Equal(t, []string{"#1", "#2", "#3"}, ids)
		var n int
		assert.NoError(t, unread.Scan(&n))
		assert.Equal(t, 17, n)
		return err
	}))
	assert.Equal(t, 3, f.counter(1))
}

func waitForATurn(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	err := db.RunInTx(t.Context(), brief, func(ctx context.Context) error {
		sleeper := background(func() error { return db.sleepOn(ctx) })
		require.NoError(t, f.await(func(a testsupport.Activity) bool { return a.Running(f.sql.sleepFunc) > 0 || ctx.Err() != nil }))
		assert.ErrorIs(t, db.insert(ctx, 1), context.DeadlineExceeded)
		return receive(t, sleeper)
	})
	db.assertFailed(err, txn.TimedOut)
	db.assertRecovered()
	db.assertKept(session)
}

func tooManyUnreadRows(t *testing.T, f *fixture) {
	db := f.open(setup{})
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		rows := db.openRows(ctx, f.sql.endlessRows)
		defer rows.Close()
		assert.ErrorContains(t, db.insert(ctx, 2), "32 MiB")
		assert.False(t, rows.Next(), "rows with a gap")
		assert.Error(t, rows.Err())
		return nil
	})
	db.assertFailed(err, txn.RolledBack)
	assert.ErrorIs(t, err, txn.ErrBusy)
	assert.Less(t, db.lastReport().Elapsed, long/2)
	db.assertRecovered()
}

func rowsClosedEarly(t *testing.T, f *fixture) {
	db := f.open(setup{})
	endless := "SELECT a.i, b.i, c.i FROM s a, s b, s c"
	if f.Kind.IsPostgres() {
		endless = "SELECT generate_series(1, 2000000000)"
	}
	const numbers = "WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 1000) "
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		defer db.openRows(ctx, numbers+endless).Close()
		return errSoldOut
	})
	assert.Equal(t, errSoldOut, err)
	assert.Less(t, db.lastReport().Elapsed, long/2)
	db.assertRecovered()

	require.NoError(t, db.write(t.Context(), ample, 2, func(ctx context.Context) error {
		db.openRows(ctx, numbers+"SELECT a.i FROM s a, s b WHERE b.i <= 200").Close()
		return db.insert(ctx, 3)
	}), "and the unit may go on")
	assert.Equal(t, []int{2, 3, 99}, f.items())
}

func guestStatement(t *testing.T, f *fixture) {
	db := f.open(setup{})
	run := func(id int, end func(*sql.Tx) error) error {
		return db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			tx, err := db.SQL(long).BeginTx(ctx, nil)
			require.NoError(t, err)
			require.NoError(t, db.insert(ctx, id))
			return end(tx)
		})
	}
	assert.NoError(t, run(1, (*sql.Tx).Commit))
	assert.ErrorContains(t, run(2, (*sql.Tx).Rollback), "ran inside a transaction", "or the write would be lost in silence")
	assert.Equal(t, []int{1}, f.items())
}

func racingORMTransactions(t *testing.T, f *fixture) {
	const n = 20
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		var group errgroup.Group
		for id := range n {
			group.Go(func() error {
				tx, err := db.SQL(long).BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				_, err = tx.Exec(f.sql.bind("INSERT INTO items VALUES (?)"), id)
				return errors.Join(err, tx.Commit())
			})
		}
		return errors.Join(group.Wait(), db.insert(ctx, n))
	}))
	assert.Len(t, f.items(), n+1)
}
