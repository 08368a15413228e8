package mysqlx_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// status reads a counter of the fixture's session.
func (f *fixture) status(name string) (n int) {
	require.NoError(f.t, f.Pool().QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &n))
	return n
}

func TestPreparedStatementsAreBoundedAndFollowUse(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.run(long, func(ctx context.Context) (err error) {
			for i := 0; i < 150 && err == nil; i++ {
				err = f.exec(ctx, fmt.Sprintf("DELETE FROM t WHERE id = ? + %d", i), 0)
			}
			return err
		}))
		share := f.server.Int(t, "SELECT LEAST(@@max_prepared_stmt_count DIV @@max_connections - 1, 100)")
		assert.Equal(t, share, f.status("Com_stmt_prepare")-f.status("Com_stmt_close"))

		err := f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			require.NoError(t, f.exec(ctx, "USE information_schema"))
			return f.exec(ctx, insert, 2, "b")
		})
		require.Error(t, err, "there is no table t there")
	})
}

func TestAnEarlierCallsArgumentsChangeNoLaterResult(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "INSERT INTO t VALUES (1, 'alice'), (2, 'bob'), (3, '7')")
		// Each text meets them in this order and then in reverse.
		values := []any{1.5, uint64(1<<63 + 1), 7, true, "1.5", "+1.5", "1e3", time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC), "2020-01-02 03:04:05",
			"2020-01-02", "99999999999999999999", "007", []byte("2"), "alice", nil, 9007199254740993}
		for _, query := range []string{
			"SELECT ?", "SELECT COUNT(*) FROM t WHERE v = ?", "SELECT JSON_ARRAY(?)", "SELECT MAX(id) + ? FROM t", "SELECT DATE_ADD(?, INTERVAL 1 DAY)",
		} {
			for i := range 2 * len(values) {
				v := values[min(i, 2*len(values)-1-i)]
				assert.Equal(t, answer(t.Context(), f.Pool(), query, v), answer(t.Context(), f.Autocommit(time.Minute), query, v), "%s with %#v", query, v)
			}
		}

		require.NoError(t, f.run(long, func(ctx context.Context) error {
			for i, v := range []any{5, "007", 1.5, "1.10"} {
				require.NoError(t, f.exec(ctx, insert, 10+i, v))
				require.NoError(t, f.exec(ctx, "SET @v = ?", v))
				require.NoError(t, f.exec(ctx, "INSERT INTO t VALUES (?, @v)", 20+i))
			}
			return f.exec(ctx, "DELETE FROM t WHERE id < 10")
		}))
		assert.Equal(t, "10=5 11=007 12=1.5 13=1.10 20=5 21=007 22=1.5 23=1.10", f.stored())
	})
}

// answer is the first row of a query, or its error, as text.
func answer(ctx context.Context, db dbtx, query string, args ...any) string {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return fmt.Sprint(number(err))
	}
	defer func() { _ = rows.Close() }()
	names, _ := rows.Columns()
	row, dest := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range row {
		dest[i] = &row[i]
	}
	if rows.Next() {
		err = rows.Scan(dest...)
	}
	return fmt.Sprint(row, err, number(rows.Err()))
}

func TestAMigrationChangesNoArgumentOfAKeptStatement(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		auto := f.Autocommit(time.Minute)
		at := time.Date(2020, 1, 2, 3, 4, 5, 1e6, time.UTC)
		for i, c := range []struct {
			from, to      string
			before, after any
		}{
			{"INT", "TEXT", "7", "007"},
			{"INT", "TEXT", nil, []byte(" 7")},
			{"INT", "TEXT", nil, "123e4567-e89b-12d3-a456-426614174000"},
			{"INT", "TEXT", nil, strings.Repeat("9", 90) + "x"},
			{"INT", "TEXT", nil, "7up"},
			{"DOUBLE", "DECIMAL(30,10)", "1.5", "12345678901234567.0123456789"},
			{"DATETIME", "TEXT", nil, "2020-01-02T03:04:05"},
			{"DATE", "TEXT", at, at},
			{"TEXT CHARSET utf8mb3", "TEXT CHARSET utf8mb4", "a", "😀"},
			{"TEXT CHARSET latin1", "BLOB", "a", "é"},
		} {
			table := fmt.Sprint("m", i)
			try := func(db dbtx, v any) string {
				_, err := db.ExecContext(t.Context(), "REPLACE INTO "+table+" VALUES (1, ?)", v)
				require.NoError(t, err, c)
				return answer(t.Context(), f.Pool(), "SELECT x FROM "+table) + answer(t.Context(), db, "SELECT COUNT(*) FROM "+table+" WHERE x = ?", v)
			}
			f.server.Exec(t, "CREATE TABLE "+table+" (id INT PRIMARY KEY, x "+c.from+")")
			try(auto, c.before)
			f.server.Exec(t, "ALTER TABLE "+table+" MODIFY x "+c.to)
			got := try(auto, c.after)
			assert.Equal(t, try(f.Pool(), c.after), got, c)
		}
	})
}

func TestAKeptStatementRemembersNoEarlierCall(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE TABLE u (id BIGINT PRIMARY KEY, team INT, who TEXT)")
		f.server.Exec(t, "INSERT INTO u VALUES (9007199254740992, 1, 'alice'), (9007199254740993, 1, 'bob')")
		for query, values := range map[string][]any{
			"SELECT who FROM u WHERE id = ?":             {"1", "undefined", "9007199254740993"},
			"SELECT who FROM u ORDER BY id LIMIT ?":      {1, 1, -1},
			"SELECT id, team FROM u ORDER BY ?, id DESC": {1, 2},
			"SELECT REGEXP_REPLACE(who, ?, 'Z') FROM u":  {"a", nil},
		} {
			for i, v := range values {
				assert.Equal(t, answer(t.Context(), f.Pool(), query, v), answer(t.Context(), f.Autocommit(time.Minute), query, v), "%s with %#v", query, v)
				if i == 0 && !f.mariadb {
					f.server.Exec(t, "FLUSH LOCAL TABLES u") // the server prepares again, with the next argument
				}
			}
		}
	})
}

func TestOnlyConvertibleArgumentsAndErrorsCostAPrepare(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.CreateKeyTable(t.Context()))
		prepares := func(call func()) int {
			call()
			before := f.status("Com_stmt_prepare")
			call()
			return f.status("Com_stmt_prepare") - before
		}
		update := func(v any) func() {
			return func() {
				require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "UPDATE t SET v = ?", v) }))
			}
		}
		for _, v := range []any{"alice", "", "7up", `{"email": 1}`, 7, 1.5, nil} {
			assert.Zero(t, prepares(update(v)), v)
		}
		for _, v := range []any{"7", "é", time.Now()} {
			assert.Equal(t, !f.mariadb, prepares(update(v)) == 1, v)
		}
		assert.Zero(t, prepares(func() {
			_, err := txn.Once(t.Context(), f, long, rand.Text(), func(context.Context) (int, error) { return 1, nil })
			require.NoError(t, err)
		}))
		assert.Equal(t, 1, prepares(func() {
			require.Error(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, nil, "a") }))
		}))
	})
}

func TestKeptStatementsLeaveRoomForEveryConnection(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"max_prepared_stmt_count": "100", "max_connections": "20"}
	for _, kind := range []testsupport.Kind{testsupport.MySQL84, testsupport.MariaDB1011} {
		t.Run(kind.String(), func(t *testing.T) {
			server := testsupport.Private(t, kind, testsupport.Options{Settings: settings}).Fresh(t)
			db, err := mysqlx.Open(server.DSN, txn.Config{})
			require.NoError(t, err)
			defer func() { _ = db.Close() }()
			require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
				for i := range 100 {
					_, err := db.ExecContext(ctx, fmt.Sprint("SELECT ?, ", i), 1)
					require.NoError(t, err)
				}
				var kept int
				require.NoError(t, db.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'").Scan(new(string), &kept))
				assert.Equal(t, 4, kept)
				_, err := db.Autocommit(time.Minute).ExecContext(txn.Detach(ctx), "SELECT ?", 1)
				return err
			}))
		})
	}
}

func TestKeptStatementsFollowChangesToTheSession(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE VIEW w AS SELECT 1 AS n")
		for _, handle := range []func() dbtx{func() dbtx { return f.Autocommit(time.Minute) }, func() dbtx { return f.Pool() }} {
			for _, c := range []struct{ query, change string }{
				{"SELECT n / 7 FROM w WHERE ?", "SET div_precision_increment = 10"},
				{"SELECT 'a' || ?", "SET sql_mode = 'PIPES_AS_CONCAT'"},
				{"SELECT n FROM w WHERE ?", "CREATE TEMPORARY TABLE w SELECT 2 AS n"},
				{"SELECT DATABASE() FROM DUAL WHERE ?", "USE information_schema"},
			} {
				f.open(f.server.DSN)
				var before, after, plain string
				require.NoError(t, f.Autocommit(time.Minute).QueryRowContext(t.Context(), c.query, 1).Scan(&before))
				_, err := handle().ExecContext(t.Context(), c.change)
				require.NoError(t, err)
				require.NoError(t, f.Autocommit(time.Minute).QueryRowContext(t.Context(), c.query, 1).Scan(&after))
				require.NoError(t, f.Pool().QueryRow(c.query, 1).Scan(&plain))
				assert.NotEqual(t, before, plain, c.change)
				assert.Equal(t, plain, after, c.change)
			}
		}
	})
}
