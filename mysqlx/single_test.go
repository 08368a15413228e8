package mysqlx_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const createPut = "CREATE FUNCTION put(n INT) RETURNS INT DETERMINISTIC BEGIN INSERT INTO t VALUES (n, 'put'); RETURN n; END"

func noFlags(*mysql.Config) {}

func (f *fixture) read(db *mysqlx.DB, query string, args ...any) (n int, err error) {
	err = db.QueryRowContext(f.t.Context(), query, args...).Scan(&n)
	return n, err
}

func TestSingleReadHasItsLimitInAnyForm(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		limit := "@@max_execution_time"
		if f.mariadb {
			limit = "CAST(@@max_statement_time * 1000 AS SIGNED)"
		}
		auto := f.Autocommit(time.Minute)
		for _, form := range []string{
			"-- name: Get :one\nselect %s;", "(SELECT %s)", "SELECT/*+ NO_ICP(t) */ %s",
			"WITH RECURSIVE a (n) AS (SELECT 1), b AS (SELECT 2) SELECT %s FROM a, b",
		} {
			query := fmt.Sprintf(form, limit)
			stmt, err := auto.PrepareContext(t.Context(), query)
			require.NoError(t, err)
			defer func() { _ = stmt.Close() }()
			var asText, prepared int
			assert.Equal(t, 1, f.trips(func() (err error) { asText, err = f.read(auto, query); return err }), query)
			assert.Equal(t, 1, f.trips(func() error { return stmt.QueryRowContext(t.Context()).Scan(&prepared) }), query)
			assert.InDelta(t, 60000, asText, 5000, query)
			assert.InDelta(t, 60000, prepared, 5000, query)
		}
	})
}

func TestSingleReadThatWritesIsStoredWhateverTheSession(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		put := func(id int) {
			_, err := f.read(f.Autocommit(time.Minute), "SELECT put(?)", id)
			require.NoError(t, err)
			assert.Equal(t, id, f.server.Int(t, "SELECT COUNT(*) FROM t"))
		}
		_, err := f.Pool().Exec("BEGIN")
		require.NoError(t, err)
		put(1)
		for i, flags := range []func(*mysql.Config){noFlags, bothFlags} {
			f.open(f.dsn(func(c *mysql.Config) { flags(c); c.Params = map[string]string{"autocommit": "0"} }))
			put(2 + i)
			assert.Equal(t, "0", f.ask("SELECT @@autocommit + 0"))
		}
	})
}

func TestServerEnforcesAReadOnlySingleRead(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		for i, flags := range []func(*mysql.Config){noFlags, bothFlags} {
			f.open(f.dsn(flags))
			reads := f.AutocommitAs(txn.Spec{Timeout: time.Minute, ReadOnly: true})
			want := 1
			if i == 0 && !f.mariadb {
				want = 3 // SET, the read, and the restore
			}
			assert.Equal(t, want, f.trips(func() error { _, err := f.read(reads, "SELECT 1 -- one"); return err }))
			_, err := f.read(reads, "SELECT put(9)")
			assert.Equal(t, 1792, number(err))
			_, err = reads.ExecContext(t.Context(), "DROP TABLE t")
			assert.Equal(t, 1792, number(err))

			_, err = f.read(reads, "SELECT 1")
			require.NoError(t, err)
			_, err = f.read(f.Autocommit(time.Minute), "SELECT put(?)", i)
			require.NoError(t, err, "the session is writable again")

			f.proxy.On(testsupport.Contains("12345"), testsupport.CutReply)
			_, err = f.read(reads, "SELECT 12345")
			assert.ErrorIs(t, err, txn.ErrUnavailable)
		}
		assert.Equal(t, "0=put 1=put", f.stored())
	})
}

func TestInterruptedFunctionThatReportsSuccessIsATimeout(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		f.server.HoldLock(t, "DO GET_LOCK(DATABASE(), 0)")
		f.server.Exec(t, "CREATE FUNCTION nap() RETURNS INT DETERMINISTIC RETURN SLEEP(30)")
		f.server.Exec(t, "CREATE FUNCTION spin() RETURNS INT DETERMINISTIC RETURN BENCHMARK(1e10, MD5('x'))")
		f.server.Exec(t, "CREATE FUNCTION queue_up() RETURNS INT DETERMINISTIC RETURN IFNULL(GET_LOCK(DATABASE(), 30), 0)")
		for _, call := range []string{"nap()", "spin()", "queue_up()", "Sleep (30)", "BENCHMARK(1e10, MD5('x'))", "IFNULL(GET_LOCK(DATABASE(), 30), 0)"} {
			_, err := f.read(f.Autocommit(short.Timeout/2), "SELECT put(1) + "+call)
			assert.ErrorIs(t, err, txn.ErrTimeout, call)
			_, err = f.read(f.Autocommit(short.Timeout/4), "SELECT "+call)
			assert.ErrorIs(t, err, txn.ErrTimeout, call)
		}
		assert.Empty(t, f.stored())
	})
}

func TestDDLRunsOnTheAutocommitHandle(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		exec := func(limit time.Duration, query string) error {
			_, err := f.Autocommit(limit).SQL().ExecContext(t.Context(), query)
			return err
		}
		columns := func() int {
			return f.server.Int(t, "SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'made'")
		}
		require.NoError(t, exec(time.Minute, createPut))
		require.NoError(t, exec(time.Minute, "create table made (a INT);"))
		assert.Equal(t, 1050, number(exec(time.Minute, "CREATE TABLE made (a INT)")))
		assert.ErrorContains(t, exec(time.Minute, "LOCK TABLES made WRITE"), "would commit")
		assert.ErrorContains(t, f.run(long, func(ctx context.Context) error {
			_, err := f.Autocommit(time.Minute).ExecContext(ctx, "DROP TABLE made")
			return err
		}), "would commit")

		release := f.server.HoldLock(t, "SELECT * FROM made")
		assert.ErrorIs(t, exec(short.Timeout, "ALTER TABLE made ADD b INT"), txn.ErrTimeout)
		assert.False(t, f.report.ConnLost)
		release()
		assert.Equal(t, 1, columns())

		f.proxy.On(testsupport.Contains("ALTER"), testsupport.CutReply)
		assert.ErrorIs(t, exec(time.Minute, "ALTER TABLE made ADD b INT"), txn.ErrCommitUnknown)
		assert.Equal(t, txn.Unknown, f.report.Outcome)
		assert.Equal(t, 2, columns())

		f.open(f.dsn(bothFlags))
		assert.ErrorContains(t, exec(time.Minute, "ALTER TABLE made ADD c INT; BEGIN"), "one statement at a time")
		require.NoError(t, exec(time.Minute, "ALTER TABLE made ADD c INT COMMENT ';'"))
		assert.Equal(t, 3, columns())
	})
}

func TestSingleReadJoinsNoTransactionThatThePoolHasChained(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		f.open(f.dsn(func(c *mysql.Config) { c.Params = map[string]string{"completion_type": "'CHAIN'"} }))
		tx, err := f.Pool().Begin()
		require.NoError(t, err)
		require.NoError(t, tx.Commit())
		_, err = f.read(f.Autocommit(time.Minute), "SELECT put(1)")
		require.NoError(t, err)
		assert.Equal(t, "1=put", f.stored())
	})
}

func TestSingleReadStoresNothingIfTheRestOfItsTextFails(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		f.open(f.dsn(bothFlags))
		for _, rest := range []string{"; ; -- done", "; /* open"} {
			_, err := f.read(f.Autocommit(time.Minute), "SELECT put(1)"+rest)
			assert.Equal(t, 1064, number(err), rest)
		}
		_, err := f.read(f.Autocommit(time.Minute), "SELECT put(2); -- done")
		require.NoError(t, err)
		assert.Equal(t, "2=put", f.stored())
	})
}

func TestInterruptedTableMaintenanceIsATimeout(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		const optimize = "/* weekly */ optimize table t"
		release := f.server.HoldLock(t, "INSERT INTO t VALUES (1, 'rival')")
		_, err := f.Autocommit(short.Timeout).ExecContext(t.Context(), optimize)
		assert.ErrorIs(t, err, txn.ErrTimeout)
		assert.False(t, f.report.ConnLost)
		release()

		var table string
		require.NoError(t, f.Autocommit(time.Minute).QueryRowContext(t.Context(), optimize).Scan(&table, new(any), new(any), new(any)))
		assert.Regexp(t, `\.t$`, table)
		assert.Equal(t, txn.Committed, f.report.Outcome)
	})
}
