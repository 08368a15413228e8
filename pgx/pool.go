package pgxtx

import (
	"context"
	"database/sql/driver"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// pool implements engine.Pool.
type pool struct {
	keys
	pool *pgxpool.Pool

	// Connections are taken through stdlib, which is the only way to have both
	// pgx's interface and database/sql's on the same one.
	connector driver.Connector

	traits   trait // customized, if a hook of the pool may set sessions up
	config   *pgxpool.Config
	side     sidePool
	writable atomic.Bool // it has reached a server that takes writes

	mu    sync.Mutex // held during a sweep
	swept time.Time
}

// These are where a physical connection's conn and wire are kept in its custom data.
const connKey, wireKey = "txbound", "txbound.wire"

func newPool(db *DB) *pool {
	config := db.pool.Config()
	p := &pool{keys: keys{db}, pool: db.pool, config: config, side: sidePool{config: config}, connector: stdlib.GetPoolConnector(db.pool)}
	//nolint:staticcheck // pools still use BeforeAcquire
	if config.AfterConnect != nil || config.ConnConfig.AfterConnect != nil || config.PrepareConn != nil || config.BeforeAcquire != nil {
		p.traits = customized
	}
	return p
}

func (p *pool) Acquire(ctx context.Context) (engine.Conn, error) {
	if p.config.ShouldPing == nil {
		p.sweep(ctx)
	} else {
		ctx = context.WithValue(ctx, noPing{}, noPing{})
	}
	for {
		lent, err := p.connector.Connect(ctx)
		if err != nil {
			return nil, explainConnect(err)
		}
		std, ok := lent.(*stdlib.Conn)
		if !ok {
			_ = lent.Close()
			return nil, fmt.Errorf("%w: pgx's stdlib returned a %T", txn.ErrConfig, lent)
		}
		c := p.adopt(std.Conn(), time.Now())
		c.std = std
		unread := c.socket.peek()
		if unread == someBytes {
			c.lastUsed = time.Time{} // so that the engine pings it
		}
		if unread != endOfFile {
			return c, nil
		}
		c.Release(false)
	}
}

// adopt returns the conn of a connection that the caller holds. For one that is
// new to us and has no wire, lastUsed says when it is known to have worked.
func (p *pool) adopt(native *pgx.Conn, lastUsed time.Time) *conn {
	pg := native.PgConn()
	c, ok := pg.CustomData()[connKey].(*conn)
	if !ok {
		c = &conn{pgx: native, pg: pg, config: native.Config(), socket: socketOf(pg.Conn()), lastUsed: lastUsed}
		if c.wire, _ = pg.CustomData()[wireKey].(*wire); c.wire != nil {
			c.wire.socket, c.lastUsed = c.socket, c.wire.born
		}
		pg.CustomData()[connKey] = c
	}
	c.pool = p // several DBs may share a pgxpool
	if !p.writable.Load() && pg.ParameterStatus("in_hot_standby") != "on" && pg.ParameterStatus("default_transaction_read_only") != "on" {
		p.writable.Store(true)
	}
	return c
}

// pgxpool pings a connection that has been idle for a second. On a silent link that
// takes the caller's whole deadline, and the connection's place in the pool for 15 s
// more. The engine's own ping does neither, so pgxpool's must not come first.
const poolPingsAfter = time.Second

// noPing is the context key that turns that ping off on a configured pool.
type noPing struct{}

// unlessOurs wraps a pool's ShouldPing, which may be nil.
func unlessOurs(should func(context.Context, pgxpool.ShouldPingParams) bool) func(context.Context, pgxpool.ShouldPingParams) bool {
	return func(ctx context.Context, params pgxpool.ShouldPingParams) bool {
		if ctx.Value(noPing{}) != nil {
			return false
		}
		return should == nil && params.IdleDuration > poolPingsAfter || should != nil && should(ctx, params)
	}
}

// sweep keeps that ping from coming due on any other pool. About once a second it
// takes the idle connections and gives them back, which restarts their idle time. So
// it also drops, as pgxpool would have, those that are closed or long unused.
func (p *pool) sweep(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.swept
	if time.Since(previous) < poolPingsAfter*8/10 {
		return
	}
	p.swept = time.Now()
	for _, idle := range p.pool.AcquireAllIdle(ctx) {
		c := p.adopt(idle.Conn(), previous)
		if c.socket.peek() == endOfFile || !c.lastUsed.IsZero() && time.Since(c.lastUsed) > p.config.MaxConnIdleTime {
			c.close()
		}
		idle.Release()
	}
}

// check makes sure that a connection can be had, and that its server will do.
func (p *pool) check(ctx context.Context) error {
	lent, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	c := lent.(*conn)
	err = c.inspect(ctx)
	c.Release(err == nil)
	return err
}

func (p *pool) Free() int {
	stat := p.pool.Stat()
	return int(stat.MaxConns() - stat.AcquiredConns())
}

func (p *pool) DropIdle() { p.pool.Reset() }
