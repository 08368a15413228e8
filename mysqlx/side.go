package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"
)

// openSide returns the pool for health checks and for looking at locks, which must
// work when the main pool is full. It connects on first use.
func openSide(c driver.Connector) *sql.DB {
	side := sql.OpenDB(struct{ driver.Connector }{c}) // which hides any Close method: the connector is not ours
	side.SetMaxOpenConns(2)
	side.SetConnMaxIdleTime(time.Minute)
	return side
}

// Ping checks that the server answers. If every connection of the pool is in use it
// opens another, so a health check does not queue behind units.
func (db *DB) Ping(ctx context.Context) error {
	return db.engine.Ping(ctx, db.pool.sql.PingContext, db.pool.side.PingContext)
}
