package mysqlx_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// sessionState shows all that the tests in this file change.
func (f *fixture) sessionState() string {
	_, noTable := f.Pool().Exec("SELECT * FROM scratch")
	_, noStatement := f.Pool().Exec("EXECUTE kept")
	require.Error(f.t, noTable)
	require.Error(f.t, noStatement)
	return f.ask(`SELECT CONCAT_WS(' ', DATABASE(), @@foreign_key_checks, @@autocommit, @@lock_wait_timeout,
		QUOTE(@v), QUOTE(@tenant), IS_FREE_LOCK(DATABASE()))`)
}

func TestAChangedSessionNeverReachesTheNextUser(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		// MySQL lists a session's variables only in performance_schema.
		listing := testsupport.Options{Settings: map[string]string{"performance_schema": "ON"}}
		servers := []*testsupport.Database{f.server}
		if !f.mariadb {
			servers = append(servers, testsupport.Private(t, f.server.Kind, listing).Fresh(t))
		}
		for i, server := range servers {
			lists := f.mariadb || i == 1
			for name, body := range map[string]string{
				"harmless":      "DECLARE n INT; SET n = 1; SELECT n + 1 INTO n",
				"sets_v":        "SELECT 5 INTO @v",
				"sets_tenant":   "SELECT 5 INTO @tenant",
				"sets_checks":   "SET foreign_key_checks = 0",
				"makes_table":   "CREATE TEMPORARY TABLE scratch (id INT)",
				"takes_lock":    "DO GET_LOCK(DATABASE(), 0)",
				"prepares_text": "PREPARE kept FROM 'DO 1'",
			} {
				server.Exec(t, "CREATE PROCEDURE "+name+"() BEGIN "+body+"; END")
			}
			server.Exec(t, "CREATE PROCEDURE gives(OUT n INT) SET n = 1")
			server.Exec(t, "CREATE FUNCTION grab() RETURNS INT NO SQL RETURN GET_LOCK(DATABASE(), 0)")
			f.open(server.DSN + "?@tenant=7")
			want := f.sessionState()

			for query, keeps := range map[string]bool{
				"SELECT @tenant, 'a@b'": true, "SET @v = 1, @tenant = 8": true, "SELECT @v := 1": true, "SELECT 1 INTO @V": true,
				"DO GET_LOCK(DATABASE(), 0)": true, "SELECT grab()": true,
				"CALL harmless()": lists, "CALL sets_v()": lists, "CALL gives(@v)": lists, "CALL takes_lock()": lists,
				"CALL sets_tenant()": false, "CALL sets_checks()": false, "CALL makes_table()": false, "CALL prepares_text()": false,
				"SET foreign_key_checks = 0": false, "USE information_schema": false, "PREPARE kept FROM 'DO 1'": false,
				"CREATE TEMPORARY TABLE scratch (id INT)": false, "SET SESSION TRANSACTION READ ONLY": false,
			} {
				for _, outcome := range []error{nil, assert.AnError} {
					id := f.ask("SELECT CONNECTION_ID()")
					require.Equal(t, outcome, f.run(long, func(ctx context.Context) error {
						require.NoError(t, f.exec(ctx, query), query)
						return outcome
					}), query)
					assert.Equal(t, keeps, id == f.ask("SELECT CONNECTION_ID()"), "%s keeps its connection", query)
					assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, f.sessionState()) }, 5*time.Second, time.Millisecond, query)
				}
			}
		}
	})
}

func TestANamedLockTakenOnThePoolOutlivesUnits(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		require.Equal(t, "1", f.ask("SELECT GET_LOCK(DATABASE(), 0)"))
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }))
		assert.Equal(t, "1", f.ask("SELECT IS_USED_LOCK(DATABASE()) = CONNECTION_ID()"))
	})
}

func TestASQLConnKeepsTheLimitsThatItSets(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		before := f.sessionState()
		conn, err := f.Autocommit(time.Minute).SQL().Conn(t.Context())
		require.NoError(t, err)
		_, err = conn.ExecContext(t.Context(), "SET lock_wait_timeout = 3")
		require.NoError(t, err)
		var limit int
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT @@lock_wait_timeout").Scan(&limit))
		assert.Equal(t, 3, limit)
		require.NoError(t, conn.Close())
		assert.Equal(t, before, f.sessionState())
	})
}

func TestASQLConnMayIdleForLongerThanItsStatementsLimit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.grace = 400 * time.Millisecond
		f.open(f.proxy.DSN)
		conn, err := f.Autocommit(500 * time.Millisecond).SQL().Conn(t.Context())
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		_, err = conn.ExecContext(t.Context(), "SET @v = 7")
		require.NoError(t, err)
		time.Sleep(2200 * time.Millisecond)
		var v int
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT @v").Scan(&v))
		assert.Equal(t, 7, v)
	})
}

func TestAnORMsTransactionDoesNotWaitForTheRestore(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		restore := f.proxy.On(testsupport.Contains("autocommit=ON"), testsupport.Freeze)
		defer f.proxy.Thaw()
		start := time.Now()
		tx, err := f.Autocommit(time.Minute).SQL().BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.Exec(insert, 1, "a")
		require.NoError(t, errors.Join(err, tx.Commit()))
		assert.Less(t, time.Since(start), f.grace/2)
		restore.Await(t)
	})
}

func TestAUnitInheritsNoTransaction(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(func(c *mysql.Config) { c.Params = map[string]string{"autocommit": "0"} }))
		require.Equal(t, "0", f.ask("SELECT COUNT(*) FROM t"))
		f.server.Exec(t, "INSERT INTO t VALUES (1, 'a')")
		err := f.run(txn.Spec{Timeout: time.Minute, ReadOnly: true}, func(ctx context.Context) error {
			assert.Equal(t, "[{1 true}] <nil> 0", answer(ctx, f, "SELECT COUNT(*) FROM t"))
			return f.exec(ctx, insert, 2, "b")
		})
		assert.Equal(t, 1792, number(err))
		require.NotErrorIs(t, err, txn.ErrUnavailable)
		assert.Equal(t, "1=a", f.stored())
	})
}

// ProxySQL and MaxScale follow a transaction by a statement that only starts it,
// and Vitess knows only the bare words that end one.
func TestProxiesCanSeeATransactionStartAndEnd(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		is := func(text string) *testsupport.Rule {
			return f.proxy.On(func(prelude testsupport.Flight) bool { return len(prelude.SQL) == 1 && prelude.SQL[0] == text }, testsupport.Pass)
		}
		for end, outcome := range map[string]error{"COMMIT": nil, "ROLLBACK": assert.AnError} {
			started, ended := is("START TRANSACTION"), is(end)
			err := f.run(txn.Spec{Timeout: time.Minute, Isolation: sql.LevelSerializable}, func(ctx context.Context) error {
				err := f.exec(ctx, "SELECT * FROM t")
				assert.True(t, started.Remove())
				return errors.Join(err, outcome)
			})
			require.ErrorIs(t, err, outcome)
			assert.True(t, ended.Remove(), end)
		}

		// Without its START TRANSACTION, a statement is not sent.
		f.proxy.On(testsupport.Contains("START TRANSACTION"), testsupport.Fail(9001, "no backend"))
		assert.Equal(t, 9001, number(f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") })))
		assert.Empty(t, f.stored())
	})
}
