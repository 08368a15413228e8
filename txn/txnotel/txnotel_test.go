package txnotel_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
	"github.com/txbound/txbound/txn/txnslog"
	"github.com/txbound/txbound/txn/txntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var pay = txn.Spec{Name: "pay", Timeout: time.Second}

func succeed(context.Context) error { return nil }

// A fixture is an instrumented runner and what the SDK has received from it.
type fixture struct {
	*txntest.Runner
	t      *testing.T
	cfg    txn.Config
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func newFixture(t *testing.T, cfg txn.Config) *fixture {
	f := &fixture{t: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	cfg.Logger = slog.New(slog.DiscardHandler)
	var err error
	f.cfg, err = txnotel.Instrument(cfg, txnotel.Options{
		System:         "postgresql",
		Attributes:     []attribute.KeyValue{attribute.String("db.namespace", "shop")},
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.reader)),
	})
	require.NoError(t, err)
	f.Runner = txntest.NewRunner(f.cfg)
	return f
}

func (f *fixture) collect() (all metricdata.ResourceMetrics) {
	require.NoError(f.t, f.reader.Collect(context.Background(), &all))
	return all
}

// series returns the value of each series, under "metric unit outcome".
func (f *fixture) series() map[string]string {
	found := make(map[string]string)
	add := func(metric string, labels attribute.Set, value string) {
		name, ofUnit := labels.Value("txbound.unit.name")
		if !ofUnit {
			return
		}
		outcome, _ := labels.Value("txbound.unit.outcome")
		found[strings.Join([]string{metric, name.AsString(), outcome.AsString()}, " ")] = value
	}
	for _, scope := range f.collect().ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, fmt.Sprint(p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, fmt.Sprintf("%d in %v%s", p.Count, p.Sum, m.Unit))
				}
			}
		}
	}
	return found
}

func texts(attrs []attribute.KeyValue) map[string]string {
	found := make(map[string]string)
	for _, a := range attrs {
		found[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return found
}

func TestEachOutermostUnitHasOneSpanAroundItsCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, txn.Config{})
		ctx, request := sdktrace.NewTracerProvider().Tracer("").Start(t.Context(), "request")
		var inside trace.SpanContext
		require.NoError(t, f.RunInTx(ctx, pay, func(ctx context.Context) error {
			defer time.Sleep(250 * time.Millisecond)
			return f.RunInTx(ctx, txn.Spec{Name: "nested"}, func(ctx context.Context) error {
				inside = trace.SpanContextFromContext(ctx)
				return f.Statement(ctx, nil)
			})
		}))

		require.Len(t, f.spans.Ended(), 1)
		span := f.spans.Ended()[0]
		assert.Equal(t, "pay", span.Name())
		assert.Equal(t, request.SpanContext(), span.Parent())
		assert.Equal(t, inside, span.SpanContext())
		assert.Equal(t, codes.Unset, span.Status().Code)
		assert.Equal(t, map[string]string{
			"db.system.name": "postgresql", "db.client.connection.pool.name": "postgresql", "db.namespace": "shop",
			"txbound.unit.name": "pay", "txbound.unit.outcome": "committed", "txbound.unit.attempts": "1",
			"txbound.unit.budget": "1", "txbound.unit.pool_wait": "0", "txbound.unit.hold_time": "0.25",
			"txbound.unit.unwind_time": "0", "txbound.unit.in_database": "0", "txbound.unit.connection_lost": "false",
		}, texts(span.Attributes()))
	})
}

func TestOutcomesAreCountedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, txn.Config{})
		gone, leave := context.WithCancel(t.Context())
		leave()
		hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()

		_ = f.RunInTx(hurried, pay, succeed)
		_ = f.RunInTx(gone, pay, succeed)
		_ = f.RunInTx(t.Context(), pay, func(ctx context.Context) error { return f.Statement(ctx, errors.New("no")) })
		_ = f.RunInTx(t.Context(), pay, func(ctx context.Context) error { <-ctx.Done(); return nil })
		f.LoseNextCommitReply()
		_ = f.RunInTx(t.Context(), pay, func(ctx context.Context) error { return f.Statement(ctx, nil) })
		_ = f.RunInTx(t.Context(), txn.Spec{Name: "move", Timeout: time.Second, Attempts: 3}, func(ctx context.Context) error {
			return f.Statement(ctx, txntest.ErrConflict)
		})

		var ends []string
		for _, span := range f.spans.Ended() {
			assert.Equal(t, codes.Error, span.Status().Code)
			attrs := texts(span.Attributes())
			ends = append(ends, attrs["error.type"]+"/"+attrs["txbound.unit.phase"])
		}
		assert.Equal(t, []string{"rejected/entry", "canceled/entry", "rolled_back/statement", "timed_out/callback", "unknown/commit", "rolled_back/statement"}, ends)
		series := f.series()
		assert.Subset(t, series, map[string]string{
			"txbound.unit.duration pay rejected":        "1 in 0s",
			"txbound.unit.duration pay canceled":        "1 in 0s",
			"txbound.unit.duration pay rolled_back":     "1 in 0s",
			"txbound.unit.duration pay timed_out":       "1 in 1s",
			"txbound.unit.duration pay unknown":         "1 in 0s",
			"txbound.unit.lost_connections pay unknown": "1",
			"txbound.unit.retries move rolled_back":     "2",
		})
		assert.NotContains(t, series, "db.client.connection.wait_time pay rejected")
	})
}

func TestEachFigureOfAReportHasItsMetric(t *testing.T) {
	f := newFixture(t, txn.Config{})
	f.cfg.Observe(t.Context(), txn.Report{Name: "a", Outcome: txn.Shed, Elapsed: 2 * time.Second, PoolWaits: []time.Duration{time.Second}})
	f.cfg.Observe(t.Context(), txn.Report{
		Name: "b", Outcome: txn.TimedOut, Attempts: 1, ConnLost: true, CancelErr: errors.New("refused"),
		Elapsed: 9 * time.Second, PoolWaits: []time.Duration{time.Second, 2 * time.Second}, Open: 5 * time.Second, Unwind: 4 * time.Second,
	})
	assert.Equal(t, map[string]string{
		"txbound.unit.duration a shed":               "1 in 2s",
		"db.client.connection.wait_time a shed":      "1 in 1s",
		"txbound.unit.duration b timed_out":          "1 in 9s",
		"db.client.connection.wait_time b timed_out": "2 in 3s",
		"txbound.unit.hold_time b timed_out":         "1 in 5s",
		"txbound.unit.unwind_time b timed_out":       "1 in 4s",
		"txbound.unit.lost_connections b timed_out":  "1",
		"txbound.unit.failed_cancels b timed_out":    "1",
	}, f.series())
}

func TestStuckCallbackIsCountedAtOnceAndKeepsItsSpanOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, txn.Config{})
		_ = f.RunInTx(t.Context(), pay, func(context.Context) error {
			time.Sleep(time.Minute)
			assert.Equal(t, map[string]string{"txbound.unit.stuck_callbacks pay stuck": "1"}, f.series())
			assert.Empty(t, f.spans.Ended())
			return nil
		})
		require.Len(t, f.spans.Ended(), 1)
		require.Len(t, f.spans.Ended()[0].Events(), 1)
		assert.Equal(t, "txbound.unit.stuck", f.spans.Ended()[0].Events()[0].Name)
		assert.Equal(t, "1 in 60s", f.series()["txbound.unit.duration pay timed_out"])
	})
}

func TestKeysAndErrorTextsAreNotRecorded(t *testing.T) {
	f := newFixture(t, txn.Config{})
	_, err := txn.Once(t.Context(), f, txn.Spec{Name: "pay", Timeout: time.Minute}, "secret key", func(ctx context.Context) (int, error) {
		return 0, f.Statement(ctx, &pgconn.PgError{Code: "23505", Message: "secret argument"})
	})
	require.ErrorContains(t, err, "secret")

	span := f.spans.Ended()[0]
	assert.Equal(t, "23505", texts(span.Attributes())["db.response.status_code"])
	recorded := fmt.Sprint(span.Name(), texts(span.Attributes()), span.Status(), span.Events())
	for _, m := range f.collect().ScopeMetrics[0].Metrics {
		histogram, _ := m.Data.(metricdata.Histogram[float64]) // the others are the pool's gauges
		for _, p := range histogram.DataPoints {
			assert.Equal(t, map[string]string{
				"db.system.name": "postgresql", "db.client.connection.pool.name": "postgresql", "db.namespace": "shop",
				"txbound.unit.name": "pay", "txbound.unit.outcome": "rolled_back", "error.type": "rolled_back",
			}, texts(p.Attributes.ToSlice()))
		}
	}
	assert.NotContains(t, recorded, "secret")
}

func TestSpanEndsWhenTheCallbackOrAnotherObserverPanics(t *testing.T) {
	f := newFixture(t, txn.Config{Observe: func(context.Context, txn.Report) { panic("observer") }})
	assert.PanicsWithValue(t, "callback", func() {
		_ = f.RunInTx(t.Context(), pay, func(context.Context) error { panic("callback") })
	})
	assert.Len(t, f.spans.Ended(), 1)
}

func TestComposesWithSlogAndTheUsersOwnHooks(t *testing.T) {
	var log strings.Builder
	var own trace.Span
	f := newFixture(t, txnslog.Instrument(txn.Config{
		Start: func(ctx context.Context, _ txn.Spec) context.Context {
			ctx, own = sdktrace.NewTracerProvider().Tracer("").Start(ctx, "own")
			return ctx
		},
		Observe: func(_ context.Context, r txn.Report) { fmt.Fprintln(&log, "own observer saw", r.Outcome) },
	}, slog.New(slog.NewTextHandler(&log, nil))))

	assert.ErrorIs(t, f.RunInTx(t.Context(), txn.Spec{}, succeed), txn.ErrNoDeadline)

	assert.Contains(t, log.String(), "own observer saw rejected")
	assert.Contains(t, log.String(), "outcome=rejected")
	require.Len(t, f.spans.Ended(), 1)
	assert.Equal(t, "unit", f.spans.Ended()[0].Name())
	assert.True(t, own.IsRecording(), "a span that is not ours is not ours to end")
}

func TestCallbacksOwnErrorDoesNotMarkTheSpanAsFailed(t *testing.T) {
	f := newFixture(t, txn.Config{})
	_ = f.RunInTx(t.Context(), pay, func(ctx context.Context) error {
		return f.RunInTx(ctx, txn.Spec{}, func(context.Context) error { return sql.ErrNoRows })
	})
	_ = f.RunInTx(t.Context(), pay, func(ctx context.Context) error { return f.Statement(ctx, errors.New("duplicate key")) })

	declined, failed := f.spans.Ended()[0], f.spans.Ended()[1]
	assert.Equal(t, codes.Unset, declined.Status().Code)
	assert.NotContains(t, texts(declined.Attributes()), "error.type")
	assert.Equal(t, codes.Error, failed.Status().Code)
	assert.Equal(t, "#1", texts(failed.Attributes())["txbound.unit.statement"])
}

func TestPoolsHaveGaugesUnderNamesOfTheirOwnUntilTheyClose(t *testing.T) {
	f := &fixture{t: t, reader: sdkmetric.NewManualReader()}
	options := txnotel.Options{System: "mysql", MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.reader))}
	open := func(stats txn.PoolStats) (stop func()) {
		cfg, err := txnotel.Instrument(txn.Config{}, options)
		require.NoError(t, err)
		return cfg.WatchPool(func() txn.PoolStats { return stats })
	}
	gauges := func() (found []string) {
		for _, m := range f.collect().ScopeMetrics[0].Metrics {
			for _, p := range m.Data.(metricdata.Sum[int64]).DataPoints {
				labels := texts(p.Attributes.ToSlice())
				found = append(found, fmt.Sprint(labels["db.client.connection.pool.name"], " ",
					strings.TrimPrefix(m.Name, "db.client.connection."), labels["db.client.connection.state"], " ", p.Value))
			}
		}
		return found
	}
	stopFirst := open(txn.PoolStats{Max: 1})
	defer open(txn.PoolStats{Max: 8, Idle: 1, InUse: 7, Waiting: 3})()
	assert.Contains(t, gauges(), "mysql max 1")
	stopFirst()
	assert.ElementsMatch(t, []string{"mysql-2 max 8", "mysql-2 countidle 1", "mysql-2 countused 7", "mysql-2 pending_requests 3"}, gauges())
}
