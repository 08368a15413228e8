package orms

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

// PoolConfigForGORM parses a PostgreSQL DSN as GORM does when it opens its own pool:
// columns of type timestamp are read as times in the zone that TimeZone names.
// Pass the result to pgxtx.OpenConfig.
func PoolConfigForGORM(dsn string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	params := config.ConnConfig.RuntimeParams
	zone, err := time.LoadLocation(cmp.Or(params["TimeZone"], params["timezone"])) // UTC if there is none
	if err != nil {
		return nil, err
	}
	config.AfterConnect = func(_ context.Context, conn *pgx.Conn) error {
		conn.TypeMap().RegisterType(&pgtype.Type{Name: "timestamp", OID: pgtype.TimestampOID, Codec: &pgtype.TimestampCodec{ScanLocation: zone}})
		return nil
	}
	return config, nil
}
