//go:build clusters

package clustertest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestClusteringModeOfPgpoolIsRefused(t *testing.T) {
	server := testsupport.Private(t, testsupport.Postgres18, testsupport.Options{})
	pooled := server.Pgpool(t, "backend_clustering_mode = 'streaming_replication'", "num_init_children = 8").Fresh(t)

	// The probe shows it about once for each process of pgpool2, so other connections get through.
	refused := 0
	for range 20 {
		db, err := pgxtx.Open(t.Context(), pooled.DSN, txn.Config{})
		if err == nil {
			db.Close()
			continue
		}
		refused++
		assert.ErrorIs(t, err, txn.ErrConfig)
		assert.ErrorContains(t, err, "pgpool2")
	}
	t.Logf("%d of 20 were refused", refused)
	assert.Positive(t, refused)
}
