package conformance

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func readCases() []testCase {
	single := func(t Target) bool { return t.SingleReads }
	watched := func(t Target) bool { return t.SingleReads && readableWire(t) }
	return []testCase{
		{name: "SingleReadTakesThePlainDriversTrips", run: readTrips, only: single},
		{name: "SingleReadHasItsLimitFromTheFirstPrepare", run: readLimit, only: single},
		{name: "SingleReadWithALostReplyIsUnansweredAndQuiet", run: readLosesReply, only: watched},
		{name: "SingleReadThatWritesTellsItsOutcomeAfterAStop", run: readMeetsAStop, only: watched},
	}
}

func readTrips(t *testing.T, f *fixture) {
	db, tenantQuery := f.openTenanted(setup{proxy: true}, nil)
	tenanted := db
	if !f.Kind.IsPostgres() { // there Settings need a SET of their own
		db = f.open(setup{proxy: true})
	}
	ctx, query := as(t.Context(), "acme"), f.sql.bind("SELECT n FROM counters WHERE id = ?")
	trips := func(read func() Row) int {
		least := 100
		for range 3 { // the first prepares, and any may follow a ping
			db.forget()
			require.NoError(t, read().Scan(new(int)))
			least = min(least, db.proxy.Stats().RoundTrips)
		}
		return least
	}
	plain := trips(func() Row { return db.Raw().QueryRow(ctx, query, 1) })
	assert.Equal(t, plain, trips(func() Row { return db.Autocommit(long).QueryRow(ctx, query, 1) }))
	assert.Equal(t, plain, trips(func() Row { return db.SQL(long).QueryRowContext(ctx, query, 1) }))
	assert.Equal(t, txn.Committed, db.lastReport().Outcome)

	var tenant string
	require.NoError(t, tenanted.Autocommit(long).QueryRow(ctx, tenantQuery).Scan(&tenant))
	assert.Equal(t, "acme", tenant)
	f.requireIdle()
}

func readLimit(t *testing.T, f *fixture) {
	f.server.Exec(t, "CREATE TABLE migrating (id int)")
	db := f.open(setup{proxy: true})
	session := db.session()
	for range 2 {
		var ms int
		require.NoError(t, db.Autocommit(long).QueryRow(t.Context(), f.sql.statementLimit).Scan(&ms))
		assert.InDelta(t, long.Milliseconds(), ms, float64(slack.Milliseconds()))
	}
	f.server.HoldLock(t, f.sql.lockTable)
	err := db.Autocommit(short/4).QueryRow(t.Context(), f.sql.bind("SELECT id FROM migrating WHERE id = ?"), 1).Scan(new(int))
	db.assertFailed(err, txn.TimedOut)
	db.assertKept(session)
}

// addingItems returns a client, and a function that adds an item by a SELECT that
// needs no prepare of its own.
func (f *fixture) addingItems(s setup) (db *client, add func(ctx context.Context, id int) error) {
	f.spent, s.proxy = true, true
	f.server.Exec(f.t, f.sql.createAddItem)
	db = f.open(s)
	return db, func(ctx context.Context, id int) error {
		_, err := db.Autocommit(long).Exec(ctx, fmt.Sprintf("SELECT add_item(%d)", id))
		return err
	}
}

// runsAddItem matches the flight that runs add_item, with no later COMMIT to wait for.
var runsAddItem = testsupport.Contains("add_item(")

func readLosesReply(t *testing.T, f *fixture) {
	db, add := f.addingItems(setup{})
	db.proxy.On(runsAddItem, testsupport.CutReply)
	err := add(t.Context(), 1)
	require.ErrorIs(t, err, txn.ErrCommitUnknown)
	assertInvitesNoRetry(t, err)
	assert.Equal(t, txn.Unanswered, db.lastReport().Outcome)
	assert.NotContains(t, db.logged(), "level=ERROR")
	f.requireIdle()
	assert.Equal(t, []int{1}, f.items())
}

func readMeetsAStop(t *testing.T, f *fixture) {
	db, add := f.addingItems(setup{})
	session := db.session()

	// The caller leaves when the server has committed and its reply is on the way.
	caller, leave := context.WithCancelCause(t.Context())
	defer leave(nil)
	db.proxy.On(runsAddItem, testsupport.DelayReply(short))
	result := background(func() error { return add(caller, 1) })
	require.Eventually(t, func() bool { return len(f.items()) == 1 }, slack, 5*time.Millisecond)
	leave(errHungUp)
	require.NoError(t, receive(t, result))
	assert.Equal(t, txn.Committed, db.lastReport().Outcome)

	// The caller leaves when the function has written one row and waits for another.
	release := f.server.HoldLock(t, "INSERT INTO items VALUES (3)")
	caller, leave = context.WithCancelCause(t.Context())
	defer leave(nil)
	result = background(func() error {
		return db.Autocommit(long).QueryRow(caller, "SELECT add_item(2) + add_item(3)").Scan(new(int))
	})
	require.NoError(t, f.await(func(a testsupport.Activity) bool { return a.Running("add_item(3)")+a.Running("INTO items") > 0 }))
	leave(errHungUp)
	db.assertFailed(receive(t, result), txn.Canceled)
	release()
	f.requireIdle()
	assert.Equal(t, []int{1}, f.items())
	db.assertKept(session)
}
