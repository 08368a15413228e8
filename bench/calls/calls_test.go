package calls

import (
	"context"
	"errors"
	"fmt"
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

// loop also reports the time for each of the items in an op, which stays level
// if growth is linear. The first run is a warm-up.
func loop(b *testing.B, items int, op func() error) {
	b.ReportAllocs()
	require.NoError(b, op())
	for b.Loop() {
		if err := op(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*items), "ns/item")
}

func (p *pair) eachSide(b *testing.B, items int, op func(side) error) {
	for _, s := range []side{p.plain, p.ours} {
		b.Run(fmt.Sprintf("n=%d/side=%s", items, s.name), func(b *testing.B) {
			p.server.Exec(b, "TRUNCATE sink")
			loop(b, max(1, items), func() error { return op(s) })
		})
	}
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

// On MySQL, text that spells a number needs a prepare for each call.
func BenchmarkExecNumberAsText(b *testing.B) {
	onAdapters(b, 1, func(b *testing.B, p *pair) {
		query := p.insertSQL()
		p.compare(b, repeated(func(ctx context.Context, h handle) error { return h.exec(ctx, query, "1") }), 1, 1000)
	})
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
		once := func(key string) error {
			_, err := txn.Once(context.Background(), p.runner, unitSpec, key, func(context.Context) (int, error) { return 1, nil })
			return err
		}
		claim := "INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at) VALUES ('unit', " + p.arg + ", '0123456789abcdef', '', now())"
		store := "UPDATE txbound_keys SET result = '1' WHERE name = 'unit' AND idempotency_key = " + p.arg
		byHand := func(ctx context.Context, h handle) error {
			key := []byte(newKey())
			return errors.Join(h.exec(ctx, claim, key), h.exec(ctx, store, key))
		}
		b.Run("first/side=plain", func(b *testing.B) { loop(b, 1, func() error { return p.plain.inTx(byHand) }) })
		b.Run("first/side=txbound", func(b *testing.B) { loop(b, 1, func() error { return once(newKey()) }) })
		b.Run("repeat/side=txbound", func(b *testing.B) { loop(b, 1, func() error { return once("same") }) })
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
