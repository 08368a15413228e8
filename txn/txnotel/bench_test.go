package txnotel_test

import (
	"io"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
	"github.com/txbound/txbound/txn/txnslog"
	"github.com/txbound/txbound/txn/txntest"
)

// BenchmarkObservers times a unit with no database under each kind of observer.
func BenchmarkObservers(b *testing.B) {
	run := func(name string, cfg txn.Config) {
		b.Run(name, func(b *testing.B) {
			runner := txntest.NewRunner(cfg)
			b.ReportAllocs()
			for b.Loop() {
				if err := runner.RunInTx(b.Context(), pay, succeed); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	logAt := func(level slog.Level) txn.Config {
		return txnslog.Instrument(txn.Config{}, slog.New(slog.NewJSONHandler(io.Discard, &slog.HandlerOptions{Level: level})))
	}
	otel := func(opts txnotel.Options) txn.Config {
		cfg, err := txnotel.Instrument(txn.Config{}, opts)
		require.NoError(b, err)
		return cfg
	}
	run("none", txn.Config{})
	run("slog/silent", logAt(slog.LevelInfo))
	run("slog/json", logAt(slog.LevelDebug))
	run("otel/no-sdk", otel(txnotel.Options{}))
	run("otel/sdk", otel(txnotel.Options{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter())),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())),
	}))
}
