package mysqlx_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// dbtx is what sqlc's code for database/sql asks for.
type dbtx interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func TestWarmUnitsRoundTrips(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		const n = 5
		spec := long
		spec.Isolation = sql.LevelSerializable
		unit := func(ctx context.Context) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = f.exec(ctx, "UPDATE t SET v = 'x' WHERE id = ?", i)
			}
			return err
		}
		f.open(f.dsn(func(c *mysql.Config) { c.InterpolateParams = true }))
		restore := f.proxy.On(testsupport.Contains("autocommit=ON"), testsupport.Freeze)
		defer f.proxy.Thaw()
		f.proxy.ResetStats()
		require.NoError(t, f.run(spec, unit), "the caller does not wait for the restore")
		restore.Await(t)
		assert.Equal(t, n+3, f.proxy.Stats().RoundTrips, "the limits, START TRANSACTION, the statements and COMMIT")
		assert.Less(t, f.report.Elapsed, f.grace)
	})
}

// exercise makes every kind of call, and writes down all that it gets back.
func exercise(ctx context.Context, t *testing.T, db dbtx) (seen []string) {
	note := func(values ...any) { seen = append(seen, fmt.Sprint(values...)) }
	read := func(rows *sql.Rows, err error) {
		require.NoError(t, err)
		defer func() { note(rows.Close(), rows.Err()) }()
		for more := true; more; more = rows.NextResultSet() {
			types, err := rows.ColumnTypes()
			require.NoError(t, err)
			row := make([]any, len(types))
			for i, c := range types {
				note(c.Name(), c.DatabaseTypeName(), c.ScanType(), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
				row[i] = new(any)
			}
			for rows.Next() {
				require.NoError(t, rows.Scan(row...))
				for _, v := range row {
					note(fmt.Sprintf("%#v", *v.(*any)))
				}
			}
		}
	}
	result, err := db.ExecContext(ctx, "INSERT INTO t VALUES (?, ?), (2, ''), (3, NULL) -- three", uint8(1), sql.NullString{String: "a", Valid: true})
	require.NoError(t, err)
	note(result.RowsAffected())
	time.Sleep(110 * time.Millisecond) // the limit is now due for renewal
	read(db.QueryContext(ctx, "SELECT ROW_COUNT()"))
	read(db.QueryContext(ctx, "/* text */ (SELECT id, v, 1.50 AS d, REPEAT(v, 300) AS r FROM t) ORDER BY id;"))
	read(db.QueryContext(ctx, "SELECT id, v FROM t WHERE id > ? ORDER BY id", 0))
	read(db.QueryContext(ctx, "CALL two_results(?)", 7))
	stmt, err := db.PrepareContext(ctx, "SELECT v FROM t WHERE id = ?")
	require.NoError(t, err)
	defer func() { _ = stmt.Close() }()
	read(stmt.QueryContext(ctx, 1))
	note(db.QueryRowContext(ctx, "SELECT v FROM t WHERE id = ?", 9).Scan(new(string)))
	_, err = db.ExecContext(ctx, insert, 1, "again")
	note(fmt.Sprintf("%T %v", err, err))
	return seen
}

func TestResultsAndErrorsAreThoseOfThePlainDriver(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE PROCEDURE two_results(n INT) BEGIN SELECT n; SELECT id, v FROM t ORDER BY id; END")
		for _, flags := range []func(*mysql.Config){noFlags, func(c *mysql.Config) { c.InterpolateParams = true }, bothFlags} {
			f.open(f.dsn(flags))
			tx, err := f.Pool().BeginTx(t.Context(), nil)
			require.NoError(t, err)
			want := exercise(t.Context(), t, tx)
			require.NoError(t, tx.Rollback())

			var got []string
			err = f.run(long, func(ctx context.Context) error {
				got = exercise(ctx, t, f)
				return nil
			})
			assert.Equal(t, 1062, number(err))
			assert.Equal(t, want, got)
		}
	})
}

func TestStatementsThatDatabaseSQLWouldHideFailTheUnit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		ignoring := func(statement func(context.Context) error) error {
			return f.run(long, func(ctx context.Context) error {
				require.NoError(t, f.exec(ctx, insert, 1, "a"))
				require.Error(t, statement(ctx))
				return nil
			})
		}
		require.ErrorContains(t, ignoring(func(ctx context.Context) error { return f.exec(ctx, insert, 2, struct{}{}) }), "converting argument $2")
		require.ErrorIs(t, ignoring(func(ctx context.Context) error {
			ended, cancel := context.WithCancel(ctx)
			cancel()
			return f.exec(ended, insert, 2, "b")
		}), context.Canceled)
		assert.Empty(t, f.stored())
	})
}

func TestStatementPreparedAtStartUpJoinsEachUnit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		stmt, err := f.PrepareContext(t.Context(), insert)
		require.NoError(t, err)
		defer func() { _ = stmt.Close() }()
		_, err = stmt.ExecContext(t.Context(), 1, "no unit")
		require.ErrorIs(t, err, txn.ErrNoUnit)
		for id, outcome := range []error{assert.AnError, nil} {
			assert.Equal(t, outcome, f.run(long, func(ctx context.Context) error {
				_, err := stmt.ExecContext(ctx, id, "x")
				require.NoError(t, err)
				return outcome
			}))
		}
		assert.Equal(t, "1=x", f.stored())
	})
}

func TestScannerFollowsTheSessionsMode(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		const twoFaced = `DO 'a\'; COMMIT; -- '`
		f.open(f.dsn(func(c *mysql.Config) { c.MultiStatements = true }))
		err := f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			require.NoError(t, f.exec(ctx, twoFaced))
			require.NoError(t, f.exec(ctx, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'"))
			return f.exec(ctx, twoFaced)
		})
		require.ErrorContains(t, err, "COMMIT")

		f.open(f.dsn(func(c *mysql.Config) { c.MultiStatements = true }))
		_, err = f.Pool().Exec("SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
		require.NoError(t, err)
		require.ErrorContains(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			return f.exec(ctx, twoFaced)
		}), "COMMIT", "after a change on the pool")

		setMode, err := f.Pool().Prepare("SET sql_mode = ?")
		require.NoError(t, err)
		defer func() { _ = setMode.Close() }()
		for _, mode := range []string{"", "NO_BACKSLASH_ESCAPES"} {
			_, err = setMode.Exec(mode)
			require.NoError(t, err)
			err = f.run(long, func(ctx context.Context) error { return f.exec(ctx, twoFaced) })
			assert.Equal(t, mode == "", err == nil, "after a statement that was prepared on the pool: %v", err)
		}
		assert.Empty(t, f.stored())
	})
}

func TestUnusualSessionsWork(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		mode := "'ANSI'"
		if f.mariadb {
			mode = "'ORACLE,EMPTY_STRING_IS_NULL'"
		}
		require.NoError(t, f.CreateKeyTable(t.Context()))
		for id, params := range []map[string]string{{"sql_mode": mode}, {"completion_type": "'RELEASE'"}, {"autocommit": "0"}} {
			f.open(f.dsn(func(c *mysql.Config) { c.Params = params }))
			_, err := txn.Once(t.Context(), f, long, fmt.Sprint(id), func(ctx context.Context) (int, error) { return id, f.exec(ctx, insert, id, "x") })
			require.NoError(t, err, params)
			assert.False(t, f.report.ConnLost, params)
		}
		assert.Equal(t, "0=x 1=x 2=x", f.stored())
	})
}

func TestEveryWayIn(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		cfg, err := mysql.ParseDSN(f.server.DSN)
		require.NoError(t, err)
		link := url.URL{Scheme: "mysql", User: url.UserPassword(cfg.User, cfg.Passwd), Host: cfg.Addr, Path: cfg.DBName, RawQuery: "loc=Europe/Paris"}
		use := func() {
			var name string
			require.NoError(t, f.Autocommit(time.Minute).QueryRowContext(t.Context(), "SELECT DATABASE()").Scan(&name))
			assert.Equal(t, f.server.Name, name)
		}
		for _, dsn := range []string{" " + f.server.TLSDSN() + "\r\n", link.String(), "mysql://" + f.server.DSN} {
			f.open(dsn)
			use()
		}

		connector, err := mysql.NewConnector(cfg)
		require.NoError(t, err)
		f.DB, err = mysqlx.New(connector, txn.Config{}, mysqlx.WithKillConnector(connector))
		require.NoError(t, err)
		use()
		require.NoError(t, f.Close())
	})
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	const dsn = "me:secret@tcp(localhost)/db" // never connected to
	open := func(dsn string, cfg txn.Config, options ...mysqlx.Option) error {
		_, err := mysqlx.Open(dsn, cfg, options...)
		return err
	}
	_, nilConnector := mysqlx.New(nil, txn.Config{})
	for want, err := range map[string]error{
		"connector is nil":      nilConnector,
		"missing the slash":     open("me:secret@tcp(localhost)", txn.Config{}),
		"percent-encode":        open("mysql://me:secret#%@localhost/db", txn.Config{}),
		"Margin is negative":    open(dsn, txn.Config{Margin: -1}),
		"at least 1":            open(dsn, txn.Config{}, mysqlx.WithPoolSize(0)),
		"option is nil":         open(dsn, txn.Config{}, nil),
		"KILL connector is nil": open(dsn, txn.Config{}, mysqlx.WithKillConnector(nil)),
	} {
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

// onScan is a Scanner that runs some Go code.
type onScan func()

func (f onScan) Scan(any) error { f(); return nil }

func TestAutocommitReportsItsOutcomeThroughRows(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE PROCEDURE p() BEGIN INSERT INTO t VALUES (1, 'a'); SELECT 1; END")
		auto := f.Autocommit(time.Minute)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.ErrorIs(t, auto.QueryRowContext(ctx, "CALL p()").Scan(onScan(func() {
			cancel()
			f.server.AwaitIdle(t)
		})), context.Canceled)

		f.proxy.On(testsupport.IsCommit, testsupport.CutRequest)
		rows, err := auto.QueryContext(t.Context(), "CALL p()")
		require.NoError(t, err)
		defer func() { _ = rows.Close() }()
		assert.True(t, rows.Next())
		assert.False(t, rows.Next())
		require.ErrorIs(t, rows.Err(), txn.ErrCommitUnknown)
		assert.Empty(t, f.stored())
	})
}
