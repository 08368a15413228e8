package conformance

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func limitCases() []testCase {
	return []testCase{
		{name: "ServerLimitFollowsTheDeadline", run: limitFollowsDeadline},
		{name: "StricterLimitsAreNotLoosened", run: stricterLimits},
		{name: "NoExitLeavesASettingBehind", run: noLeakedSetting},
		{name: "SeveralStatementsInOneTextShareTheDeadline", run: longText, only: func(t Target) bool { return t.MultiStatements }},
		{name: "DeferredLockWaitEndsAtTheDeadline", run: deferredLockWait, only: onPostgres},
		{name: "ResultsAndErrorsAreThePlainDrivers", run: sameAsPlainDriver},
		{name: "SnapshotIsTakenByTheUsersFirstRead", run: firstReadTakesSnapshot},
		{name: "IsolationAndReadOnlyReachTheServer", run: isolationAndReadOnly},
	}
}

// serverLimit returns the time limit that the server puts on a query.
func (c *client) serverLimit(ctx context.Context) time.Duration {
	c.f.t.Helper()
	ms, err := c.number(ctx, c.f.sql.statementLimit)
	require.NoError(c.f.t, err)
	return time.Duration(ms) * time.Millisecond
}

func limitFollowsDeadline(t *testing.T, f *fixture) {
	db := f.open(setup{})
	start := time.Now()
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		over := 5 * time.Millisecond
		switch f.Kind {
		case testsupport.Postgres15, testsupport.Postgres18, testsupport.MySQL84:
			over = long / 100 // a cancel request is on time
		case testsupport.MariaDB1011:
			over += time.Since(start) // the server counts from when the first statement reached it
		}
		shorter, cancel := context.WithTimeout(ctx, long/2)
		defer cancel()
		for _, ctx := range []context.Context{ctx, ctx, shorter, ctx} {
			time.Sleep(long/100 + 50*time.Millisecond)
			sent := time.Now()
			limit := db.serverLimit(ctx)
			if f.Kind == testsupport.MariaDB1011 {
				over += time.Since(sent)
			}
			assert.LessOrEqual(t, limit, deadlineOf(ctx).Sub(sent)+over)
			assert.GreaterOrEqual(t, limit, time.Until(deadlineOf(ctx))-time.Millisecond)
		}
		return nil
	}))
}

// settings returns the session's values of all that an adapter might change.
func (f *fixture) settings(ctx context.Context, q Querier) (values string) {
	f.t.Helper()
	require.NoError(f.t, q.QueryRow(ctx, f.sql.settings).Scan(&values))
	return values
}

func stricterLimits(t *testing.T, f *fixture) {
	f.server.HoldLock(t, lockCounter(1))
	db := f.open(setup{settings: f.sql.strictLimits})
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		for name, own := range f.sql.strictLimits {
			var value string
			require.NoError(t, db.QueryRow(ctx, strings.ReplaceAll(f.sql.setting, "NAME", name)).Scan(&value))
			assert.Equal(t, own, strings.TrimSuffix(value, ".000000"), name)
		}
		due := time.Now().Add(time.Second)
		assert.Equal(t, f.sql.lockTimeout, code(db.bump(ctx, 1)))
		assert.WithinDuration(t, due, time.Now(), slack)
		return nil // MySQL would commit the insert
	})
	db.assertFailed(err, txn.RolledBack)
	assert.Equal(t, f.sql.lockTimeout, code(err))
	db.assertRecovered()
}

func noLeakedSetting(t *testing.T, f *fixture) {
	db := f.open(setup{settings: f.sql.looseLimits, cold: true})
	want := f.settings(t.Context(), db.Raw())
	session := db.session()
	check := func(exit string) { assert.Equal(t, want, f.settings(t.Context(), db.Raw()), "after %s", exit) }

	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		assert.NotEqual(t, want, f.settings(ctx, db), "the unit set nothing that this case looks at")
		return nil
	}))
	check("a commit")
	special := txn.Spec{Timeout: long, Isolation: sql.LevelSerializable, ReadOnly: true}
	require.NoError(t, db.RunInTx(t.Context(), special, func(ctx context.Context) error { return db.exec(ctx, "SELECT 1") }))
	check("a read-only serializable commit")
	require.Error(t, db.RunInTx(t.Context(), special, func(ctx context.Context) error { return db.insert(ctx, 2) }))
	check("a failed statement")
	require.ErrorIs(t, db.write(t.Context(), ample, 2, func(context.Context) error { return errSoldOut }), errSoldOut)
	check("an error")
	require.Panics(t, func() { _ = db.write(t.Context(), ample, 2, func(context.Context) error { panic(errSoldOut) }) })
	check("a panic")
	db.assertFailed(db.RunInTx(t.Context(), brief, db.sleepOn), txn.TimedOut)
	check("a timeout")
	db.assertFailed(db.RunInTx(f.hangUpDuring(t.Context(), f.sql.sleepFunc), ample, db.sleepOn), txn.Canceled)
	check("a cancellation")
	_, err := db.Autocommit(long).Exec(t.Context(), "SELECT 1")
	require.NoError(t, err)
	check("Autocommit")
	db.assertKept(session)
}

func longText(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session, due := db.session(), time.Now().Add(short)
	err := db.write(t.Context(), brief, 1, func(ctx context.Context) error {
		// With a table, an interrupted SLEEP is an error, as in any real statement.
		return db.exec(ctx, strings.Repeat(f.sql.sleep(short/12)+" FROM counters;", 100)+"INSERT INTO items VALUES (2)")
	})
	assertAbout(t, due, time.Now(), "the return")
	db.assertFailed(err, txn.TimedOut)
	db.assertRecovered()
	db.assertKept(session)
}

const createSeats = "CREATE TABLE seats (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)"

func deferredLockWait(t *testing.T, f *fixture) {
	f.server.Exec(t, createSeats)
	f.server.HoldLock(t, "INSERT INTO seats VALUES (1)")
	db := f.open(setup{})
	session, due := db.session(), time.Now().Add(short)
	err := db.write(t.Context(), brief, 1, func(ctx context.Context) error { return db.exec(ctx, "INSERT INTO seats VALUES (1)") })
	assertAbout(t, due, time.Now(), "the return")
	db.assertFailed(err, txn.TimedOut)
	assertPhase(t, err, txn.PhaseCommit)
	db.assertRecovered()
	db.assertKept(session)
}

func sameAsPlainDriver(t *testing.T, f *fixture) {
	type result struct {
		number, rows int
		affected     int64
		text         string
		null         sql.NullString
		blob         []byte
	}
	const awkward = `it's "quoted"; \ ? $1 – 日本語`
	db := f.open(setup{})
	run := func(ctx context.Context, q Querier) (r result) {
		query := f.sql.bind("SELECT id, concat(?" + f.sql.asText + ", ''), NULL, 'bytes' FROM counters WHERE id = ?")
		require.NoError(t, q.QueryRow(ctx, query, awkward, 2).Scan(&r.number, &r.text, &r.null, &r.blob))
		var err error
		r.affected, err = q.Exec(ctx, f.sql.bind(bumpSQL+" WHERE id > ?"), 1)
		require.NoError(t, err)
		r.rows, err = readToEnd(ctx, q, "SELECT id FROM counters -- a comment at the end")
		require.NoError(t, err)
		return r
	}
	want := result{number: 2, rows: 3, affected: 2, text: awkward, blob: []byte("bytes")}
	assert.Equal(t, want, run(t.Context(), db.Raw()))
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		assert.Equal(t, want, run(ctx, db))
		return nil
	}))
	assert.Equal(t, 2, f.counter(3))

	for _, bad := range []string{"INSERT INTO counters VALUES (1, 0)", "SELECT * FROM missing", "SELECT FROM FROM", "SELEKT 1"} {
		_, plain := db.Raw().Exec(t.Context(), bad)
		require.Error(t, plain)
		err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error { return db.exec(ctx, bad) })
		assert.Equal(t, plain, err, bad)
	}
}

func firstReadTakesSnapshot(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), txn.Spec{Timeout: long, Isolation: sql.LevelRepeatableRead}, func(ctx context.Context) error {
		require.NoError(t, db.exec(ctx, "SAVEPOINT begun"))
		for _, insert := range []string{"INSERT INTO items VALUES (1)", "INSERT INTO items VALUES (2)"} {
			f.server.Exec(t, insert)
			n, err := db.number(ctx, "SELECT count(*) FROM items")
			require.NoError(t, err)
			assert.Equal(t, 1, n, "after %s", insert)
		}
		return nil
	}))
}

func isolationAndReadOnly(t *testing.T, f *fixture) {
	db := f.open(setup{})
	// The level that is not MySQL's default; the case above has the one that is not PostgreSQL's.
	require.NoError(t, db.RunInTx(t.Context(), txn.Spec{Timeout: long, Isolation: sql.LevelReadCommitted}, func(ctx context.Context) error {
		for want := range 2 {
			n, err := db.number(ctx, "SELECT n FROM counters WHERE id = 1")
			require.NoError(t, err)
			assert.Equal(t, want, n)
			f.server.Exec(t, bumpSQL)
		}
		return nil
	}))
	err := db.RunInTx(t.Context(), txn.Spec{Timeout: long, ReadOnly: true}, func(ctx context.Context) error { return db.insert(ctx, 1) })
	assert.Equal(t, f.sql.readOnly, code(err))
	require.NoError(t, db.write(t.Context(), ample, 2, nil))
	assert.Equal(t, []int{2}, f.items())
}
