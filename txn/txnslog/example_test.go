package txnslog_test

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnslog"
)

func ExampleInstrument() {
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	cfg := txnslog.Instrument(txn.Config{}, logger)

	// Give cfg to pgxtx.Open or mysqlx.Open. Each unit then ends with a call like these.
	cfg.Observe(context.Background(), txn.Report{Name: "checkout", Outcome: txn.Committed})
	cfg.Observe(context.Background(), txn.Report{
		Name: "checkout", Outcome: txn.Shed, Budget: time.Second, Elapsed: 900 * time.Millisecond, PoolWait: 900 * time.Millisecond,
	})
	// Output: level=WARN msg="txn: unit" unit=checkout outcome=shed attempts=0 budget=1s elapsed=900ms pool_wait=900ms hold_time=0s in_database=0s unwind_time=0s
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}
