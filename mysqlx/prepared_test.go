package mysqlx_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// status reads a counter of the fixture's session.
func (f *fixture) status(name string) (n int) {
	require.NoError(f.t, f.Pool().QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &n))
	return n
}

func TestOnlyWhatTheUserPreparesStaysPrepared(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		stmt, err := f.PrepareContext(t.Context(), insert)
		require.NoError(t, err)
		defer func() { _ = stmt.Close() }()
		for id := range 5 {
			require.NoError(t, f.run(long, func(ctx context.Context) error {
				_, err := stmt.ExecContext(ctx, id, "x")
				return errors.Join(err, f.exec(ctx, "DELETE FROM t WHERE id = ?", id))
			}))
		}
		assert.Equal(t, 1+5, f.status("Com_stmt_prepare"))
		assert.Equal(t, 5, f.status("Com_stmt_close"))

		require.NoError(t, f.run(long, func(ctx context.Context) error {
			for i := range 150 {
				stmt, err := f.PrepareContext(ctx, fmt.Sprint("DO ", i))
				require.NoError(t, err)
				t.Cleanup(func() { _ = stmt.Close() })
				_, err = stmt.ExecContext(ctx)
				require.NoError(t, err)
			}
			return nil
		}))
		assert.Equal(t, 100, f.status("Com_stmt_prepare")-f.status("Com_stmt_close"))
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

func TestAMigrationChangesNoArgument(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		auto := f.Autocommit(time.Minute)
		at := time.Date(2020, 1, 2, 3, 4, 5, 1e6, time.UTC)
		for i, c := range []struct {
			from, to      string
			before, after any
		}{
			{"DATE", "BIGINT", 200102, 200102},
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
