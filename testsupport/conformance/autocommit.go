package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func autocommitCases() []testCase {
	return []testCase{
		{name: "AutocommitRunsAloneOrJoins", run: autocommitAloneOrJoined},
		{name: "AutocommitLimitIsACap", run: autocommitCap},
		{name: "AutocommitShowsALostCommitInEveryMethod", run: autocommitLostCommit, only: readableWire},
		{name: "AutocommittedWriteThatReturnsRowsTellsItsOutcome", run: autocommitEndsInScan},
	}
}

func autocommitAloneOrJoined(t *testing.T, f *fixture) {
	db := f.open(setup{})
	auto := db.Autocommit(long)
	affected, err := auto.Exec(t.Context(), f.sql.bind("INSERT INTO items VALUES (?), (?)"), 1, 2)
	require.NoError(t, err)
	assert.EqualValues(t, 2, affected)
	assert.Equal(t, []int{1, 2}, f.items())

	for _, run := range statementMethods {
		require.NoError(t, run(t.Context(), auto, lockCounter(1)))
		assert.False(t, f.server.LockHeld(t, lockCounter(1)))
		assert.Equal(t, txn.Committed, db.lastReport().Outcome)
	}
	assert.Len(t, db.reports(), 1+len(statementMethods))
	assert.ErrorIs(t, auto.QueryRow(t.Context(), "SELECT id FROM items WHERE id = 7").Scan(new(int)), sql.ErrNoRows)
	_, err = auto.Exec(t.Context(), "INSERT INTO items VALUES (3), (1)")
	assert.Equal(t, f.sql.duplicateKey, code(err))

	assert.ErrorIs(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		_, err := auto.Exec(ctx, "INSERT INTO items VALUES (4)")
		require.NoError(t, err)
		return errSoldOut
	}), errSoldOut)
	assert.Equal(t, []int{1, 2}, f.items())
	f.requireIdle()
}

func autocommitCap(t *testing.T, f *fixture) {
	const limit = 150 * time.Millisecond
	db := f.open(setup{})
	session := db.session()
	for _, run := range statementMethods {
		due := time.Now().Add(limit)
		db.assertFailed(run(t.Context(), db.Autocommit(limit), f.sql.sleep(long)), txn.TimedOut)
		assertAbout(t, due, time.Now(), "the return")
		f.requireIdle()
	}

	caller, cancel := context.WithTimeout(t.Context(), long)
	defer cancel()
	_, err := db.Autocommit(time.Hour).Exec(caller, "INSERT INTO items VALUES (1)")
	require.NoError(t, err, "a limit beyond the caller's deadline is no reason to reject")
	assert.Less(t, db.lastReport().Budget, long)
	assert.Equal(t, []int{1}, f.items())
	db.assertKept(session)
}

func autocommitLostCommit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	for _, run := range statementMethods {
		db.proxy.On(testsupport.IsCommit, testsupport.CutReply)
		err := run(t.Context(), db.Autocommit(long), lockCounter(1))
		db.assertFailed(err, txn.Unknown)
		assertInvitesNoRetry(t, err)
	}
	assert.Len(t, db.reports(), len(statementMethods), "a statement was tried again")
	f.requireIdle()
}

func autocommitEndsInScan(t *testing.T, f *fixture) {
	f.spent = true
	f.server.Exec(t, f.sql.createAddItem)
	db := f.open(setup{})
	writes := []string{"SELECT add_item(%d)"}
	if f.Kind != testsupport.MySQL84 {
		writes = append(writes, "INSERT INTO items VALUES (%d) RETURNING id")
	}
	for i, write := range writes {
		caller, leave := context.WithCancel(t.Context())
		defer leave()
		require.NoError(t, db.Autocommit(long).QueryRow(caller, fmt.Sprintf(write, 10+i)).Scan(new(int)))
		assert.Contains(t, f.items(), 10+i)

		err := db.Autocommit(long).QueryRow(caller, fmt.Sprintf(write, i)).Scan(onScan(func() {
			leave()
			time.Sleep(5 * time.Millisecond) // lets whatever watches caller get to the rows first
		}))
		f.requireIdle()
		if !errors.Is(err, txn.ErrCommitUnknown) {
			assert.Equal(t, err == nil, slices.Contains(f.items(), i), "%s gave %v", write, err)
		}
	}
}

// onScan is a destination that runs between the reading of a row and the closing of its rows.
type onScan func()

func (f onScan) Scan(any) error { f(); return nil }
