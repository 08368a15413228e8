// Package txnotel gives each outermost unit an OpenTelemetry span, and records
// metrics by unit name.
//
// A span bears its unit's name, and does not cover the hooks. Spans and metrics
// have db.system.name, db.client.connection.pool.name, txbound.unit.name and
// txbound.unit.outcome. Spans also have these, after "txbound.unit.": attempts,
// connection_lost, and in seconds budget, pool_wait, in_database, hold_time and
// unwind_time.
//
// Unless the unit committed or its callback chose to return an error, error.type
// is the outcome and the span's status is Error. The span then has the SQLSTATE or
// MySQL error number as db.response.status_code, and the [txn.Error]'s phase,
// innermost, statement, session and blocker. A stuck callback adds the event
// txbound.unit.stuck. A unit is left out of the histogram of a stage that it never
// reached.
//
// Keys, arguments and error texts are never recorded: a server's message can
// quote the row that it refused.
package txnotel

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/txbound/txbound/txn"
)

const scope = "github.com/txbound/txbound/txn/txnotel"

const (
	nameKey       = attribute.Key("txbound.unit.name")
	outcomeKey    = attribute.Key("txbound.unit.outcome")
	phaseKey      = attribute.Key("txbound.unit.phase")
	attemptsKey   = attribute.Key("txbound.unit.attempts")
	budgetKey     = attribute.Key("txbound.unit.budget")
	poolWaitKey   = attribute.Key("txbound.unit.pool_wait")
	holdKey       = attribute.Key(holdName)
	unwindKey     = attribute.Key(unwindName)
	inDatabaseKey = attribute.Key("txbound.unit.in_database")
	innermostKey  = attribute.Key("txbound.unit.innermost")
	statementKey  = attribute.Key("txbound.unit.statement")
	sessionKey    = attribute.Key("txbound.unit.session")
	blockerKey    = attribute.Key("txbound.unit.blocker")
	connLostKey   = attribute.Key("txbound.unit.connection_lost")
)

// Options describes the database and says where its telemetry goes. The zero
// value is ready.
type Options struct {
	// System is db.system.name: "postgresql", "mysql" or "mariadb". The default
	// is "other_sql".
	System string

	// Pool is db.client.connection.pool.name, which tells apart the databases of
	// one process, such as a primary and its replica. The default is System, with
	// "-2" and so on added for further calls of Instrument with one MeterProvider.
	Pool string

	// Attributes, such as db.namespace and server.address, are added to every
	// span and measurement.
	Attributes []attribute.KeyValue

	// TracerProvider and MeterProvider default to the global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Instrument returns cfg with spans and metrics added. The Start, Observe and
// WatchPool that cfg already has are still called. It fails
// only if the MeterProvider refuses an instrument.
func Instrument(cfg txn.Config, opts Options) (txn.Config, error) {
	provider := cmp.Or(opts.MeterProvider, otel.GetMeterProvider())
	meter := provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	m, err := newMetrics(meter)
	if err != nil {
		return cfg, fmt.Errorf("txnotel: %w", err)
	}
	system := cmp.Or(opts.System, semconv.DBSystemNameOtherSQL.Value.AsString())
	if opts.Pool == "" {
		opts.Pool = uniqueName(provider, system)
	}
	o := &observer{
		inner:   cfg,
		tracer:  cmp.Or(opts.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		metrics: m,
		common: slices.Concat([]attribute.KeyValue{
			semconv.DBSystemNameKey.String(system),
			semconv.DBClientConnectionPoolName(opts.Pool),
		}, opts.Attributes),
	}
	pools, err := watchPools(meter, o.common)
	if err != nil {
		return cfg, fmt.Errorf("txnotel: %w", err)
	}
	cfg.Start, cfg.Observe, cfg.WatchPool = o.start, o.observe, pools.after(cfg.WatchPool)
	return cfg, nil
}

// An observer is also the context key of its span, since the inner Start may
// make another span the current one.
type observer struct {
	inner   txn.Config
	tracer  trace.Tracer
	metrics *metrics
	common  []attribute.KeyValue
}

func (o *observer) start(ctx context.Context, spec txn.Spec) context.Context {
	// The span is internal, not a client's: its children are the calls to the server.
	ctx, span := o.tracer.Start(ctx, cmp.Or(spec.Name, "unit"),
		trace.WithAttributes(slices.Concat(o.common, []attribute.KeyValue{nameKey.String(spec.Name)})...))
	ctx = context.WithValue(ctx, o, span)
	if o.inner.Start != nil {
		ctx = o.inner.Start(ctx, spec)
	}
	return ctx
}

func (o *observer) observe(ctx context.Context, r txn.Report) {
	defer o.record(ctx, r) // even if the inner observer panics
	if o.inner.Observe != nil {
		o.inner.Observe(ctx, r)
	}
}

func (o *observer) record(ctx context.Context, r txn.Report) {
	o.metrics.record(ctx, r, o.common)
	span, ok := ctx.Value(o).(trace.Span)
	switch {
	case !ok:
	case r.Outcome == txn.Stuck: // the final report is yet to come
		span.AddEvent("txbound.unit.stuck")
	default:
		if span.IsRecording() {
			describe(span, r)
		}
		span.End()
	}
}

func describe(span trace.Span, r txn.Report) {
	span.SetAttributes(
		outcomeKey.String(string(r.Outcome)),
		attemptsKey.Int(r.Attempts),
		budgetKey.Float64(r.Budget.Seconds()),
		poolWaitKey.Float64(r.PoolWait.Seconds()),
		inDatabaseKey.Float64(r.InDatabase.Seconds()),
		holdKey.Float64(r.Open.Seconds()),
		unwindKey.Float64(r.Unwind.Seconds()),
		connLostKey.Bool(r.ConnLost),
	)
	if !failed(r) {
		return
	}
	span.SetStatus(codes.Error, string(r.Outcome))
	span.SetAttributes(semconv.ErrorTypeKey.String(string(r.Outcome)))
	if r.Code != "" {
		span.SetAttributes(semconv.DBResponseStatusCode(r.Code))
	}
	if e := r.Cause; e != nil {
		span.SetAttributes(phaseKey.String(string(e.Phase)), innermostKey.String(e.Innermost), statementKey.String(e.Statement), sessionKey.Int64(e.Session))
		if e.Blocker != nil {
			span.SetAttributes(blockerKey.String(e.Blocker.String()))
		}
	}
}

// failed is false for a callback's own error, such as "no rows", which is an answer and no fault.
func failed(r txn.Report) bool { return r.Outcome != txn.Committed && !r.Declined }
