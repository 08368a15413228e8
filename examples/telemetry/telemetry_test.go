package telemetry_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/examples/telemetry"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestUnitsSpanIsTheParentOfItsStatements(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	var log strings.Builder
	db, err := telemetry.Open(t.Context(), testsupport.Postgres(t).DSN, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)
	defer db.Close()

	err = db.RunInTx(t.Context(), txn.Spec{Name: "divide", Timeout: time.Minute}, func(ctx context.Context) error {
		var n int
		require.NoError(t, db.QueryRow(ctx, "SELECT 1").Scan(&n))
		require.NoError(t, db.SQL().QueryRowContext(ctx, "SELECT 2").Scan(&n))
		_, err := db.Exec(ctx, "SELECT 3/0")
		return err
	})
	require.Error(t, err)

	ended := spans.Ended()
	unit := ended[len(ended)-1]
	require.Equal(t, "divide", unit.Name())
	var children []string
	for _, span := range ended {
		for _, a := range span.Attributes() {
			if a.Key == "db.query.text" && span.Parent().Equal(unit.SpanContext()) {
				children = append(children, a.Value.AsString())
			}
		}
	}
	assert.Subset(t, children, []string{"SELECT 1", "SELECT 2", "SELECT 3/0"})
	assert.Contains(t, log.String(), "unit=divide outcome=rolled_back")
}
