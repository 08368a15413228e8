package torture

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/testsupport"
)

var (
	unitsFlag = flag.Int64("units", 0, "run at least this many units, at full speed; 0 strikes each fault once, under a light load")
	seedFlag  = flag.Uint64("seed", 0, "seed of the units and the order of faults; 0 picks one")
)

const (
	// patience bounds each wait, so that a run with no -timeout fails rather than hangs.
	patience = time.Minute

	// A round of every fault, outages included, starts after this many units in all.
	unitsPerRound = 200_000
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(new(mysql.NopLogger)) // connections break on purpose
	if job := os.Getenv(childEnv); job != "" {
		if err := runChild(job); err != nil {
			fmt.Fprintln(os.Stderr, "client process:", err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// A run is what the sites share.
type run struct {
	seed  uint64
	quota int64
	units atomic.Int64 // finished so far

	outcomes, shapeOutcomes, shapes, faults table
}

func TestTorture(t *testing.T) {
	r := &run{seed: *seedFlag, quota: *unitsFlag}
	if r.seed == 0 {
		r.seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("seed %d", r.seed)
	start := time.Now()

	// Not t.Parallel, which would hold some back: while one server is down, the others use the cores.
	var sites sync.WaitGroup
	for _, kind := range testsupport.Kinds() {
		sites.Go(func() { t.Run(kind.String(), func(t *testing.T) { r.torture(newSite(t, r, kind)) }) })
	}
	sites.Wait()

	took := time.Since(start)
	t.Logf("seed %d: %d units in %v, %.0f a second\n\n%s\n%s\n%s\n%s", r.seed, r.units.Load(), took.Round(time.Second),
		float64(r.units.Load())/took.Seconds(), &r.outcomes, &r.shapeOutcomes, &r.shapes, &r.faults)
	require.GreaterOrEqual(t, r.units.Load(), r.quota)
}

func (r *run) torture(s *site) {
	s.startWorkers()
	s.awaitRecovery()
	all := s.faults()
	for round := int64(1); round == 1 || r.units.Load() < r.quota; round++ {
		s.rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		for _, f := range all {
			s.strike(f)
		}
		for r.units.Load() < min(round*unitsPerRound, r.quota) {
			s.hold(4 * time.Second)
			if f := all[s.rand.IntN(len(all))]; !f.outage {
				s.strike(f)
			}
		}
	}
	s.awaitCoverage()
	s.stopWorkers()

	for _, f := range all {
		require.Positive(s.t, r.faults.get(f.name, s.kind.String()), "%s never struck", f.name)
	}
	s.checkRefusal()
	s.checkLeftovers()
	s.checkStored()
}
