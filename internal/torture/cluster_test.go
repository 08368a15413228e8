//go:build clusters

package torture

import (
	"cmp"
	"database/sql"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// resumeWithin is how soon after a new primary is reachable every route must commit again.
const resumeWithin = 2 * time.Second

// A clusterSite is a bank on a cluster. Each route leads through HAProxy, and
// keeps its DB from start to end.
type clusterSite struct {
	*site
	cluster *testsupport.Cluster
}

// One after the other, because a cluster keeps several cores busy.
func TestClusters(t *testing.T) {
	for _, topology := range testsupport.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			r := &run{seed: cmp.Or(*seedFlag, rand.Uint64N(1e9)+1)}
			cluster := testsupport.PrivateCluster(t, topology, serverOptions(topology == testsupport.SyncStandby))
			clusterSite{newSiteOn(t, r, cluster.Server()), cluster}.torture()
			t.Logf("seed %d: %d units\n\n%s\n%s", r.seed, r.units.Load(), &r.outcomes, &r.faults)
		})
	}
}

func (s clusterSite) torture() {
	s.excused = s.isTheClustersDoing
	s.startWorkers()
	s.awaitRecovery()
	faults := []fault{{name: "commit reply cut", strike: func() { s.onCommit(testsupport.CutReply) }}}
	if s.cluster.Topology == testsupport.Galera {
		faults = append(faults, fault{name: "writers on two nodes", strike: s.writeOnTwoNodes})
	}
	for range 3 { // so that each of three nodes has its turn
		faults = append(faults, fault{name: "switchover", strike: func() { s.movePrimary("switchover", s.switchOver) }})
	}
	for _, f := range append(faults, fault{name: "primary killed", strike: func() { s.movePrimary("failover", s.killPrimary) }}) {
		s.strike(f)
		s.hold(time.Second)
	}
	s.awaitCoverage()
	s.stopWorkers()
	s.checkLeftovers()
	s.checkStored()
}

// isTheClustersDoing excuses two answers that look like faults of the library.
// What such a unit stored is checked as for any other.
func (s clusterSite) isTheClustersDoing(p plan, rec record, v violation) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.fault == "writers on two nodes" && v.Check == strayCancel:
		// Galera interrupts the statement of a transaction that has lost to another node's.
		return strings.Contains(v.Detail, "Error 1213")
	case s.fault == "switchover" && v.Check == wrongError:
		// While its primary moves, a group refuses serializable writes with the error that it
		// gives for a table with no primary key, so the adapter cannot call it ErrUnavailable.
		return rec.Answer == failed && p.steps[0].spec.Isolation == sql.LevelSerializable && strings.Contains(rec.Err, "Error 3098")
	}
	return false
}

func (s clusterSite) switchOver() (time.Time, error) { return s.cluster.SwitchOver(s.t.Context()) }

func (s clusterSite) killPrimary() (time.Time, error) {
	return s.cluster.Kill(s.t.Context(), s.cluster.Nodes()[0])
}

// movePrimary times how long the routes take to follow the primary.
func (s clusterSite) movePrimary(how string, move func() (reachable time.Time, err error)) {
	t := s.t
	s.onCommit(testsupport.Pass)
	start := time.Now()
	reachable, err := move()
	require.NoError(t, err)

	// The old primary's last commits may not have been counted yet, one for each worker.
	enough := map[*route]int64{}
	for _, r := range s.routes {
		enough[r] = r.commits.Load() + int64(r.workers()) + 1
	}
	for _, r := range s.routes {
		s.await(r.name+" to commit on the new primary", func() bool {
			if r.adapter == bounced {
				s.reviveBouncer()
			}
			return r.commits.Load() >= enough[r]
		})
	}
	resumed := time.Since(reachable)
	t.Logf("the %s took %v, and every route was committing %v after it", how,
		reachable.Sub(start).Round(time.Millisecond), resumed.Round(time.Millisecond))
	assert.Less(t, resumed, resumeWithin, "writes resumed late after a %s", how)

	db, err := s.cluster.Server().OpenDatabase(t.Context(), s.db.Name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	s.db = db
	if s.cluster.Topology == testsupport.SyncStandby {
		require.NoError(t, s.cluster.AddStandby(t.Context()))
	}
}

// writeOnTwoNodes sends one route past HAProxy to a second node, and has all fight over the hot accounts.
func (s clusterSite) writeOnTwoNodes() {
	r := s.routes[0]
	lead := func(addr string) {
		r.proxy.Retarget(addr)
		r.proxy.Cut()
	}
	second, err := s.cluster.Nodes()[1].OpenDatabase(s.t.Context(), "mysql")
	require.NoError(s.t, err)
	// It may still be creating the bank's tables, and this read waits until it has caught up.
	second.Int(s.t, "SET STATEMENT wsrep_sync_wait = 1 FOR SELECT count(*) FROM db")
	require.NoError(s.t, second.Close())

	lead(second.Addr())
	defer lead(s.db.Addr())
	s.provoke.Store(new(plan.provokeConflicts))
	defer s.provoke.Store(nil)

	s.await("transactions to lose to those of the other node", func() bool {
		return s.db.Int(s.t, `SELECT CAST(sum(variable_value) AS SIGNED) FROM information_schema.global_status
			WHERE variable_name IN ('wsrep_local_cert_failures', 'wsrep_local_bf_aborts')`) >= 30
	})
	for _, r := range s.routes {
		enough := s.run.shapes.get(r.name, afterRetry) + 10
		s.await("units to commit after a retry on "+r.name, func() bool { return s.run.shapes.get(r.name, afterRetry) >= enough })
	}
}
