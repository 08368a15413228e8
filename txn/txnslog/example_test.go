package txnslog_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnslog"
	"github.com/txbound/txbound/txn/txntest"
)

func ExampleInstrument() {
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTimes}))
	db := txntest.NewRunner(txnslog.Instrument(txn.Config{}, logger)) // or pgxtx.Open, or mysqlx.Open

	_ = db.RunInTx(context.Background(), txn.Spec{Name: "checkout", Timeout: time.Minute}, func(context.Context) error {
		return errors.New("out of stock")
	})
	// Output: level=INFO msg="txn: unit" unit=checkout outcome=rolled_back attempts=1
}

func withoutTimes(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); kind == slog.KindTime || kind == slog.KindDuration {
		return slog.Attr{}
	}
	return a
}
