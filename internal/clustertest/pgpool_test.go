//go:build clusters

package clustertest

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// In this mode pgpool2 rewrites a BEGIN that is serializable.
func TestPgpoolInStreamingModeKeepsTheIsolationLevel(t *testing.T) {
	server := testsupport.Private(t, testsupport.Postgres18, testsupport.Options{})
	pooled := server.Pgpool(t, "backend_clustering_mode = 'streaming_replication'", "num_init_children = 8").Fresh(t)
	db, err := pgxtx.Open(t.Context(), pooled.DSN, txn.Config{})
	require.NoError(t, err)
	defer db.Close()

	const query = "SELECT current_setting('transaction_isolation') || ' ' || current_setting('transaction_read_only')"
	for want, spec := range map[string]txn.Spec{
		"serializable off":   {Isolation: sql.LevelSerializable},
		"serializable on":    {Isolation: sql.LevelSerializable, ReadOnly: true},
		"repeatable read on": {Isolation: sql.LevelRepeatableRead, ReadOnly: true},
		"read committed off": {},
	} {
		var inUnit, alone string
		spec.Timeout = time.Minute
		require.NoError(t, db.RunInTx(t.Context(), spec, func(ctx context.Context) error { return db.QueryRow(ctx, query).Scan(&inUnit) }))
		require.NoError(t, db.AutocommitAs(spec).QueryRow(t.Context(), query).Scan(&alone))
		assert.Equal(t, []string{want, want}, []string{inUnit, alone})
	}
}
