package sqlguard_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// The rows take several times what an autocommitted read holds before it streams.
func TestRowsArriveWholeWhereverReadingAheadStartsAndStops(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind testsupport.Kind) {
		const count = 900
		r, padding := newRig(t, kind, txn.Config{}), strings.Repeat("x", 200)
		query := fmt.Sprintf("WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < %d) "+
			"SELECT i, concat(i, '%s'), NULLIF(i %% 2, 0) FROM s", count, padding)
		read := func(ctx context.Context, db *sql.DB, interruptAt int) error {
			rows, err := db.QueryContext(ctx, query)
			require.NoError(t, err)
			defer rows.Close()
			n := 0
			for rows.Next() {
				if n++; n == interruptAt {
					require.NoError(t, db.QueryRowContext(ctx, "SELECT 'another'").Scan(new(string)))
				}
				var (
					i    int
					text string
					odd  sql.NullInt64
				)
				require.NoError(t, rows.Scan(&i, &text, &odd))
				require.Equal(t, []any{n, fmt.Sprint(n, padding), n%2 == 1}, []any{i, text, odd.Valid})
			}
			assert.Equal(t, count, n)
			return rows.Err()
		}
		assert.NoError(t, read(t.Context(), r.auto, 0))
		for _, at := range []int{1, count / 2, count} {
			assert.NoError(t, r.RunInTx(t.Context(), long, func(ctx context.Context) error { return read(ctx, r.strict, at) }))
		}
	})
}

// ORMs read one row and drop the error from Close, so Query itself must give it.
func TestAnAutocommittedWriteThatCannotCommitGivesNoRow(t *testing.T) {
	t.Parallel()
	r := newRig(t, testsupport.AnyPostgres, txn.Config{})
	r.server.Exec(t, `CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
		CREATE FUNCTION twice() RETURNS int AS 'INSERT INTO t VALUES (1), (1) RETURNING n' LANGUAGE sql`)
	for _, ctx := range []context.Context{t.Context(), context.Background()} {
		for _, write := range []string{"SELECT twice()", "INSERT INTO t SELECT 1 FROM generate_series(1, 300) RETURNING repeat('x', 1000)"} {
			rows, err := r.auto.QueryContext(ctx, write)
			if !assert.ErrorContains(t, err, "duplicate key", write) && err == nil {
				_ = rows.Close()
			}
		}
	}
	assert.Zero(t, r.server.Int(t, "SELECT count(*) FROM t"))
}
