package txnotel

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/txbound/txbound/txn"
)

// defaultNames counts the pools that have each default name.
var defaultNames = struct {
	sync.Mutex
	count map[defaultName]int
}{count: make(map[defaultName]int)}

type defaultName struct {
	provider metric.MeterProvider
	system   string
}

func uniqueName(provider metric.MeterProvider, system string) string {
	defaultNames.Lock()
	defer defaultNames.Unlock()
	key := defaultName{provider, system}
	if defaultNames.count[key]++; defaultNames.count[key] > 1 {
		return system + "-" + strconv.Itoa(defaultNames.count[key])
	}
	return system
}

// poolGauges describe the pools of one instrumented Config.
type poolGauges struct {
	meter               metric.Meter
	count, max, pending metric.Int64ObservableUpDownCounter
	all, idle, used     metric.ObserveOption
}

func watchPools(meter metric.Meter, common []attribute.KeyValue) (*poolGauges, error) {
	var errs []error
	gauge := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		g, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	labels := func(more ...attribute.KeyValue) metric.ObserveOption {
		return metric.WithAttributes(slices.Concat(common, more)...)
	}
	return &poolGauges{
		meter:   meter,
		count:   gauge("db.client.connection.count", "{connection}", "Connections in each state."),
		max:     gauge("db.client.connection.max", "{connection}", "The most connections that may be open."),
		pending: gauge("db.client.connection.pending_requests", "{request}", "Units that are waiting for a connection."),
		all:     labels(),
		idle:    labels(semconv.DBClientConnectionStateIdle),
		used:    labels(semconv.DBClientConnectionStateUsed),
	}, errors.Join(errs...)
}

// after returns a txn.Config.WatchPool that also calls inner, which may be nil.
func (g *poolGauges) after(inner func(func() txn.PoolStats) func()) func(func() txn.PoolStats) func() {
	return func(stats func() txn.PoolStats) func() {
		var stopInner func()
		if inner != nil {
			stopInner = inner(stats)
		}
		registration, err := g.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			s := stats()
			o.ObserveInt64(g.count, int64(s.Idle), g.idle)
			o.ObserveInt64(g.count, int64(s.InUse), g.used)
			o.ObserveInt64(g.max, int64(s.Max), g.all)
			o.ObserveInt64(g.pending, int64(s.Waiting), g.all)
			return nil
		}, g.count, g.max, g.pending)
		if err != nil {
			otel.Handle(err)
			return stopInner
		}
		return func() {
			if stopInner != nil {
				stopInner()
			}
			if err := registration.Unregister(); err != nil {
				otel.Handle(err)
			}
		}
	}
}
