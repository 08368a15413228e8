// Package telemetry opens a database with traces, metrics and logs: a span for
// each unit from txnotel, and under it a span for each statement from otelpgx.
package telemetry

import (
	"context"
	"log/slog"

	"github.com/exaring/otelpgx"
	"github.com/jackc/pgx/v5/pgxpool"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
	"github.com/txbound/txbound/txn/txnslog"
)

// Open returns a DB that reports to logger and to OpenTelemetry's global providers.
func Open(ctx context.Context, dsn string, logger *slog.Logger) (*pgxtx.DB, error) {
	cfg, err := txnotel.Instrument(txnslog.Instrument(txn.Config{Logger: logger}, logger), txnotel.Options{System: "postgresql"})
	if err != nil {
		return nil, err
	}
	poolConfig, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	poolConfig.ConnConfig.Tracer = otelpgx.NewTracer()
	return pgxtx.OpenConfig(ctx, poolConfig, cfg)
}
