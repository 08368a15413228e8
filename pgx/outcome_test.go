package pgxtx_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// raiseAtCommit makes COMMIT fail with the code that a row of t has as its v.
const raiseAtCommit = `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE USING errcode = NEW.v; END $$;
CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()`

func TestOnlyARefusalOfCommitIsADefiniteFailure(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	f.server.Exec(t, raiseAtCommit)
	for code, unknown := range map[string]bool{
		"40003": true, "08007": true, "08006": true, "58030": true, "XX000": true, "53100": true, "57P02": true,
		"40001": false, "40P01": false, "23503": false, "P0001": false, "55P03": false, "AB123": false,
	} {
		err := f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, code) })
		require.ErrorContains(t, err, code)
		assert.Equal(t, unknown, errors.Is(err, txn.ErrCommitUnknown), code)
	}

	// The same codes from a write ahead of COMMIT leave the transaction open, and failed.
	err := f.run(long, func(ctx context.Context) error {
		return f.Queue(ctx, "DO 'BEGIN RAISE USING errcode = ''XX000''; END'")
	})
	require.ErrorContains(t, err, "XX000")
	assert.NotErrorIs(t, err, txn.ErrCommitUnknown)
}

func TestReadOnlyUnitCannotTurnReadWrite(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		for _, sql := range []string{"SET TRANSACTION READ WRITE", "set local transaction_read_only = off", "RESET transaction_read_only"} {
			require.ErrorContains(t, f.run(txn.Spec{Timeout: time.Minute, ReadOnly: true}, func(ctx context.Context) error {
				return errors.Join(f.exec(ctx, sql), f.exec(ctx, insert, 1, "a"))
			}), "remove ReadOnly", sql)
		}
		assert.Empty(t, f.stored())
	})
}

func TestQueueFollowsAColumnThatChangesType(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		auto := f.Autocommit(time.Minute)
		require.NoError(t, auto.Queue(t.Context(), insert, 1, "a"))
		f.server.Exec(t, "ALTER TABLE t ALTER id TYPE bigint")
		require.NoError(t, auto.Queue(t.Context(), insert, int64(3_000_000_000), "b"))
		assert.Equal(t, "1=a 3000000000=b", f.stored())
	})
}

func TestQueuedWritesThatArriveAfterGraceAreNotStored(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	var err error
	f.DB, err = pgxtx.Open(t.Context(), f.proxy.DSN+"&pool_max_conns=1", txn.Config{Grace: 200 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	f.server.Exec(t, "ALTER TABLE t ADD COLUMN begun serial") // no rollback undoes a sequence
	require.NoError(t, f.Autocommit(time.Minute).Queue(t.Context(), insert, 1, "a"))

	deliver := make(chan struct{})
	f.proxy.On(testsupport.IsCommit, testsupport.HoldRequestUntil(deliver))
	f.proxy.OnCancel(testsupport.CutRequest)
	require.ErrorIs(t, f.run(short, func(ctx context.Context) error { return f.Queue(ctx, insert, 2, "b") }), txn.ErrCommitUnknown)
	close(deliver)
	require.Eventually(t, func() bool { return f.server.Int(t, "SELECT last_value FROM t_begun_seq") == 2 }, time.Minute, 5*time.Millisecond)
	f.server.AwaitIdle(t)
	assert.Equal(t, "1=a", f.stored())
}

func TestGraceThatEndsBetweenCancelRequestsIsNoCancelErr(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	var report txn.Report
	var err error
	f.DB, err = pgxtx.Open(t.Context(), f.server.DSN, txn.Config{Grace: time.Second, Observe: func(_ context.Context, r txn.Report) { report = r }})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	require.ErrorIs(t, f.leave(`DO $$ BEGIN WHILE clock_timestamp() < now() + interval '3 s' LOOP
		BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$`), context.Canceled)
	assert.True(t, report.ConnLost, "the statement did not outlast Grace")
	assert.NoError(t, report.CancelErr)
}

func TestResetKeepsTheConnectionOnlyWhereItIsExact(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		sql          string
		hooked, kept bool
	}{
		{"SET app.tenant = 'other'", false, true},
		{"SET app.tenant = 'other'", true, false},
		{"SELECT pg_advisory_lock(1)", true, true},
		{"DEALLOCATE ALL", false, false},
	} {
		f := open(t, defaultRoute, func(config *pgxpool.Config) {
			if config.ConnConfig.RuntimeParams["app.tenant"] = "ours"; c.hooked {
				config.ConnConfig.RuntimeParams["app.tenant"] = "nobody"
				config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
					_, err := conn.Exec(ctx, "SET app.tenant = 'ours'")
					return err
				}
			}
		})
		for range 2 {
			require.NoError(t, f.run(long, func(ctx context.Context) error {
				var tenant string
				require.NoError(t, f.QueryRow(ctx, "SELECT current_setting($1)", "app.tenant").Scan(&tenant))
				assert.Equal(t, "ours", tenant, c)
				return f.exec(ctx, c.sql)
			}))
			assert.Zero(t, f.advisoryLocks(), c)
		}
		assert.Equal(t, c.kept, f.Pool().Stat().NewConnsCount() == 1, c)
	}
}

func (f *fixture) advisoryLocks() int {
	return f.server.Int(f.t, "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()")
}

func TestLockIsFreedThoughAFunctionTookItOrCommitFailed(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheDescribe})
	f.server.Exec(t, raiseAtCommit+"; CREATE FUNCTION take() RETURNS bool RETURN pg_try_advisory_lock(1)")
	for _, dsn := range []string{f.server.DSN, f.server.PgBouncer(t, "default_pool_size = 2").DSN} {
		f.DB = f.connect(dsn)
		require.ErrorIs(t, f.run(long, func(ctx context.Context) error { return errors.Join(f.exec(ctx, "SELECT take()"), errGaveUp) }), errGaveUp)
		assert.Zero(t, f.advisoryLocks())

		tx, err := f.Autocommit(time.Minute).SQL().BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(t.Context(), "SELECT take()")
		require.NoError(t, errors.Join(err, tx.Rollback()))
		assert.Zero(t, f.advisoryLocks())

		require.ErrorContains(t, f.run(long, func(ctx context.Context) error {
			return errors.Join(f.exec(ctx, "SELECT pg_advisory_lock(1)"), f.exec(ctx, insert, 1, "23503"))
		}), "23503")
		assert.Zero(t, f.advisoryLocks())
		f.requireSameConnection()
	}
}

func TestSQLConnKeepsItsChangedSessionBehindPgBouncer(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheDescribe})
	dsn := f.server.PgBouncer(t, "default_pool_size = 2").DSN
	tenant := func(row interface{ Scan(...any) error }) (name string) {
		require.NoError(t, row.Scan(&name))
		return name
	}
	const look = "SELECT coalesce(current_setting('app.tenant', true), '')"
	other := f.connect(dsn).Autocommit(time.Minute)
	conn, err := f.connect(dsn).Autocommit(time.Minute).SQL().Conn(t.Context())
	require.NoError(t, err)
	for i := range 3 {
		_, err = conn.ExecContext(t.Context(), fmt.Sprintf("SET app.tenant = '%d'", i))
		require.NoError(t, err)
		_, err = conn.ExecContext(t.Context(), "SELECT 1/0")
		require.ErrorContains(t, err, "22012")
		assert.Empty(t, tenant(other.QueryRow(t.Context(), look)))
		assert.Equal(t, fmt.Sprint(i), tenant(conn.QueryRowContext(t.Context(), look)))
	}
	require.NoError(t, conn.Close())
	f.server.AwaitIdle(t)
}
