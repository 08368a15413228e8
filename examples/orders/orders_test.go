package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/budget/httpbudget"
	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestRepeatedRequestsPlaceAndCancelOneOrder(t *testing.T) {
	s := openShop(t)
	const placed = `{"tenant": "acme", "id": 1, "sku": "pen", "quantity": 2, "state": "placed"}`
	release := s.HoldLock(t, lockStock)
	replies := make(chan reply, 1)
	go func() { replies <- s.post("/orders", "k", twoPens) }()
	s.AwaitRunning(t, "TakeStock")
	busy := s.post("/orders", "k", twoPens)
	assert.Equal(t, http.StatusConflict, busy.status)
	assert.Contains(t, busy.body, `"state":"unknown"`)
	release()
	first := receive(t, replies)
	assert.Equal(t, http.StatusCreated, first.status)
	assert.JSONEq(t, placed, first.body)
	assert.Empty(t, first.header.Get(replayHeader))

	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			r := s.post("/orders", "k", `{"quantity":2,"sku":"pen"}`)
			assert.Equal(t, http.StatusCreated, r.status)
			assert.JSONEq(t, placed, r.body)
			assert.Equal(t, "true", r.header.Get(replayHeader))
		})
	}
	clients.Wait()
	assert.Equal(t, http.StatusUnprocessableEntity, s.post("/orders", "k", `{"sku": "pen", "quantity": 3}`).status)
	assert.JSONEq(t, placed, s.get("/orders/1").body)
	s.assertBooks(1, 8)
	assert.Equal(t, store.Event{Tenant: "acme", ID: 1, Topic: "order.placed", OrderID: 1}, receive(t, s.events))

	for range 2 {
		assert.Contains(t, s.post("/orders/1/cancel", "", "").body, `"canceled"`)
	}
	s.assertBooks(1, 10)
	assert.Equal(t, store.Event{Tenant: "acme", ID: 2, Topic: "order.canceled", OrderID: 1}, receive(t, s.events))
	assert.Equal(t, 2, s.Int(t, "SELECT last_value FROM events_id_seq"))
}

func TestRefusalsHaveTheirStatusAndStoreNothing(t *testing.T) {
	s := openShop(t)
	for name, c := range map[string]struct {
		want int
		got  reply
	}{
		"no key":           {400, s.post("/orders", "", twoPens)},
		"long key":         {400, s.post("/orders", strings.Repeat("k", txn.MaxKeySize+1), twoPens)},
		"not JSON":         {400, s.post("/orders", "k", "pen")},
		"no quantity":      {400, s.post("/orders", "k", `{"sku": "pen"}`)},
		"NUL in the sku":   {400, s.post("/orders", "k", `{"sku": "\u0000", "quantity": 1}`)},
		"no such order":    {404, s.get("/orders/7")},
		"no such export":   {404, s.get("/exports/7")},
		"id not a number":  {404, s.post("/orders/x/cancel", "", "")},
		"out of stock":     {409, s.post("/orders", "k", `{"sku": "pen", "quantity": 11}`)},
		"large body":       {413, s.post("/orders", "k", strings.Repeat(" ", maxBody+1))},
		"budget too small": {504, s.post("/orders", "k", twoPens, httpbudget.Header, "20")},
	} {
		assert.Equal(t, c.want, c.got.status, name)
	}

	s.Exec(t, "ALTER TABLE events ADD CONSTRAINT secret CHECK (false)")
	r := s.post("/orders", "k", twoPens)
	assert.Equal(t, http.StatusInternalServerError, r.status)
	assert.NotContains(t, r.body, "secret")

	s.assertBooks(0, 10)
	assert.Zero(t, s.Int(t, "SELECT count(*) FROM txbound_keys"))
}

func TestWorkStopsWhenTheClientStopsWaiting(t *testing.T) {
	s := openShop(t)
	release := s.HoldLock(t, lockStock)
	stoppedBy := func(want txn.Outcome, why string) {
		assert.Equal(t, want, s.outcome(placeOrder), why)
		assert.Zero(t, s.Running(t, "TakeStock"), why)
	}

	assert.Equal(t, http.StatusGatewayTimeout, s.post("/orders", "k", twoPens, httpbudget.Header, "500").status)
	stoppedBy(txn.TimedOut, "its budget ran out")

	ctx, hangUp := context.WithCancel(t.Context())
	var client sync.WaitGroup
	client.Go(func() { s.send(ctx, "POST", "/orders", twoPens, "Idempotency-Key", "k") })
	s.AwaitRunning(t, "TakeStock")
	hangUp()
	client.Wait()
	stoppedBy(txn.Canceled, "it hung up during a lock wait")

	// The padding is more than a json.Decoder would read.
	padded := twoPens + strings.Repeat(" ", 8<<10)
	conn := s.sendRaw(len(padded), padded)
	require.NoError(t, conn.Close())
	stoppedBy(txn.Canceled, "it hung up before its body was read")

	release()
	conn = s.sendRaw(len(padded), twoPens)
	require.NoError(t, conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(answer), "400 Bad Request", "it hung up half way through its body")

	s.assertBooks(0, 10)
	assert.Equal(t, http.StatusCreated, s.post("/orders", "k", twoPens).status, "the key is still free")
}

// sendRaw starts an order whose body is said to have length bytes.
func (s *shop) sendRaw(length int, body string) *net.TCPConn {
	conn, err := net.Dial("tcp", s.addr)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST /orders HTTP/1.1\r\nHost: shop\r\nX-Tenant: acme\r\nIdempotency-Key: k\r\nContent-Length: %d\r\n\r\n%s", length, body)
	require.NoError(s.t, err)
	return conn.(*net.TCPConn)
}

func TestLostCommitReplyIsNeverCalledAFailure(t *testing.T) {
	s := openShop(t)

	lost := s.proxy.On(testsupport.IsCommit, testsupport.CutReply)
	assert.Equal(t, http.StatusCreated, s.post("/orders", "k", twoPens).status, "Once settles it")
	assert.True(t, lost.Remove())
	s.assertBooks(1, 8)
	s.outcome(relayEvent) // it publishes the event,
	s.outcome(relayEvent) // and finds no other

	s.proxy.On(testsupport.IsCommit, testsupport.CutReply)
	r := s.post("/orders/1/cancel", "", "")
	assert.Equal(t, http.StatusAccepted, r.status)
	assert.Contains(t, r.body, `"state":"unknown"`)
	assert.Equal(t, http.StatusOK, s.post("/orders/1/cancel", "", "").status)
	s.assertBooks(1, 10)
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	s := openShop(t)
	release := s.HoldLock(t, lockStock)
	replies, stopped := make(chan reply, 1), make(chan error, 1)
	go func() { replies <- s.post("/orders", "k", twoPens) }()
	s.AwaitRunning(t, "TakeStock")

	go func() { stopped <- s.stop() }()
	require.Eventually(t, func() bool { return s.get("/").status == 0 }, time.Minute, 5*time.Millisecond, "new requests are refused")
	assert.Empty(t, stopped)
	release()

	assert.Equal(t, http.StatusCreated, receive(t, replies).status)
	assert.NoError(t, receive(t, stopped))
	assert.Error(t, s.db.Ping(t.Context()), "the pool is closed")
	s.assertBooks(1, 8)
}

// Not parallel, since it changes a spec.
func TestServiceDoesNotStartWithATimeoutThatOutlastsItsCaller(t *testing.T) {
	defer func(spec txn.Spec) { placeOrder = spec }(placeOrder)
	placeOrder.Timeout = handlerTimeout
	assert.ErrorContains(t, service{}.serve(t.Context(), nil), `"place order" (10s) must give up`)
}
