package orms_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/examples/orms"
)

// BenchmarkTransfer times two updates and a read with each library: in its own
// transaction on the plain driver, and in a unit.
//
// Each iteration runs both, so that a change in the machine's load hits them alike.
// The speedup is the plain driver's median time over the unit's.
func BenchmarkTransfer(b *testing.B) {
	for _, kind := range kinds {
		b.Run(kind.String(), func(b *testing.B) {
			server := openDatabase(b, kind).server
			server.Exec(b, "INSERT INTO accounts VALUES (1, 0), (2, 0)")
			proxy := server.Proxy(b)
			proxy.SetDelay(time.Millisecond)
			for _, route := range []struct{ name, dsn string }{{"loopback", server.DSN}, {"1ms", proxy.DSN}} {
				driver, dsn := "pgx", route.dsn
				if !kind.IsPostgres() { // as its best user would
					driver, dsn = "mysql", withParam(dsn, "interpolateParams=true")
				}
				d := connect(b, kind, server, dsn)
				pool, err := sql.Open(driver, dsn)
				require.NoError(b, err)
				b.Cleanup(func() { require.NoError(b, pool.Close()) })

				for _, lib := range libraries {
					plain, guarded := lib.open(b, pool, d.engine), lib.open(b, d.guarded, d.engine)
					b.Run(route.name+"/"+lib.name, func(b *testing.B) {
						compare(b, func() error {
							ctx, cancel := context.WithTimeout(b.Context(), long.Timeout)
							defer cancel()
							return plain.Transaction(ctx, func(tx orms.Accounts) error { return transfer(ctx, tx) })
						}, func() error {
							return d.RunInTx(b.Context(), long, func(ctx context.Context) error { return transfer(ctx, guarded) })
						})
					})
				}
			}
		})
	}
}

func withParam(dsn, param string) string {
	if strings.Contains(dsn, "?") {
		return dsn + "&" + param
	}
	return dsn + "?" + param
}

func compare(b *testing.B, plain, unit func() error) {
	timed := func(run func() error) time.Duration {
		start := time.Now()
		require.NoError(b, run())
		return time.Since(start)
	}
	plainAllocs := testing.AllocsPerRun(20, func() { timed(plain) }) // which also warms it up
	unitAllocs := testing.AllocsPerRun(20, func() { timed(unit) })
	var plainTimes, unitTimes []time.Duration
	for b.Loop() {
		plainTimes, unitTimes = append(plainTimes, timed(plain)), append(unitTimes, timed(unit))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(plainTimes), "plain-ns")
	b.ReportMetric(median(unitTimes), "unit-ns")
	b.ReportMetric(median(plainTimes)/median(unitTimes), "speedup")
	b.ReportMetric(plainAllocs, "plain-allocs")
	b.ReportMetric(unitAllocs, "unit-allocs")
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

func transfer(ctx context.Context, repo orms.Accounts) error {
	if err := repo.Deposit(ctx, 1, -5); err != nil {
		return err
	}
	if err := repo.Deposit(ctx, 2, 5); err != nil {
		return err
	}
	_, err := repo.List(ctx)
	return err
}
