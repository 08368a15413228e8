package calls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func onAdapters(b *testing.B, rows int, run func(*testing.B, *pair)) {
	for _, a := range adapters {
		b.Run(a.name, func(b *testing.B) { run(b, a.pair(b, rows)) })
	}
}

// race lets the two ops take turns of a few milliseconds, so that a change in the
// machine's load hits them alike. The speedup is the median over pairs of turns.
// The time for each item of an op stays level if growth is linear.
func race(b *testing.B, items int, plain, ours func() error) {
	turn := func(op func() error) float64 {
		start, ops := time.Now(), 0
		for ; time.Since(start) < 5*time.Millisecond; ops++ {
			require.NoError(b, op())
		}
		return float64(time.Since(start)) / float64(ops*items)
	}
	_, _ = turn(plain), turn(ours) // to warm up
	var speedups, times []float64
	for b.Loop() {
		theirs, own := turn(plain), turn(ours)
		speedups, times = append(speedups, theirs/own), append(times, own)
	}
	median := func(all []float64) float64 { slices.Sort(all); return all[len(all)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(speedups), "speedup")
	b.ReportMetric(median(times), "ns/item")
}

func (p *pair) eachSide(b *testing.B, items int, op func(side) error) {
	b.Run(fmt.Sprint("n=", items), func(b *testing.B) {
		p.server.Exec(b, "TRUNCATE sink")
		race(b, max(1, items), func() error { return op(p.plain) }, func() error { return op(p.ours) })
	})
}

// compare times a transaction of each size on both sides.
func (p *pair) compare(b *testing.B, workOf func(n int) body, sizes ...int) {
	for _, n := range sizes {
		work := workOf(n)
		p.eachSide(b, n, func(s side) error { return s.inTx(work) })
	}
}

func repeated(work body) func(int) body { return func(n int) body { return times(n, work) } }

func BenchmarkEmptyUnit(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) { p.compare(b, repeated(nothing), 0) })
}

func BenchmarkExec(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) { p.compare(b, repeated(p.insert()), 1, 1000, 10_000) })
}

// Here the plain side is txbound with the default Config.
func BenchmarkConfig(b *testing.B) {
	tenant := map[string]string{"app.tenant": "acme"}
	for name, cfg := range map[string]txn.Config{
		"Explain":  {Explain: true},
		"Settings": {Settings: func(context.Context) (map[string]string, error) { return tenant, nil }},
	} {
		for _, a := range adapters {
			b.Run(name+"/"+a.name, func(b *testing.B) {
				p := a.pair(b, 1)
				usual := p.ours
				p.config = cfg
				a.open(b, p)
				p.plain = usual
				p.compare(b, repeated(p.insert()), 1, 5)
				b.Run("read", func(b *testing.B) { p.eachSide(b, 1, func(s side) error { return s.alone(p.queryRow()) }) })
			})
		}
	}
}

func BenchmarkQueryRow(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) { p.compare(b, repeated(p.queryRow()), 1, 1000) })
}

func benchmarkQuery(b *testing.B, column string) {
	onAdapters(b, 1_000_000, func(b *testing.B, p *pair) {
		p.compare(b, func(n int) body { return p.query(column, n) }, 1, 1000, 1_000_000)
	})
}

func BenchmarkQueryInts(b *testing.B) { benchmarkQuery(b, "n") }
func BenchmarkQueryText(b *testing.B) { benchmarkQuery(b, "word") }

func BenchmarkSendBatch(b *testing.B) {
	p := native.pair(b, 1)
	p.compare(b, p.batch, 5, 1000, 10_000)
}

func BenchmarkCopyFrom(b *testing.B) {
	p := native.pair(b, 1)
	p.compare(b, p.copyFrom, 1, 1000, 1_000_000)
}

func BenchmarkQueue(b *testing.B) {
	p := native.pair(b, 1)
	p.compare(b, p.queue, 1, 5, 1000, 10_000)
}

func BenchmarkSavepoint(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) { p.compare(b, repeated(savepoint(p.insert())), 1, 100, 1000) })
}

func BenchmarkAutocommit(b *testing.B) {
	onAdapters(b, 1000, func(b *testing.B, p *pair) {
		for _, call := range []struct {
			name string
			rows int
			work body
		}{{"Exec", 1, p.insert()}, {"QueryRow", 1, p.queryRow()}, {"Query", 1000, p.query("n", 1000)}} {
			b.Run(call.name, func(b *testing.B) { p.eachSide(b, call.rows, func(s side) error { return s.alone(call.work) }) })
		}
	})
}

func BenchmarkWaitingForThePool(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) {
		work := p.queryRow()
		for _, n := range []int{1000, 10_000} {
			p.eachSide(b, n, func(s side) error {
				var units sync.WaitGroup
				start, errs := make(chan struct{}), make([]error, n)
				for i := range n {
					units.Go(func() { <-start; errs[i] = s.inTx(work) })
				}
				close(start)
				units.Wait()
				return errors.Join(errs...)
			})
		}
	})
}

// onKeyTables runs with 100,000 and with 1,000,000 fresh keys stored.
func onKeyTables(b *testing.B, run func(*testing.B, *pair)) {
	onAdapters(b, 1_000_000, func(b *testing.B, p *pair) {
		for _, n := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprint("keys=", n), func(b *testing.B) {
				p.server.Exec(b, "TRUNCATE txbound_keys")
				p.storeKeys(b, "kept", n, 0)
				if p.server.Kind.IsPostgres() {
					p.server.Exec(b, "ANALYZE txbound_keys")
				}
				run(b, p)
			})
		}
	})
}

func (p *pair) storeKeys(b *testing.B, name string, n, hoursOld int) {
	key, now := "LPAD(n, 8, '0')", "UTC_TIMESTAMP(6)"
	if p.server.Kind.IsPostgres() {
		key, now = "int4send(n)", "now()"
	}
	_, err := p.server.Admin.ExecContext(b.Context(), fmt.Sprintf(`INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at)
		SELECT '%s', %s, '0123456789abcdef', '1', %s - INTERVAL '%d' HOUR FROM numbers WHERE n <= %d`, name, key, now, hoursOld, n))
	require.NoError(b, err)
}

// The plain form of Once is a transaction that inserts a key and updates it with the result.
func BenchmarkOnce(b *testing.B) {
	onKeyTables(b, func(b *testing.B, p *pair) {
		last := 0
		newKey := func() string { last++; return strconv.Itoa(last) }
		once := func() error {
			_, err := txn.Once(context.Background(), p.runner, unitSpec, newKey(), func(context.Context) (int, error) { return 1, nil })
			return err
		}
		claim := "INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at) VALUES ('unit', " + p.arg + ", '0123456789abcdef', '', now())"
		store := "UPDATE txbound_keys SET result = '1' WHERE name = 'unit' AND idempotency_key = " + p.arg
		byHand := func(ctx context.Context, h handle) error {
			key := []byte(newKey())
			return errors.Join(h.exec(ctx, claim, key), h.exec(ctx, store, key))
		}
		race(b, 1, func() error { return p.plain.inTx(byHand) }, once)
	})
}

// Each op prunes 10,000 old keys from among the fresh ones.
func BenchmarkPruneKeys(b *testing.B) {
	const old = 10_000
	onKeyTables(b, func(b *testing.B, p *pair) {
		b.ReportAllocs()
		for b.Loop() {
			b.StopTimer()
			p.storeKeys(b, "old", old, 48)
			b.StartTimer()
			pruned, err := txn.PruneKeys(context.Background(), p.runner, unitSpec, 24*time.Hour)
			require.NoError(b, err)
			require.EqualValues(b, old, pruned)
		}
	})
}
