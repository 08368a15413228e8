package oncetest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// A customer repeats each payment until it has an answer.
type customer struct {
	t *testing.T

	mu       sync.Mutex
	receipts map[string][]string
	runs     map[string]int
}

// insist calls after, inside the unit, each time that it has booked the payment.
func (c *customer) insist(db till, key string, after func()) {
	for {
		receipt, err := txn.Once(c.t.Context(), db, payment, key, func(ctx context.Context) (string, error) {
			defer after()
			c.mu.Lock()
			c.runs[key]++
			c.mu.Unlock()
			return db.book(ctx, key)
		})
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.receipts[key] = []string{receipt}
			return
		}
		select {
		case <-c.t.Context().Done():
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func TestEachPaymentIsAppliedOnceAcrossACrash(t *testing.T) {
	onEach(t, testsupport.Kinds(), func(t *testing.T, kind testsupport.Kind) {
		// MariaDB may not recover from its own log on disk: see [testsupport.Server.Crash].
		server := testsupport.Private(t, kind, testsupport.Options{Durable: kind != testsupport.MariaDB1011})
		d := server.Fresh(t)
		d.Exec(t, createLedger)
		proxy := d.Proxy(t)
		direct, proxied := newTill(t, d.DSN, txn.Config{}), newTill(t, proxy.DSN, txn.Config{})
		c := &customer{t: t, receipts: map[string][]string{}, runs: map[string]int{}}
		var paying sync.WaitGroup
		t.Cleanup(func() { proxy.Close(); paying.Wait() })

		// The crash finds one payment at each stage, and a stream of others anywhere.
		c.insist(direct, "answered", func() {})
		for key, fault := range map[string]testsupport.Action{"reply lost": testsupport.DropReply, "request lost": testsupport.DropRequest} {
			rule := proxy.On(testsupport.IsCommit, fault)
			paying.Go(func() { c.insist(proxied, key, func() {}) })
			rule.Await(t)
		}
		crashed, crash := context.WithCancel(t.Context())
		defer crash()
		paying.Go(func() { c.insist(direct, "half done", func() { <-crashed.Done() }) })
		var streamed atomic.Int32
		for range 3 {
			paying.Go(func() {
				for last := false; !last; {
					last = crashed.Err() != nil
					c.insist(direct, fmt.Sprint("stream ", streamed.Add(1)), func() {})
				}
			})
		}
		d.Await(t, func(testsupport.Activity) bool {
			booked := ledger(t, d)
			c.mu.Lock()
			defer c.mu.Unlock()
			return len(booked) > 20 && booked["reply lost"] != nil && c.runs["half done"] == 1
		})
		require.NoError(t, server.Crash())
		crash()
		proxy.Cut()
		require.NoError(t, server.Restart(t.Context()))
		paying.Wait()

		c.insist(direct, "answered", func() {})
		assert.Len(t, c.receipts, 4+int(streamed.Load()))
		assert.Equal(t, c.receipts, ledger(t, d))
		assert.Equal(t, len(c.receipts), d.Int(t, "SELECT count(*) FROM txbound_keys"))
		for key, want := range map[string]int{"answered": 1, "reply lost": 1, "request lost": 2, "half done": 2} {
			assert.Equal(t, want, c.runs[key], "runs of %q", key)
		}
	})
}
