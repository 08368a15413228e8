package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func shutdownCases() []testCase {
	return []testCase{
		{name: "CloseWaitsForUnitsAndTheirHooks", run: closeWaits},
		{name: "UnitsStillStopOnTimeDuringClose", run: stopsDuringClose},
		{name: "ShutdownCancelsWhenItsContextEnds", run: shutdownCancels},
		{name: "CloseEndsAnOpenSQLConn", run: closeWithOpenConn},
	}
}

// startClosing calls shutdown elsewhere, and returns once new units are refused.
func (c *client) startClosing(shutdown func() error) <-chan error {
	closed := background(shutdown)
	require.Eventually(c.f.t, func() bool {
		return errors.Is(c.RunInTx(context.Background(), txn.Spec{Timeout: time.Millisecond}, func(context.Context) error { return nil }), txn.ErrUnavailable)
	}, slack, time.Millisecond)
	return closed
}

func closeWaits(t *testing.T, f *fixture) {
	db := f.open(setup{})
	var closed <-chan error
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		closed = db.startClosing(db.Close)
		assertEveryMethodFails(t.Context(), t, db.Autocommit(long), txn.ErrUnavailable)
		_ = db.insert(ctx, 2) // were this refused unseen, the first would commit alone
		return txn.AfterCommit(ctx, func(ctx context.Context) {
			assert.NoError(t, db.write(ctx, txn.Spec{}, 3, nil))
			assert.Empty(t, closed)
		})
	}))
	require.NoError(t, receive(t, closed))
	assert.Equal(t, []int{1, 2, 3}, f.items())
	assert.ErrorIs(t, db.RunInTx(t.Context(), ample, f.unreached), txn.ErrUnavailable)
}

func stopsDuringClose(t *testing.T, f *fixture) {
	db := f.open(setup{})
	f.server.HoldLock(t, lockCounter(1))
	var closed <-chan error
	err := db.write(f.hangUpDuring(t.Context(), bumpSQL), ample, 1, func(ctx context.Context) error {
		closed = db.startClosing(db.Close)
		return db.bump(ctx, 1)
	})
	db.assertFailed(err, txn.Canceled)
	assert.NoError(t, db.lastReport().CancelErr)
	require.NoError(t, receive(t, closed))
	assert.Zero(t, f.server.Running(t, bumpSQL))
	assert.Empty(t, f.items())
}

func shutdownCancels(t *testing.T, f *fixture) {
	db := f.open(setup{})
	var hooks hookLog
	sleeper := background(func() error {
		return db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			hooks.add(ctx, t, 1)
			return errors.Join(db.insert(ctx, 1), db.sleepOn(ctx))
		})
	})
	require.NoError(t, f.awaitRunning(f.sql.sleepFunc))
	ctx, cancel := context.WithTimeout(t.Context(), short/10)
	defer cancel()
	require.ErrorIs(t, db.Shutdown(ctx), context.DeadlineExceeded)
	assert.Equal(t, hookLog{-1}, hooks)

	err := receive(t, sleeper)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, txn.ErrUnavailable)
	f.requireUntouched()
}

func closeWithOpenConn(t *testing.T, f *fixture) {
	db := f.open(setup{})
	conn := db.sqlConn(long)
	_, err := conn.ExecContext(t.Context(), "INSERT INTO items VALUES (1)")
	require.NoError(t, err)
	require.NoError(t, receive(t, background(db.Close)))
	_, err = conn.ExecContext(t.Context(), "INSERT INTO items VALUES (2)")
	assert.Error(t, err)
	assert.Equal(t, []int{1}, f.items())
}
