package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/txn"
)

// A wake-up is lost if the process dies or a commit's outcome is unknown, so the
// relay also looks by itself.
const relayInterval = time.Minute

// A publisher gets each event at least once. Consumers tell repeats by its ID.
type publisher func(context.Context, store.Event) error

// An outbox publishes events only if the unit that added them committed.
type outbox struct {
	db      txn.Runner
	queries *store.Queries
	publish publisher
	log     *slog.Logger
	wake    chan struct{}
}

func newOutbox(db txn.Runner, queries *store.Queries, publish publisher, log *slog.Logger) *outbox {
	return &outbox{db, queries, publish, log, make(chan struct{}, 1)}
}

// add has the unit of ctx store an event as its last write. By then the unit holds
// all its locks, so an order's events are numbered in the order of their commits.
func (o *outbox) add(ctx context.Context, topic string, orderID int64) error {
	return txn.BeforeCommit(ctx, func(ctx context.Context) error {
		if err := o.queries.AddEvent(ctx, store.AddEventParams{Topic: topic, OrderID: orderID}); err != nil {
			return err
		}
		return txn.AfterCommit(ctx, o.wakeRelay)
	})
}

func (o *outbox) wakeRelay(context.Context) {
	select {
	case o.wake <- struct{}{}:
	default: // one is pending
	}
}

// relay publishes the events of all tenants until ctx ends.
func (o *outbox) relay(ctx context.Context) {
	for ctx.Err() == nil {
		found, err := txn.Get(asSystem(ctx), o.db, relayEvent, o.publishOne)
		if found {
			continue
		}
		if err != nil && ctx.Err() == nil {
			o.log.ErrorContext(ctx, "cannot publish an event", "error", err)
		}
		select {
		case <-o.wake:
		case <-time.After(relayInterval):
		case <-ctx.Done():
		}
	}
}

// publishOne calls the broker inside the unit, so a failure puts the event back,
// and a broker that hangs holds the row no longer than the unit's timeout.
func (o *outbox) publishOne(ctx context.Context) (found bool, err error) {
	event, err := o.queries.TakeEvent(ctx)
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, o.publish(ctx, event)
}
