package conformance

import (
	"context"
	"database/sql/driver"
	"net"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func commitCases() []testCase {
	return []testCase{
		{name: "CommitOutlivesTheDeadlineAndTheCaller", run: commitIsNotCancelled},
		{name: "CommitWithNoAnswerIsUnknown", run: unknownCommit},
		{name: "CommitThatTheServerRefusesIsARollback", run: refusedCommit, only: onPostgres},
	}
}

// commitWith writes an item in a unit whose COMMIT meets a fault.
func (c *client) commitWith(ctx context.Context, spec txn.Spec, id int, fault testsupport.Action) error {
	var commit *testsupport.Rule
	err := c.write(ctx, spec, id, func(context.Context) error {
		commit = c.onNext(testsupport.IsCommit, fault)
		return nil
	})
	require.NotNil(c.f.t, commit, "the unit ended early: %v", err)
	require.True(c.f.t, commit.Remove(), "COMMIT was not sent: %v", err)
	return err
}

func commitIsNotCancelled(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	session := db.session()
	require.NoError(t, db.commitWith(t.Context(), brief, 1, testsupport.DelayReply(short)))
	assert.Greater(t, db.lastReport().Elapsed, short)

	caller, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	deliver := make(chan struct{})
	require.NoError(t, db.write(caller, ample, 2, func(context.Context) error {
		commit := db.onNext(testsupport.IsCommit, testsupport.HoldRequestUntil(deliver))
		go func() {
			defer close(deliver)
			select {
			case <-commit.Fired():
				cancel(errHungUp)
				time.Sleep(100 * time.Millisecond) // time for a cancel request, if there were one
			case <-caller.Done():
			}
		}()
		return nil
	}))
	assert.Error(t, caller.Err())
	assert.Zero(t, db.proxy.Stats().Cancels)
	assert.Equal(t, []int{1, 2}, f.items())
	db.assertKept(session)
}

func unknownCommit(t *testing.T, f *fixture) {
	const grace = 300 * time.Millisecond
	db := f.open(setup{proxy: true, config: txn.Config{Grace: grace}})
	var stored []int
	for id, c := range []struct {
		fault           testsupport.Action
		silent, commits bool
	}{
		{fault: testsupport.DropReply, silent: true, commits: true},
		{fault: testsupport.DropRequest, silent: true},
		{fault: testsupport.CutReply, commits: true},
		{fault: testsupport.CutRequest},
	} {
		require.NoError(t, db.warm(1))
		db.forget()
		due := time.Now().Add(short + grace)
		err := db.commitWith(t.Context(), brief, id, c.fault)
		if c.silent {
			assertAbout(t, due, time.Now(), "giving up")
		}
		db.assertFailed(err, txn.Unknown)
		assertInvitesNoRetry(t, err)
		assert.True(t, db.lastReport().ConnLost)
		assert.Regexp(t, `level=ERROR .*unknown.* unit=brief`, db.logged())

		if c.commits {
			stored = append(stored, id)
		}
		f.requireIdle()
		assert.Equal(t, stored, f.items())
	}
}

// assertInvitesNoRetry applies the tests by which drivers and their users decide to try again.
func assertInvitesNoRetry(t *testing.T, err error) {
	t.Helper()
	assert.False(t, pgconn.Timeout(err), "pgconn.Timeout")
	assert.False(t, pgconn.SafeToRetry(err), "pgconn.SafeToRetry")
	assert.NotErrorIs(t, err, driver.ErrBadConn)
	assert.NotErrorIs(t, err, mysql.ErrInvalidConn)
	assert.NotErrorAs(t, err, new(net.Error))
	assert.Empty(t, code(err))
}

func refusedCommit(t *testing.T, f *fixture) {
	f.server.Exec(t, createSeats)
	db := f.open(setup{})
	session := db.session()
	const twice = "INSERT INTO seats VALUES (1), (1) RETURNING id"
	refused := func(err error) {
		t.Helper()
		db.assertFailed(err, txn.RolledBack)
		assertPhase(t, db.lastReport().Cause, txn.PhaseCommit) // through database/sql, err is the bare error
		assert.Equal(t, f.sql.duplicateKey, code(err))
	}
	refused(db.write(t.Context(), ample, 1, func(ctx context.Context) error { return db.exec(ctx, twice) }))
	for _, run := range statementMethods {
		refused(run(t.Context(), db.Autocommit(long), twice))
	}
	assert.Zero(t, f.server.Int(t, "SELECT count(*) FROM seats"))
	db.assertRecovered()
	db.assertKept(session)
}
