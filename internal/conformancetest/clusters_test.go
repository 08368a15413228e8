//go:build clusters

package conformancetest

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/testsupport/conformance"
)

// One after the other, because a cluster keeps several cores busy.
func TestClusters(t *testing.T) {
	var (
		pg       = postgres{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheStatement}
		pgTuning = testsupport.Options{Settings: map[string]string{"deadlock_timeout": "50ms", "jit": "off"}}
	)
	run := func(t *testing.T, target conformance.Target, server *testsupport.Server, except map[string]string) {
		target.Server, target.Except = server, except
		conformance.Run(t, target)
	}
	t.Run("galera", func(t *testing.T) {
		cluster := testsupport.PrivateCluster(t, testsupport.Galera, testsupport.Options{})
		run(t, mySQL{kind: testsupport.MariaDB1011}.target("default"), cluster.Server(), notOnGalera)
	})
	t.Run("group", func(t *testing.T) {
		cluster := testsupport.PrivateCluster(t, testsupport.GroupReplication, testsupport.Options{})
		run(t, mySQL{kind: testsupport.MySQL84}.target("default"), cluster.Server(), nil)
	})
	t.Run("standby", func(t *testing.T) {
		run(t, pg.target("default"), testsupport.PrivateCluster(t, testsupport.SyncStandby, pgTuning).Server(), nil)
	})
	t.Run("pgpool", func(t *testing.T) {
		run(t, pg.target("default"), testsupport.Private(t, pg.kind, pgTuning).Pgpool(t), notThroughPgpool)
	})
	t.Run("pgpool-streaming", func(t *testing.T) {
		pgpool := testsupport.Private(t, pg.kind, pgTuning).Pgpool(t, "backend_clustering_mode = 'streaming_replication'")
		run(t, pg.target("default"), pgpool, nil)
	})
}

var (
	notOnGalera = map[string]string{
		"OperatorsCancelIsNoTimeout": "Galera answers a KILL QUERY in a transaction with the error of a deadlock",
	}
	notThroughPgpool = map[string]string{
		"ResultsAndErrorsAreThePlainDrivers": "through pgpool2 4.3 the plain driver is no yardstick: " +
			"its writes with arguments are acknowledged and never committed",
	}
)
