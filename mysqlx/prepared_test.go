package mysqlx_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestPreparedStatementsAreBoundedAndFollowUse(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		status := func(name string) (n int) {
			require.NoError(t, f.Pool().QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &n))
			return n
		}
		require.NoError(t, f.run(long, func(ctx context.Context) (err error) {
			for i := 0; i < 150 && err == nil; i++ {
				err = f.exec(ctx, fmt.Sprintf("DELETE FROM t WHERE id = ? + %d", i), 0)
			}
			return err
		}))
		share := f.server.Int(t, "SELECT LEAST(@@max_prepared_stmt_count DIV @@max_connections - 1, 100)")
		assert.Equal(t, share, status("Com_stmt_prepare")-status("Com_stmt_close"))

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
		answer := func(ctx context.Context, db dbtx, query string, v any) string {
			var text sql.NullString
			err := db.QueryRowContext(ctx, query, v).Scan(&text)
			return fmt.Sprint(text, number(err))
		}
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
