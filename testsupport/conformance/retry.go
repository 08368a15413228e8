package conformance

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func retryCases() []testCase {
	return []testCase{
		{name: "DeadlockInExec", run: deadlocked(loseInExec)},
		{name: "DeadlockInRowReading", run: deadlocked(loseInRows)},
		{name: "DeadlockInASavepoint", run: deadlocked(loseInSavepoint)},
		{name: "SerializationFailureInAStatement", run: staleWrite, only: func(t Target) bool { return t.Kind != testsupport.MySQL84 }},
		{name: "SerializationFailureAtCommit", run: writeSkew, only: onPostgres},
		{name: "CutIsRetriedOnlyBeforeCommit", run: retryAfterACut, only: readableWire},
		{name: "NoRetryAfterATimeout", run: noRetryAfterATimeout},
	}
}

var persistent = txn.Spec{Name: "persistent", Timeout: long, Attempts: 5}

// conflicted runs a unit three times, whose first attempt meets the conflict
// that lose returns: with the error returned, swallowed, and swallowed with
// retries on. The conflict has the given code.
func conflicted(db *client, level sql.IsolationLevel, want string, lose func(context.Context) error) {
	t := db.f.t
	for _, c := range []struct {
		swallow  bool
		attempts int
	}{{false, 0}, {true, 1}, {true, 5}} {
		var hooks hookLog
		runs := 0
		err := db.RunInTx(t.Context(), txn.Spec{Timeout: long, Isolation: level, Attempts: c.attempts}, func(ctx context.Context) error {
			runs++
			hooks.add(ctx, t, runs)
			require.NoError(t, db.insert(ctx, runs))
			if runs > 1 {
				return nil
			}
			err := lose(ctx)
			if err != nil && c.swallow {
				assert.Error(t, db.insert(ctx, 9), "MySQL would autocommit this")
				return nil
			}
			return err
		})
		if c.attempts > 1 {
			require.NoError(t, err)
			assert.Equal(t, []int{2}, db.f.items())
			assert.Equal(t, hookLog{-1, 2}, hooks)
		} else {
			assert.Equal(t, want, code(err), "%v", err)
			assert.Empty(t, db.f.items())
			assert.Equal(t, hookLog{-1}, hooks)
		}
		assert.Equal(t, runs, db.lastReport().Attempts)
		assert.False(t, db.lastReport().ConnLost)
	}
	db.f.requireIdle()
}

// rivalTx begins a transaction on the second connection, and runs statements in it.
func (f *fixture) rivalTx(level sql.IsolationLevel, statements ...string) *sql.Tx {
	tx, err := f.server.Admin.BeginTx(f.t.Context(), &sql.TxOptions{Isolation: level})
	require.NoError(f.t, err)
	for _, statement := range statements {
		_, err := tx.Exec(statement)
		require.NoError(f.t, err)
	}
	return tx
}

// deadlocked has a unit hold counter 1, for which a rival that holds counter 2
// waits. The unit then asks for counter 2, and is the server's victim.
func deadlocked(lose func(context.Context, *client) error) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		db := f.open(setup{})
		// InnoDB picks the transaction that has written less, and PostgreSQL the
		// one that looks first.
		favour := "INSERT INTO items SELECT 1000 + a.id * 100 + b.id * 10 + c.id FROM " +
			"(SELECT 1 id UNION SELECT 2 UNION SELECT 3) a, (SELECT 1 id UNION SELECT 2 UNION SELECT 3) b, (SELECT 1 id UNION SELECT 2) c"
		if f.Kind.IsPostgres() {
			favour = "SET LOCAL deadlock_timeout = '1min'"
		}
		won := background(func() error { return nil })
		conflicted(db, sql.LevelDefault, f.sql.deadlock, func(ctx context.Context) error {
			// The last rival may not have woken yet, and would wait for this unit instead.
			require.NoError(t, receive(t, won))
			require.NoError(t, db.bump(ctx, 1))
			rival := f.rivalTx(sql.LevelDefault, favour, lockCounter(2))
			won = background(func() error {
				_, err := rival.Exec(lockCounter(1))
				return errors.Join(err, rival.Rollback())
			})
			if f.Kind.IsPostgres() {
				require.NoError(t, db.exec(ctx, "SET LOCAL deadlock_timeout = '10ms'"))
				for f.server.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") == 0 {
					require.NoError(t, ctx.Err())
					time.Sleep(5 * time.Millisecond)
				}
			}
			err := lose(ctx, db)
			assert.Equal(t, f.sql.deadlock, code(err), "%v", err)
			return err
		})
		require.NoError(t, receive(t, won))
		assert.Zero(t, f.counter(1))
	}
}

func loseInExec(ctx context.Context, db *client) error { return db.bump(ctx, 2) }

// loseInRows has a first row that is large enough to be sent ahead of the error.
func loseInRows(ctx context.Context, db *client) error {
	rows, err := db.Query(ctx, "SELECT repeat('x', 40000) FROM counters WHERE id <= 2 ORDER BY id FOR UPDATE")
	require.NoError(db.f.t, err)
	defer rows.Close()
	assert.True(db.f.t, rows.Next())
	assert.False(db.f.t, rows.Next())
	return rows.Err()
}

func loseInSavepoint(ctx context.Context, db *client) error {
	return db.RunInTx(ctx, txn.Spec{Nest: txn.Savepoint, Attempts: 5}, func(ctx context.Context) error { return db.bump(ctx, 2) })
}

// staleWrite updates a row that has changed since the unit's snapshot. MySQL allows that.
func staleWrite(t *testing.T, f *fixture) {
	s, want := setup{}, "40001"
	if !f.Kind.IsPostgres() {
		s.settings, want = map[string]string{"innodb_snapshot_isolation": "ON"}, "1020"
	}
	db := f.open(s)
	conflicted(db, sql.LevelRepeatableRead, want, func(ctx context.Context) error {
		_, err := db.number(ctx, "SELECT n FROM counters WHERE id = 1")
		require.NoError(t, err)
		f.server.Exec(t, bumpSQL)
		return db.bump(ctx, 1)
	})
	assert.Equal(t, 3, f.counter(1))
}

func writeSkew(t *testing.T, f *fixture) {
	db := f.open(setup{})
	conflicted(db, sql.LevelSerializable, "40001", func(ctx context.Context) error {
		_, err := db.number(ctx, "SELECT n FROM counters WHERE id = 2")
		require.NoError(t, errors.Join(err, db.bump(ctx, 1)))
		return f.rivalTx(sql.LevelSerializable, "SELECT n FROM counters WHERE id = 1", bumpSQL+" WHERE id = 2").Commit()
	})
	assert.Zero(t, f.counter(1))
	assert.Equal(t, 3, f.counter(2))
}

func retryAfterACut(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	for _, c := range []struct {
		spec txn.Spec
		at   testsupport.Match
		want error
		runs int
	}{
		{ample, testsupport.Contains(bumpSQL), txn.ErrUnavailable, 1},
		{persistent, testsupport.Contains(bumpSQL), nil, 2},
		{persistent, testsupport.IsCommit, txn.ErrCommitUnknown, 1},
	} {
		db.proxy.On(c.at, testsupport.CutReply)
		runs := 0
		assert.ErrorIs(t, db.RunInTx(t.Context(), c.spec, func(ctx context.Context) error { runs++; return db.bump(ctx, 1) }), c.want)
		assert.Equal(t, c.runs, runs)
	}
	f.requireIdle()
	assert.Equal(t, 2, f.counter(1))
}

func noRetryAfterATimeout(t *testing.T, f *fixture) {
	db, runs := f.open(setup{}), 0
	release := f.server.HoldLock(t, lockCounter(1))
	assert.ErrorIs(t, db.RunInTx(t.Context(), persistent, func(ctx context.Context) error {
		runs++
		return db.RunInTx(ctx, brief, func(ctx context.Context) error { return db.bump(ctx, 1) })
	}), txn.ErrTimeout)
	assert.Equal(t, 1, runs, "although the outer unit had time for more")
	release()
	f.requireUntouched()
}
