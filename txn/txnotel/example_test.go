package txnotel_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
)

func ExampleInstrument() {
	spans := tracetest.NewSpanRecorder()
	cfg, err := txnotel.Instrument(txn.Config{}, txnotel.Options{
		System:         "postgresql",
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
	})
	if err != nil {
		log.Fatal(err)
	}

	// Give cfg to pgxtx.Open or mysqlx.Open. A unit that runs out of time then does this:
	ctx := cfg.Start(context.Background(), txn.Spec{Name: "checkout"})
	cfg.Observe(ctx, txn.Report{Name: "checkout", Outcome: txn.TimedOut})

	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), span.Status().Code, span.Status().Description)
	}
	// Output: checkout Error timed_out
}
