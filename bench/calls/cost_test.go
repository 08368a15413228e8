package calls

import (
	"math"
	"runtime/metrics"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A cost is what one transaction takes, or how much more it takes with txbound.
type cost struct{ allocations, goroutines float64 }

func goroutinesStarted() float64 {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// costOf takes the least of several runs, since a pause or a collection only adds to it.
func costOf(t *testing.T, s side, work body) cost {
	least := cost{math.Inf(1), math.Inf(1)}
	for range 8 {
		var started float64
		allocations := testing.AllocsPerRun(1, func() {
			before := goroutinesStarted()
			require.NoError(t, s.inTx(work))
			started = goroutinesStarted() - before
		})
		least = cost{min(least.allocations, allocations), min(least.goroutines, started)}
	}
	return least
}

// The counts are the whole process's, so nothing here runs in parallel.
func TestAUnitCostsLittleMoreThanThePlainDriver(t *testing.T) {
	const perUnit, perStatement, statements, rows = 15, 2, 20, 1000
	for _, a := range adapters {
		t.Run(a.name, func(t *testing.T) {
			p := a.pair(t, rows)
			extra := func(name string, work body) float64 {
				ours, plain := costOf(t, p.ours, work), costOf(t, p.plain, work)
				t.Logf("%s: txbound %+v, plain %+v", name, ours, plain)
				if a.name == native.name {
					assert.Zero(t, ours.goroutines, "goroutines for %s", name)
				} else { // database/sql starts some of its own.
					assert.LessOrEqual(t, ours.goroutines, plain.goroutines, "goroutines for %s", name)
				}
				return ours.allocations - plain.allocations
			}
			assert.LessOrEqual(t, extra("an empty unit", nothing), float64(perUnit))
			for name, work := range map[string]body{"Exec": p.insert(), "QueryRow": p.queryRow(), "Query": p.query("word", 1)} {
				one, many := extra(name, work), extra("many "+name, times(1+statements, work))
				assert.LessOrEqual(t, one, float64(perUnit+perStatement), "a unit of one %s", name)
				// Rounded down, because the runtime allocates for some of database/sql's goroutines, as scheduling has it.
				assert.LessOrEqual(t, math.Floor((many-one)/statements), float64(perStatement), "each further %s", name)
			}
			for _, column := range []string{"n", "word"} {
				perRow := (extra("many rows", p.query(column, rows)) - extra("one row", p.query(column, 1))) / rows
				assert.Less(t, perRow, 0.05, "each row of %s", column)
			}
		})
	}
}
