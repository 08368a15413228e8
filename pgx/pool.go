package pgxtx

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txbound/txbound/txn/engine"
)

// pool implements engine.Pool.
type pool struct {
	keys
	pool *pgxpool.Pool

	// Connections are taken through stdlib, which is the only way to have both
	// pgx's interface and database/sql's on the same one.
	connector driver.Connector
}

// connKey is where a physical connection's conn is kept in its custom data.
const connKey = "txbound"

func (p *pool) Acquire(ctx context.Context) (engine.Conn, error) {
	lent, err := p.connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	std, ok := lent.(*stdlib.Conn)
	if !ok {
		_ = lent.Close()
		return nil, fmt.Errorf("pgxtx: pgx's stdlib returned a %T", lent)
	}
	data := std.Conn().PgConn().CustomData()
	c, ok := data[connKey].(*conn)
	if !ok {
		c = newConn(std.Conn())
		data[connKey] = c
	}
	c.lease = lease{std: std}
	return c, nil
}

func (p *pool) Free() int {
	stat := p.pool.Stat()
	return int(stat.MaxConns() - stat.AcquiredConns())
}

func (p *pool) DropIdle() { p.pool.Reset() }

func (*pool) WriteRefused(err error) bool { return sqlState(err) == readOnlyTransaction }
