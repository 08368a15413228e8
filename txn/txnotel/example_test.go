package txnotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
	"github.com/txbound/txbound/txn/txntest"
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

	db := txntest.NewRunner(cfg) // or pgxtx.Open, or mysqlx.Open
	_ = db.RunInTx(context.Background(), txn.Spec{Name: "checkout", Timeout: time.Millisecond}, func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})

	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), span.Status().Code, span.Status().Description)
	}
	// Output: checkout Error timed_out
}
