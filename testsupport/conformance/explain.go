package conformance

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func explainCases() []testCase {
	return []testCase{
		{name: "ThreeKindsOfTimeoutCanBeToldApart", run: threeTimeouts},
		{name: "HealthCheckDoesNotQueueBehindUnits", run: healthCheck},
	}
}

func threeTimeouts(t *testing.T, f *fixture) {
	const holder = `nightly 'export'`
	explained := setup{config: txn.Config{Explain: true}}
	db, other := f.open(explained), f.open(explained) // each pool is full while its one unit runs
	spec := txn.Spec{Name: "checkout", Timeout: 2 * short}
	timeOut := func(fn func(context.Context) error) *txn.Error {
		err := db.RunInTx(t.Context(), spec, fn)
		db.assertFailed(err, txn.TimedOut)
		e, _ := errors.AsType[*txn.Error](err)
		assert.Equal(t, e, db.lastReport().Cause)
		return e
	}

	require.NoError(t, other.RunInTx(t.Context(), txn.Spec{Name: holder, Timeout: long}, func(held context.Context) error {
		session, err := other.number(held, f.sql.sessionID)
		require.NoError(t, errors.Join(err, other.bump(held, 1)))
		var own int
		e := timeOut(func(ctx context.Context) error {
			own, _ = db.number(ctx, f.sql.sessionID)
			return db.exec(ctx, "-- name: Reserve :execrows\n"+bumpSQL+" WHERE id = ?", 1)
		})
		assert.Equal(t, "Reserve", e.Statement)
		assert.EqualValues(t, own, e.Session)
		lists := f.Kind.IsPostgres() || f.server.Int(t, "SELECT @@performance_schema") == 1
		if !lists && f.Kind == testsupport.MySQL84 {
			assert.Nil(t, e.Blocker)
			return nil
		}
		require.NotNil(t, e.Blocker, e)
		assert.EqualValues(t, session, e.Blocker.Session)
		if lists {
			assert.Equal(t, holder, e.Blocker.Unit)
		}
		assert.Positive(t, e.Blocker.Age)
		return nil
	}))

	spec.Timeout = short
	e := timeOut(db.sleepOn)
	assert.Equal(t, txn.PhaseStatement, e.Phase)
	assert.Greater(t, e.InDatabase, short/2)
	assert.Nil(t, e.Blocker)

	e = timeOut(func(ctx context.Context) error {
		return db.RunInTx(ctx, txn.Spec{Name: "price"}, func(ctx context.Context) error { <-ctx.Done(); return nil })
	})
	assert.Contains(t, e.Error(), `in callback of "price"`)
	assert.Zero(t, e.InDatabase)
}

func healthCheck(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	ctx, cancel := context.WithTimeout(t.Context(), long/2)
	defer cancel()
	require.NoError(t, db.write(t.Context(), ample, 1, func(context.Context) error { return db.SQL(long).PingContext(ctx) }))
	db.proxy.Close()
	assert.Error(t, db.SQL(long).PingContext(ctx))
}
