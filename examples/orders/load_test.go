package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"image/png"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/bench/load"
	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

var (
	loadStep  = flag.Duration("load.step", 200*time.Millisecond, "how long each rate is timed for")
	loadChart = flag.String("load.chart", "", "where to keep the chart")
)

// This benchmarks placing orders when everyone wants the same pen. For figures
// worth reading, give it longer steps:
//
//	go test ./examples/orders -run RisingLoad -v -load.step 2s -load.chart "$PWD/orders.png"
func TestPlacingOrdersAtRisingLoad(t *testing.T) {
	const pens = 1_000_000_000
	server := migrated.Fresh(t, testsupport.AnyPostgres)
	proxy := server.Proxy(t)
	db, err := pgxtx.Open(t.Context(), proxy.DSN, load.Instrument(txn.Config{Settings: settings, Grace: 10 * time.Second}))
	require.NoError(t, err)
	defer db.Close()
	server.Exec(t, "INSERT INTO stock VALUES ('acme', 'pen', $1)", pens)
	proxy.SetDelay(time.Millisecond) // as if the database were in the next zone

	queries := store.New(db.Queued())
	shop := &orders{db, queries, newOutbox(db, queries, nil, nil)}
	options := load.Options{Name: placeOrder.Name, Budget: 300 * time.Millisecond, Clients: 4, Duration: *loadStep}
	curve, err := load.Ramp(t.Context(), options, func(ctx context.Context) error {
		_, err := shop.place(asTenant(ctx, "acme"), placement{rand.Text(), orderRequest{SKU: "pen", Quantity: 1}})
		return err
	})
	require.NoError(t, err)
	t.Log("\n", curve)
	chart := cmp.Or(*loadChart, filepath.Join(t.TempDir(), "orders.png"))
	require.NoError(t, curve.Chart(chart))

	var committed, holds int
	for _, step := range curve.Steps {
		committed, holds = committed+step.Outcomes[txn.Committed], holds+int(step.LockHold.Samples)
	}
	assert.Positive(t, committed)
	assert.GreaterOrEqual(t, holds, committed)
	sold := server.Int(t, "SELECT count(*) FROM orders")
	assert.GreaterOrEqual(t, sold, committed)
	assert.Equal(t, pens-sold, server.Int(t, "SELECT available FROM stock"))
	file, err := os.Open(chart)
	require.NoError(t, err)
	defer file.Close()
	_, err = png.Decode(file)
	assert.NoError(t, err)
}
