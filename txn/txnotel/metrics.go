package txnotel

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/txbound/txbound/txn"
)

const (
	holdName   = "txbound.unit.hold_time"
	unwindName = "txbound.unit.unwind_time"
)

// buckets are those that the conventions advise for database calls, in seconds.
var buckets = []float64{0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10}

// metrics leaves db.client.operation.duration to the instrumentation of
// statements, whose time a unit's would count again.
type metrics struct {
	duration, poolWait, hold, unwind         metric.Float64Histogram
	retries, lostConns, stuck, failedCancels metric.Int64Counter
}

func newMetrics(meter metric.Meter) (*metrics, error) {
	var errs []error
	seconds := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(buckets...))
		errs = append(errs, err)
		return h
	}
	count := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	m := &metrics{
		duration:      seconds("txbound.unit.duration", "Time from the start of a unit to its outcome."),
		poolWait:      seconds("db.client.connection.wait_time", "Time that it took to get a connection."),
		hold:          seconds(holdName, "Time from a unit's first statement to the end of COMMIT or ROLLBACK."),
		unwind:        seconds(unwindName, "Time from a unit's failure to the end of ROLLBACK."),
		retries:       count("txbound.unit.retries", "{attempt}", "Attempts after the first."),
		lostConns:     count("txbound.unit.lost_connections", "{unit}", "Units that closed a connection rather than return it."),
		stuck:         count("txbound.unit.stuck_callbacks", "{callback}", "Callbacks still running a grace period after their unit was stopped."),
		failedCancels: count("txbound.unit.failed_cancels", "{unit}", "Units whose request to stop a statement failed."),
	}
	return m, errors.Join(errs...)
}

func (m *metrics) record(ctx context.Context, r txn.Report, common []attribute.KeyValue) {
	own := append(make([]attribute.KeyValue, 0, 3), nameKey.String(r.Name), outcomeKey.String(string(r.Outcome)))
	if failed(r) {
		own = append(own, semconv.ErrorTypeKey.String(string(r.Outcome)))
	}
	labels := metric.WithAttributeSet(attribute.NewSet(slices.Concat(common, own)...))

	if r.Outcome == txn.Stuck { // the final report repeats its figures
		m.stuck.Add(ctx, 1, labels)
		return
	}

	// A stage that the unit never reached is left out, rather than pull its
	// percentiles towards zero.
	options := []metric.RecordOption{labels}
	m.duration.Record(ctx, r.Elapsed.Seconds(), options...)
	for _, wait := range r.PoolWaits {
		m.poolWait.Record(ctx, wait.Seconds(), options...)
	}
	if r.Open > 0 {
		m.hold.Record(ctx, r.Open.Seconds(), options...)
	}
	if r.Unwind > 0 {
		m.unwind.Record(ctx, r.Unwind.Seconds(), options...)
	}
	if r.Attempts > 1 {
		m.retries.Add(ctx, int64(r.Attempts-1), labels)
	}
	if r.ConnLost {
		m.lostConns.Add(ctx, 1, labels)
	}
	if r.CancelErr != nil {
		m.failedCancels.Add(ctx, 1, labels)
	}
}
