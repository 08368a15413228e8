package mysqlx

import (
	"context"
	"errors"
	"math"

	"github.com/txbound/txbound/txn/engine"
)

// pool implements engine.Pool.
type pool struct{ db *DB }

func (p pool) Acquire(ctx context.Context) (engine.Conn, error) {
	held, err := p.db.pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	// Raw only tells which of our sessions was lent. database/sql leaves that
	// session alone until held is closed.
	c := &conn{held: held}
	if err := held.Raw(func(raw any) error { c.session = raw.(*session); return nil }); err != nil {
		_ = held.Close()
		return nil, err
	}
	return c, nil
}

func (p pool) Free() int {
	stats := p.db.pool.Stats()
	if stats.MaxOpenConnections == 0 {
		return math.MaxInt32
	}
	return stats.MaxOpenConnections - stats.InUse
}

func (p pool) DropIdle() {
	p.db.pool.SetMaxIdleConns(0)
	p.db.pool.SetMaxIdleConns(p.db.pool.Stats().MaxOpenConnections)
}

func (pool) WriteRefused(err error) bool {
	return number(err) == errReadOnlyTx || errors.Is(err, errMayWrite)
}
