package pgxtx_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestAClockOnTheSearchPathDoesNotMoveTheDeadline(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, `CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz RETURN now() + interval '1 day'`)
		db := f.connect(f.server.DSN, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["search_path"] = "public,pg_catalog" })
		require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error { return db.Queue(ctx, insert, 1, "a") }))
		assert.Equal(t, "1=a", f.stored())
	})
}

func TestOnceKeepsItsRecordInOneKeyTable(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.CreateKeyTable(t.Context()))
		f.server.Exec(t, "CREATE SCHEMA tenant; CREATE TABLE tenant.txbound_keys (LIKE txbound_keys INCLUDING ALL)")
		move := func(ctx context.Context) (int, error) { return 7, f.exec(ctx, "SET LOCAL search_path = tenant") }
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			_, _ = move(ctx)
			_, err := txn.Once(ctx, f, long, "taken", func(context.Context) (int, error) { return 1, nil })
			return err
		}))
		for _, key := range []string{"free", "taken"} {
			_, err := txn.Once(t.Context(), f, long, key, move)
			require.ErrorContains(t, err, "restore search_path")
		}
		assert.Zero(t, f.server.Int(t, "SELECT count(*) FROM txbound_keys"))
		assert.Equal(t, 1, f.server.Int(t, "SELECT sum(convert_from(result, 'UTF8')::int) FROM tenant.txbound_keys"))
	})
}
