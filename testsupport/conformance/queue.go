package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func queueCases() []testCase {
	held := func(t Target) bool { return t.HoldsWrites && readableWire(t) }
	return []testCase{
		{name: "QueuedWritesKeepTheirOrderAndArguments", run: queueKeepsOrder},
		{name: "QueuedWriteThatFailsIsNamedAndFailsItsUnit", run: queueNamesFailure},
		{name: "QueuedWritesBelongToTheirSavepoint", run: queueInSavepoints},
		{name: "QueuedWritesEndAtTheDeadline", run: queueEndsAtDeadline},
		{name: "QueuedHandleHoldsOnlyExecQueries", run: queuedHandle},
		{name: "QueuedWritesTravelWithCommit", run: queueTravelsWithCommit, only: held},
	}
}

// queue queues a write whose placeholders are written as ?.
func (c *client) queue(ctx context.Context, query string, args ...any) error {
	return c.Queue(ctx, c.f.sql.bind(query), args...)
}

const addItem = "INSERT INTO items VALUES (?)"

func queueKeepsOrder(t *testing.T, f *fixture) {
	f.server.Exec(t, "CREATE TABLE notes (id int PRIMARY KEY, note varchar(100))")
	db := f.open(setup{})
	const awkward = `'; COMMIT; -- \ ? $1 日本`
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		note := awkward
		require.NoError(t, db.queue(ctx, "INSERT INTO notes VALUES (?, ?);", 1, &note))
		note = "changed"
		require.NoError(t, db.queue(ctx, "UPDATE counters SET n = 2 WHERE id = 1 -- two"))
		require.NoError(t, db.queue(ctx, "UPDATE counters SET n = n * ? WHERE id = 1 /* ; */", 5))
		n, err := db.number(ctx, "SELECT n FROM counters WHERE id = ?", 1)
		require.NoError(t, err)
		assert.Equal(t, 10, n)

		require.NoError(t, db.queue(ctx, addItem, 1))
		affected, err := db.Exec(ctx, bumpSQL)
		require.NoError(t, err)
		assert.EqualValues(t, 3, affected)
		return db.queue(ctx, addItem, 2)
	}))
	assert.Equal(t, []string{awkward}, column[string](f, "SELECT note FROM notes"))
	assert.Equal(t, []int{1, 2}, f.items())
	assert.Equal(t, 11, f.counter(1))
	assert.ErrorIs(t, db.queue(t.Context(), addItem, 3), txn.ErrNoUnit)
}

func queueNamesFailure(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	const duplicate = "INSERT INTO counters VALUES (1, 0)"
	for name, next := range map[string]func(context.Context){
		"COMMIT":    func(context.Context) {},
		"a read":    func(ctx context.Context) { _, _ = db.number(ctx, "SELECT 1") },
		"a write":   func(ctx context.Context) { _ = db.insert(ctx, 3) },
		"savepoint": func(ctx context.Context) { _ = db.RunInTx(ctx, ampleStep, db.inserting(3)) },
	} {
		err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			_, _, _ = db.queue(ctx, addItem, 1), db.queue(ctx, duplicate), db.queue(ctx, addItem, 2)
			next(ctx)
			return nil
		})
		db.assertFailed(err, txn.RolledBack)
		assert.Equal(t, f.sql.duplicateKey, code(err), name)
		assert.ErrorContains(t, err, `queued write "`+duplicate, name)
	}

	err := db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, db.queue(ctx, addItem, 1))
		return db.exec(ctx, duplicate)
	})
	assert.Equal(t, f.sql.duplicateKey, code(err))
	assert.NotContains(t, err.Error(), "queued write")
	f.requireUntouched()
	db.assertKept(session)
}

func queueInSavepoints(t *testing.T, f *fixture) {
	db := f.open(setup{})
	require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		step := func(id int, result error) error {
			return db.RunInTx(ctx, ampleStep, func(ctx context.Context) error {
				_ = db.queue(ctx, addItem, id)
				return result
			})
		}
		require.NoError(t, step(1, nil))
		assert.ErrorIs(t, step(2, errSoldOut), errSoldOut)
		require.NoError(t, db.queue(ctx, addItem, 3))
		assert.Equal(t, f.sql.duplicateKey, code(step(3, nil)))
		require.NoError(t, step(4, nil))
		return db.queue(ctx, addItem, 5)
	}))
	assert.Equal(t, []int{1, 3, 4, 5}, f.items())
}

func queueEndsAtDeadline(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	release := f.server.HoldLock(t, lockCounter(2))
	// MySQL's own limit on a lock wait is in whole seconds, and starts again with each.
	const limit = 250 * time.Millisecond
	due := time.Now().Add(limit)
	err := db.RunInTx(t.Context(), txn.Spec{Timeout: limit}, func(ctx context.Context) error {
		_, _ = db.queue(ctx, addItem, 1), db.queue(ctx, bumpSQL+" WHERE id = ?", 2)
		return nil
	})
	assertAbout(t, due, time.Now(), "the return")
	db.assertFailed(err, txn.TimedOut)
	assert.NotEqual(t, "1205", code(err), "it waited for MySQL's own limit")
	release()

	// Each of these is within the limit, and together they are not.
	slow := bumpSQL + " WHERE id = 1 AND (SELECT count(*) FROM (" + f.sql.sleep(limit*2/5) + " AS slept) AS s WHERE slept IS NOT NULL) = 1"
	db.assertFailed(db.RunInTx(t.Context(), txn.Spec{Timeout: limit}, func(ctx context.Context) error {
		_, _, _ = db.queue(ctx, slow), db.queue(ctx, slow), db.queue(ctx, slow)
		return nil
	}), txn.TimedOut)
	f.requireUntouched()
	db.assertKept(session)
}

func queuedHandle(t *testing.T, f *fixture) {
	db := f.open(setup{})
	add := func(ctx context.Context, kind string, id int) (int64, error) {
		return db.Queued(long).Exec(ctx, "-- name: Add "+kind+"\n"+f.sql.bind(addItem)+"\n", id)
	}
	_, err := add(t.Context(), ":exec", 1)
	require.NoError(t, err)
	assert.Equal(t, []int{1}, f.items(), "with no unit it runs at once")

	err = db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		affected, err := add(ctx, ":execrows", 2)
		require.NoError(t, err)
		assert.EqualValues(t, 1, affected)
		_, err = add(ctx, ":exec", 1)
		assert.Equal(t, f.HoldsWrites, err == nil, "it gave %v", err)
		return nil
	})
	assert.Equal(t, f.sql.duplicateKey, code(err))
	assert.Equal(t, []int{1}, f.items())
}

func queueTravelsWithCommit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	write := func(ids ...int) error {
		return db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			for _, id := range ids {
				require.NoError(t, db.queue(ctx, addItem, id))
			}
			return nil
		})
	}
	require.NoError(t, write(1)) // which may describe the text
	together := func(f testsupport.Flight) bool {
		return testsupport.IsCommit(f) && testsupport.Contains("INTO items")(f)
	}
	db.proxy.On(together, testsupport.CutReply)
	db.assertFailed(write(2, 3), txn.Unknown)
	f.requireIdle()
	// MySQL replies to each statement as it goes, so the cut can come before COMMIT.
	assert.Contains(t, [][]int{{1}, {1, 2, 3}}, f.items())
}
