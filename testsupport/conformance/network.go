package conformance

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func networkCases() []testCase {
	return []testCase{
		{name: "WedgedRollbackKeepsTheFirstCause", run: wedgedRollback},
		{name: "FailedRollbackNeverCommitsLater", run: failedRollback, only: readableWire},
		{name: "CutBeforeCommitIsARollback", run: cutBeforeCommit},
		{name: "ServerFreesAClientFrozenBetweenStatements", run: frozenClient(func(_ context.Context, db *client) {
			db.proxy.FreezeAll()
		})},
		{name: "ServerFreesAClientFrozenInAStatement", run: frozenClient(func(ctx context.Context, db *client) {
			sleep := db.onNext(testsupport.Contains(db.f.sql.sleepFunc), testsupport.DropReply)
			db.proxy.OnCancel(testsupport.DropRequest)
			result := background(func() error { return db.sleepOn(ctx) })
			db.f.t.Cleanup(func() { assertClass(db.f.t, <-result, txn.TimedOut) })
			receive(db.f.t, sleep.Fired())
			require.NoError(db.f.t, db.f.await(func(a testsupport.Activity) bool { return a.Running(db.f.sql.sleepFunc) > 0 || ctx.Err() != nil }))
			db.proxy.FreezeAll()
		})},
		{name: "ServerFreesAClientFrozenInAResult", run: frozenClient(func(ctx context.Context, db *client) {
			db.f.t.Cleanup(db.openRows(ctx, db.f.sql.endlessRows).Close)
			db.proxy.FreezeAll()
		})},
		{name: "UnreachableServerFailsBeforeTheCallback", run: unreachableServer},
	}
}

func wedgedRollback(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true, config: txn.Config{Grace: short}})
	var due time.Time
	err := db.write(t.Context(), ample, 1, func(context.Context) error {
		db.onNext(testsupport.IsRollback, testsupport.Freeze)
		due = time.Now().Add(short)
		return errSoldOut
	})
	assertAbout(t, due, time.Now(), "the return")
	db.assertFailed(err, txn.RolledBack)
	assert.ErrorIs(t, err, errSoldOut)
	assert.True(t, db.lastReport().ConnLost)
	require.NoError(t, db.warm(1), "the pool has no room for a new connection")
	db.proxy.Thaw()
	db.assertRecovered()
}

func failedRollback(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	err := db.write(t.Context(), ample, 1, func(context.Context) error {
		for range 3 { // however often it is tried
			db.proxy.On(testsupport.IsRollback, testsupport.Fail(1105, "Unknown error"))
		}
		return errSoldOut
	})
	db.assertFailed(err, txn.RolledBack)
	assert.ErrorIs(t, err, errSoldOut)
	assert.True(t, db.lastReport().ConnLost)
	db.assertRecovered()
}

func cutBeforeCommit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		db.proxy.Cut()
		// Neither may be tried again on another connection, where it would commit alone.
		assert.Error(t, db.insert(ctx, 2))
		assert.Error(t, db.insert(ctx, 3))
		return nil
	})
	db.assertFailed(err, txn.RolledBack)
	assert.True(t, db.lastReport().ConnLost)
	db.assertRecovered()
}

// frozenClient checks that a lock is freed although nothing reaches the server after freeze.
func frozenClient(freeze func(context.Context, *client)) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		const grace = 200 * time.Millisecond
		patience := short + grace
		if onMySQL(f.Target) {
			patience += time.Second // its limits are whole seconds
		}
		db := f.open(setup{proxy: true, config: txn.Config{Grace: grace}})
		err := db.RunInTx(t.Context(), brief, func(ctx context.Context) error {
			require.NoError(t, db.bump(ctx, 1))
			freeze(ctx, db)
			deadline := deadlineOf(ctx)
			assert.WithinRange(t, f.server.AwaitLockFree(t, lockCounter(1)), deadline, deadline.Add(patience+slack))
			return nil
		})
		db.assertFailed(err, txn.TimedOut)
		db.proxy.Close()
		f.requireUntouched()
	}
}

func unreachableServer(t *testing.T, f *fixture) {
	// An adapter may connect when it is opened or when it is first used.
	dsn, proxy := f.route(setup{proxy: true})
	firstUse := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		db, err := f.Open(ctx, dsn, txn.Config{}, 1)
		if err != nil {
			return err
		}
		defer db.Close()
		return db.RunInTx(t.Context(), txn.Spec{Timeout: timeout}, f.unreached)
	}

	rude, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer rude.Close()
	go func() {
		for conn, err := rude.Accept(); err == nil; conn, err = rude.Accept() {
			_ = conn.Close()
		}
	}()
	proxy.Retarget(rude.Addr().String())
	assertClass(t, firstUse(long), txn.RolledBack)

	proxy.FreezeAll()
	due := time.Now().Add(short / 4)
	assert.ErrorIs(t, firstUse(short/4), context.DeadlineExceeded)
	assertAbout(t, due, time.Now(), "the return")
}
