package main

import (
	"context"
	"net/http"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/txn"
)

// export waits for an export of one part to end, and returns its URL.
func (s *shop) export(key string) string {
	r := s.post("/exports", key, "")
	require.Equal(s.t, http.StatusAccepted, r.status, r.body)
	assert.Empty(s.t, r.header.Get(replayHeader))
	for range 2 { // the part and the end
		require.Equal(s.t, txn.Committed, s.outcome(exportPart))
	}
	return r.header.Get("Location")
}

func TestTenantsShareNoRowsAndNoKeys(t *testing.T) {
	acme := openShop(t)
	bolt := acme.as("bolt")
	assert.Equal(t, http.StatusConflict, bolt.post("/orders", "k", twoPens).status, "the pens are acme's")
	bolt.Exec(t, "INSERT INTO stock VALUES ('bolt', 'pen', 5)")

	// An equal key is not busy while another tenant's request runs under it,
	release := acme.HoldLock(t, "SELECT FROM stock WHERE tenant = 'acme' FOR UPDATE")
	replies := make(chan reply, 1)
	go func() { replies <- acme.post("/orders", "k", twoPens) }()
	acme.AwaitRunning(t, "TakeStock")
	assert.JSONEq(t, `{"tenant": "bolt", "id": 1, "sku": "pen", "quantity": 2, "state": "placed"}`, bolt.post("/orders", "k", twoPens).body)
	assert.Equal(t, store.Event{Tenant: "bolt", ID: 1, Topic: "order.placed", OrderID: 1}, receive(t, bolt.events))
	release()
	assert.JSONEq(t, `{"tenant": "acme", "id": 2, "sku": "pen", "quantity": 2, "state": "placed"}`, receive(t, replies).body)
	assert.Equal(t, store.Event{Tenant: "acme", ID: 2, Topic: "order.placed", OrderID: 2}, receive(t, acme.events))
	// and afterwards each has its own reply.
	assert.Contains(t, bolt.post("/orders", "k", twoPens).body, `"id":1`)
	assert.Contains(t, acme.post("/orders", "k", twoPens).body, `"id":2`)

	ofAcme, ofBolt := acme.export("k"), bolt.export("k")
	assert.Equal(t, "2,pen,2,placed\n", acme.get(ofAcme+"/parts/1").body)
	assert.Equal(t, "1,pen,2,placed\n", bolt.get(ofBolt+"/parts/1").body)

	for _, path := range []string{"/orders/2", ofAcme, ofAcme + "/parts/1"} {
		assert.Equal(t, http.StatusOK, acme.get(path).status, path)
		assert.Equal(t, http.StatusNotFound, bolt.get(path).status, path)
	}
	assert.Equal(t, http.StatusNotFound, bolt.post("/orders/2/cancel", "", "").status)
	assert.Equal(t, http.StatusOK, bolt.post("/orders/1/cancel", "", "").status)
	assert.Contains(t, acme.get("/orders/2").body, `"placed"`)
	acme.assertBooks(1, 8)
	bolt.assertBooks(1, 5)
}

func TestWorkWithNoIdentityIsRefused(t *testing.T) {
	s := openShop(t)
	for _, tenant := range []string{"", "acme, bolt", "acme' OR true --", "\xff"} {
		for _, path := range []string{"/orders", "/orders/1/cancel", "/exports"} {
			assert.Equal(t, http.StatusUnauthorized, s.as(tenant).post(path, "k", twoPens).status, path)
		}
		for _, path := range []string{"/orders/1", "/exports/1", "/exports/1/parts/1"} {
			assert.Equal(t, http.StatusUnauthorized, s.as(tenant).get(path).status, path)
		}
	}
	s.assertBooks(0, 10)

	// A route or a job that forgets its identity never reaches the database.
	_, err := store.New(s.db.AutocommitAs(readOrder)).GetOrder(t.Context(), 1)
	assert.ErrorIs(t, err, errNoIdentity)
	_, err = txn.PruneKeys(t.Context(), s.db, pruneKeys, keyLifetime)
	assert.ErrorIs(t, err, errNoIdentity)
}

func TestServerHoldsEachRoleToItsRows(t *testing.T) {
	s := openShop(t)
	s.post("/orders", "k", twoPens)
	s.export("k")
	s.Exec(t, "INSERT INTO events (tenant, topic, order_id) VALUES ('acme', 'unpublished', 1)")
	rows := func(ctx context.Context, sql string) (int64, error) {
		tag, err := s.db.Autocommit(handlerTimeout).Exec(ctx, sql)
		return tag.RowsAffected(), err
	}
	for _, table := range []string{"stock", "orders", "events", "exports", "export_parts", "txbound_keys", "river_job"} {
		for tenant, sees := range map[string]bool{"acme": true, "bolt": false, "": false} {
			n, err := rows(asTenant(t.Context(), tenant), "SELECT FROM "+table)
			require.NoError(t, err)
			assert.Equal(t, sees, n > 0, "%q in %s", tenant, table)
		}
	}
	_, err := rows(asTenant(t.Context(), "bolt"), "INSERT INTO stock VALUES ('acme', 'ink', 1)")
	assert.ErrorContains(t, err, "row-level security")
	_, err = rows(asSystem(t.Context()), "SELECT FROM orders")
	assert.ErrorContains(t, err, "permission denied")
}

func TestPruningCoversAllTenants(t *testing.T) {
	s := openShop(t)
	s.post("/orders", "new", twoPens)
	s.Exec(t, `INSERT INTO txbound_keys (tenant, name, idempotency_key, token, result, created_at)
		VALUES ('acme', 'a', 'k', '', '1', '2001-01-01'), ('bolt', 'b', 'k', '', '1', '2001-01-01')`)
	jobs, err := river.NewClient(riverpgxv5.New(s.db.Pool()), &river.Config{})
	require.NoError(t, err)
	_, err = jobs.Insert(t.Context(), pruneJob{}, nil)
	require.NoError(t, err)
	require.Equal(t, txn.Committed, s.outcome(pruneKeys))
	assert.Equal(t, 1, s.Int(t, "SELECT count(*) FROM txbound_keys"))
}
