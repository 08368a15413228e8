//go:build go1.27

package sqlguard_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// openWithTypes returns a DB on one connection that knows an enum and a composite type.
func openWithTypes(t *testing.T) *pgxtx.DB {
	server := testsupport.Postgres(t)
	server.Exec(t, "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (n int, m mood)")
	config, err := pgxpool.ParseConfig(server.DSN + "&pool_max_conns=1")
	require.NoError(t, err)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		types, err := conn.LoadTypes(ctx, []string{"mood", "_mood", "pair"})
		conn.TypeMap().RegisterTypes(types)
		return err
	}
	db, err := pgxtx.OpenConfig(t.Context(), config, txn.Config{})
	require.NoError(t, err)
	t.Cleanup(db.Close)
	return db
}

func TestRowsScanAsThoseOfPgxDo(t *testing.T) {
	t.Parallel()
	db := openWithTypes(t)
	plain := stdlib.OpenDBFromPool(db.Pool())
	defer plain.Close()
	type pair struct {
		N int
		M string
	}
	for _, c := range []struct {
		value string
		want  any // or the zero value of the type that it cannot be scanned into
		fails bool
	}{
		{value: "ARRAY[1, 2]", want: []int32{1, 2}},
		{value: "NULL::int[]", want: []int32(nil)},
		{value: "'{{a},{\"b,c\"}}'::text[]", want: [][]string{{"a"}, {"b,c"}}},
		{value: "'{glad}'::mood[]", want: []string{"glad"}},
		{value: "(1, 'sad')::pair", want: pair{1, "sad"}},
		{value: `'{"a": 1}'::jsonb`, want: map[string]int{"a": 1}},
		{value: "'10.0.0.0/8'::cidr", want: netip.MustParsePrefix("10.0.0.0/8")},
		{value: "int4range(1, 3)", want: pgtype.Range[int32]{Lower: 1, Upper: 3, LowerType: pgtype.Inclusive, UpperType: pgtype.Exclusive, Valid: true}},
		{value: `'\x5c00'::bytea`, want: pgtype.PreallocBytes{'\\', 0}},
		{value: "ARRAY[1, 2]", want: "{1,2}"},
		{value: "7", want: "7"},
		{value: "7", want: sql.NullInt64{Int64: 7, Valid: true}},
		{value: "NULL::int", want: (*int)(nil)},
		{value: "date '2020-01-02'", want: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)},
		{value: "7", want: []int32(nil), fails: true},
		{value: "ARRAY[NULL::int]", want: []int32(nil), fails: true},
	} {
		check := func(ctx context.Context, how string, db *sql.DB, beforeScan func()) {
			rows, err := db.QueryContext(ctx, "SELECT "+c.value+" FROM generate_series(1, 2)")
			require.NoError(t, err)
			defer rows.Close()
			for range 2 {
				require.True(t, rows.Next())
				beforeScan()
				dest, name := reflect.New(reflect.TypeOf(c.want)), fmt.Sprintf("%s into %T, %s", c.value, c.want, how)
				if err := rows.Scan(dest.Interface()); c.fails {
					assert.Error(t, err, name)
				} else if assert.NoError(t, err, name) {
					assert.Equal(t, c.want, dest.Elem().Interface(), name)
				}
			}
		}
		check(t.Context(), "on the plain driver", plain, func() {})
		check(t.Context(), "autocommitted", db.Autocommit(time.Minute).SQL(), func() {})
		require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
			check(ctx, "in a unit", db.SQL(), func() {})
			check(ctx, "read ahead", db.SQL(), func() {
				_, err := db.Exec(ctx, "SELECT 'another statement'")
				require.NoError(t, err)
			})
			return nil
		}))
	}
}

func TestANilDestinationIsAnError(t *testing.T) {
	t.Parallel()
	db := openWithTypes(t).Autocommit(time.Minute).SQL()
	for _, dest := range []any{nil, (*string)(nil), (*[]int32)(nil)} {
		assert.ErrorContains(t, db.QueryRow("SELECT ARRAY[1]").Scan(dest), "destination")
	}
}

func TestRowsThatWereReadAheadScanWhileTheConnectionIsInUse(t *testing.T) {
	t.Parallel()
	db := openWithTypes(t)
	require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
		const query = "SELECT '{sad,glad}'::mood[]"
		var group errgroup.Group
		moods := make([][]string, 20)
		for i := range moods {
			row := db.SQL().QueryRowContext(ctx, query)
			group.Go(func() error { return row.Scan(&moods[i]) })
			require.NoError(t, db.QueryRow(ctx, query).Scan(new([]string)))
		}
		err := group.Wait()
		for _, got := range moods {
			assert.Equal(t, []string{"sad", "glad"}, got)
		}
		return err
	}))
}
