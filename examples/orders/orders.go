package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/txn"
)

// orders holds the use cases that write. No query names a tenant: the server adds that.
type orders struct {
	db      txn.Runner
	queries *store.Queries
	events  *outbox
}

type orderRequest struct {
	SKU      string `json:"sku"`
	Quantity int32  `json:"quantity"`
}

// A placement is a request under its idempotency key.
type placement struct {
	key     string
	request orderRequest
}

// place takes stock and records an order, once for each key. A refusal stores
// nothing, so its key can be tried again.
func (o *orders) place(ctx context.Context, p placement) (answer[store.Order], error) {
	req := p.request
	if req.SKU == "" || strings.ContainsRune(req.SKU, 0) || req.Quantity <= 0 {
		return answer[store.Order]{}, errBadOrder
	}
	content := fmt.Appendf(nil, "%d %s", req.Quantity, req.SKU) // the same however the JSON was laid out
	return once(ctx, o.db, placeOrder, p.key, content, func(ctx context.Context) (store.Order, error) {
		taken, err := o.queries.TakeStock(ctx, store.TakeStockParams{SKU: req.SKU, Quantity: req.Quantity})
		if err != nil {
			return store.Order{}, err
		}
		if taken == 0 {
			return store.Order{}, errOutOfStock
		}
		order, err := o.queries.CreateOrder(ctx, store.CreateOrderParams(req))
		if err != nil {
			return store.Order{}, err
		}
		return order, o.events.add(ctx, "order.placed", order.ID)
	})
}

// cancel gives an order's stock back. It needs no key: a repeat finds the order
// canceled and changes nothing.
func (o *orders) cancel(ctx context.Context, id int64) (store.Order, error) {
	order, err := o.queries.CancelOrder(ctx, id)
	if errors.Is(err, pgx.ErrNoRows) {
		return o.queries.GetOrder(ctx, id)
	}
	if err != nil {
		return order, err
	}
	if err := o.queries.ReturnStock(ctx, store.ReturnStockParams{SKU: order.SKU, Quantity: order.Quantity}); err != nil {
		return order, err
	}
	return order, o.events.add(ctx, "order.canceled", id)
}
