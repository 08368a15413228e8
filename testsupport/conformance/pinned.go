package conformance

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func pinnedCases() []testCase {
	direct := func(t Target) bool { return !t.PgBouncer } // which gives any driver a session for each transaction
	return []testCase{
		{name: "SQLConnIsOneSession", run: connIsOneSession, only: direct},
		{name: "SQLConnThatLosesItsSessionGetsNoOther", run: connLosesItsSession, only: direct},
		{name: "SQLConnInAUnitIsTheUnitsConnection", run: connInAUnit},
		{name: "AbandonedSQLTxGivesItsConnectionBack", run: abandonedTx},
	}
}

func (c *client) sqlConn(limit time.Duration) *sql.Conn {
	conn, err := c.SQL(limit).Conn(c.f.t.Context())
	require.NoError(c.f.t, err)
	c.f.t.Cleanup(func() { _ = conn.Close() }) // which fails if the case has closed it
	return conn
}

func connIsOneSession(t *testing.T, f *fixture) {
	tryLock := "SELECT GET_LOCK(CONCAT(DATABASE(), '.leader'), 0)"
	if f.Kind.IsPostgres() {
		tryLock = "SELECT pg_try_advisory_lock(7)::int"
	}
	ctx := context.Background()
	ask := func(conn *sql.Conn, query string) (n int) {
		require.NoError(t, conn.QueryRowContext(ctx, query).Scan(&n))
		return n
	}
	db := f.open(setup{pool: 2})
	first, second := db.sqlConn(short), db.sqlConn(short)
	assert.Equal(t, 1, ask(first, tryLock))
	assert.Zero(t, ask(second, tryLock))
	session := ask(first, f.sql.sessionID)

	_, err := first.ExecContext(ctx, "INSERT INTO counters VALUES (1, 0)")
	assert.Equal(t, f.sql.duplicateKey, code(err))
	f.server.HoldLock(t, lockCounter(1))
	_, err = first.ExecContext(ctx, bumpSQL)
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.Equal(t, session, ask(first, f.sql.sessionID), "after failures")
	assert.Zero(t, ask(second, tryLock))

	require.NoError(t, first.Close())
	require.NoError(t, f.await(func(testsupport.Activity) bool { return ask(second, tryLock) == 1 }), "closing frees the lock")
	require.NoError(t, db.write(ctx, ample, 1, nil), "and a connection")
}

func connLosesItsSession(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	conn := db.sqlConn(long)
	_, err := conn.ExecContext(t.Context(), "INSERT INTO items VALUES (1)")
	require.NoError(t, err)
	db.proxy.Cut()
	for range 2 {
		_, err = conn.ExecContext(t.Context(), "INSERT INTO items VALUES (2)")
		assert.ErrorIs(t, err, txn.ErrUnavailable)
	}
	require.NoError(t, conn.Close())
	_, err = db.sqlConn(long).ExecContext(t.Context(), "INSERT INTO items VALUES (3)")
	require.NoError(t, err)
	assert.Equal(t, []int{1, 3}, f.items())
}

func connInAUnit(t *testing.T, f *fixture) {
	db := f.open(setup{})
	assert.Equal(t, errSoldOut, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		var n int
		require.NoError(t, db.sqlConn(long).QueryRowContext(ctx, "SELECT count(*) FROM items").Scan(&n))
		assert.Equal(t, 1, n)
		return errSoldOut
	}))
	db.assertRecovered()
}

func abandonedTx(t *testing.T, f *fixture) {
	db := f.open(setup{})
	tx, err := db.SQL(short).Begin()
	require.NoError(t, err)
	_, err = tx.Exec(bumpSQL)
	require.NoError(t, err)
	require.NoError(t, db.write(t.Context(), ample, 1, nil), "on a pool of one")
	assert.ErrorIs(t, tx.Commit(), txn.ErrTimeout)
	assert.Zero(t, f.counter(1))
}
