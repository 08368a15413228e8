package main

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/txn"
)

// orders holds the use cases. Apart from place, they are plain functions that
// routes turns into units with txn.Wrap.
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

// A receipt is what is stored under the key. It keeps the request, because Once
// knows only that a key was used, not what for.
type receipt struct {
	Request orderRequest
	Order   store.Order
}

// place takes stock and records an order, once for each key. A refusal stores
// nothing, so its key can be tried again.
func (o *orders) place(ctx context.Context, p placement) (store.Order, error) {
	req := p.request
	if req.SKU == "" || strings.ContainsRune(req.SKU, 0) || req.Quantity <= 0 {
		return store.Order{}, errBadOrder
	}
	first, err := txn.Once(ctx, o.db, placeOrder, p.key, func(ctx context.Context) (receipt, error) {
		taken, err := o.queries.TakeStock(ctx, store.TakeStockParams{SKU: req.SKU, Quantity: req.Quantity})
		if err != nil {
			return receipt{}, err
		}
		if taken == 0 {
			return receipt{}, errOutOfStock
		}
		order, err := o.queries.CreateOrder(ctx, store.CreateOrderParams(req))
		if err != nil {
			return receipt{}, err
		}
		return receipt{req, order}, o.events.add(ctx, "order.placed", order.ID)
	})
	if err == nil && first.Request != req {
		return store.Order{}, errKeyReused
	}
	return first.Order, err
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
