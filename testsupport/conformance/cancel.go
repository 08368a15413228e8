package conformance

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func cancelCases() []testCase {
	return []testCase{
		{name: "CancelStormCostsNoConnection", run: cancelStorm},
		{name: "LateCancelMissesTheNextUnit", run: lateCancel, only: readableWire},
		{name: "ServerLimitStandsInForALostCancel", run: lostCancelAtDeadline, only: readableWire},
		{name: "RefusedCancelCostsTheConnectionAfterGrace", run: refusedCancel, only: readableWire},
		{name: "CancelDuringBeginLeavesNoTransactionInThePool", run: cancelDuringBegin},
		{name: "RandomDeadlinesTellTheTruth", run: randomDeadlines},
		{name: "OperatorsCancelIsNoTimeout", run: foreignCancel},
	}
}

func cancelStorm(t *testing.T, f *fixture) {
	const pool = 4
	units := 200
	if !plainRoute(f.Target) {
		units = 20 // each cancel is a new process, and here a handshake or another hop too
	}
	most := pool
	if onMySQL(f.Target) {
		most += 2 // the connections that send KILL
	}
	db := f.open(setup{pool: pool, proxy: f.PgBouncer})
	before := db.sessions(pool)

	for range units / pool {
		caller, cancel := context.WithCancelCause(t.Context())
		var results [pool]<-chan error
		for i := range results {
			results[i] = background(func() error { return db.RunInTx(caller, ample, db.sleepOn) })
		}
		assert.NoError(t, f.await(func(a testsupport.Activity) bool {
			// On MySQL a KILL that has to wait opens a connection, which may not have closed yet.
			within := f.PgBouncer || a.Sessions <= most
			assert.True(t, within || onMySQL(f.Target), "%d sessions", a.Sessions)
			return within && a.Running(f.sql.sleepFunc) == pool
		}))
		cancel(errHungUp)
		for _, result := range results {
			assertClass(t, receive(t, result), txn.Canceled)
		}
		require.False(t, t.Failed())
	}

	f.requireIdle()
	if after := db.sessions(pool); f.PgBouncer { // the sessions are PgBouncer's, not the pool's
		assert.Zero(t, db.proxy.Stats().Opened)
	} else {
		assert.ElementsMatch(t, before, after)
	}
}

// sessions returns the ids of n connections that are in use at once.
func (c *client) sessions(n int) (ids []int) {
	if n == 0 {
		return nil
	}
	require.NoError(c.f.t, c.RunInTx(context.Background(), ample, func(ctx context.Context) error {
		id, err := c.number(ctx, c.f.sql.sessionID)
		ids = append(c.sessions(n-1), id)
		return err
	}))
	return ids
}

func lateCancel(t *testing.T, f *fixture) {
	const lateBy = 300 * time.Millisecond
	db := f.open(setup{proxy: true})
	for _, fault := range []testsupport.Action{testsupport.HoldRequest(lateBy), testsupport.ResetThenDeliver(lateBy)} {
		db.forget()
		db.proxy.OnCancel(fault)
		release := f.server.HoldLock(t, lockCounter(1))
		caller := f.hangUpDuring(t.Context(), bumpSQL)
		first := background(func() error {
			return db.RunInTx(caller, ample, func(ctx context.Context) error { return db.bump(ctx, 1) })
		})
		require.Eventually(t, func() bool { return db.proxy.Stats().Cancels > 0 }, long/2, 5*time.Millisecond)
		release() // so the statement ends by itself, with its cancel under way

		// This unit is already waiting for the connection, and an interrupted SLEEP can report success.
		require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			due := time.Now().Add(2 * lateBy)
			defer func() { assertAbout(t, due, time.Now(), "the end of the sleep") }()
			return db.exec(ctx, f.sql.sleep(2*lateBy))
		}))
		assertClass(t, receive(t, first), txn.Canceled)
	}
	db.assertRecovered()
}

func lostCancelAtDeadline(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true, config: txn.Config{Grace: short}})
	for _, fault := range []testsupport.Action{testsupport.Refuse, testsupport.CutRequest, testsupport.DropRequest} {
		require.NoError(t, db.warm(1))
		db.proxy.OnCancel(fault)
		due := time.Now().Add(short)
		err := db.write(t.Context(), brief, 1, db.sleepOn)
		assertAbout(t, due, time.Now(), "the return")
		db.assertFailed(err, txn.TimedOut)
		f.requireUntouched()
	}
	db.assertRecovered()
}

func refusedCancel(t *testing.T, f *fixture) {
	const grace = 300 * time.Millisecond
	db := f.open(setup{proxy: true, config: txn.Config{Grace: grace}})
	db.proxy.OnCancel(testsupport.Refuse)
	release := f.server.HoldLock(t, lockCounter(1))
	err := db.write(f.hangUpDuring(t.Context(), bumpSQL), ample, 1, func(ctx context.Context) error { return db.bump(ctx, 1) })
	db.assertFailed(err, txn.Canceled)
	r := db.lastReport()
	assert.Error(t, r.CancelErr)
	assert.True(t, r.ConnLost)
	assert.Less(t, r.Unwind, grace+slack)
	assert.Contains(t, db.logged(), "could not stop a statement")
	release()
	db.assertRecovered()
}

func cancelDuringBegin(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	caller, cancel := context.WithCancelCause(t.Context())
	begin := db.onNext(testsupport.IsBegin, testsupport.DelayReply(300*time.Millisecond))
	result := background(func() error {
		return db.RunInTx(caller, ample, func(ctx context.Context) error {
			err := db.insert(ctx, 1)
			<-ctx.Done()
			return err
		})
	})
	receive(t, begin.Fired())
	cancel(errHungUp)
	db.assertFailed(receive(t, result), txn.Canceled)
	db.assertFailed(db.RunInTx(caller, ample, f.unreached), txn.Canceled)

	// On a connection that was still in a transaction, this would not show.
	_, err := db.Raw().Exec(t.Context(), "INSERT INTO items VALUES (2)")
	require.NoError(t, err)
	assert.Equal(t, []int{2}, f.items())
	f.requireIdle()
}

func randomDeadlines(t *testing.T, f *fixture) {
	db := f.open(setup{})
	session := db.session()
	var committed []int
	run := func(id int, timeout time.Duration) error {
		err := db.RunInTx(t.Context(), txn.Spec{Timeout: timeout}, func(ctx context.Context) error {
			// The errors are dropped, so that only the adapter can keep a cut unit from committing.
			_ = db.insert(ctx, 2*id)
			_, _ = readToEnd(ctx, db, "SELECT a.id FROM counters a, counters b, counters c, counters d")
			_ = db.exec(ctx, f.sql.sleep(time.Millisecond))
			_ = db.insert(ctx, 2*id+1)
			return nil
		})
		if err == nil {
			committed = append(committed, 2*id, 2*id+1)
		} else {
			db.assertFailed(err, txn.TimedOut)
		}
		return err
	}

	// The scale follows the machine, so that deadlines keep falling on both sides of COMMIT.
	require.NoError(t, run(0, long))
	random, scale := rand.New(rand.NewPCG(1, uint64(f.Kind))), db.lastReport().Elapsed
	for id := 1; id <= 40; id++ {
		if run(id, time.Microsecond+time.Duration(random.Float64()*float64(scale))) == nil {
			scale -= scale / 3
		} else {
			scale += scale / 8
		}
	}
	f.requireIdle()
	assert.Equal(t, committed, f.items())
	db.assertKept(session)
}

func foreignCancel(t *testing.T, f *fixture) {
	f.server.HoldLock(t, lockCounter(1))
	db := f.open(setup{})
	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		session, err := db.number(ctx, f.sql.sessionID)
		require.NoError(t, err)
		result := background(func() error { return db.bump(ctx, 1) })
		for { // a cancel that lands between prepare and execution is lost
			require.NoError(t, f.awaitRunning(bumpSQL))
			f.server.Exec(t, fmt.Sprintf(f.sql.cancelSession, session))
			select {
			case err := <-result:
				return err
			case <-time.After(slack):
			}
		}
	})
	db.assertFailed(err, txn.RolledBack)
	assert.Equal(t, f.sql.interrupted, code(err))
	db.assertRecovered()
}
