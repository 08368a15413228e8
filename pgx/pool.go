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

	hooked   bool        // a hook of the pool may set sessions up
	sweeper  *sweeper    // nil if the pool has a ShouldPing
	writable atomic.Bool // it has reached a server that takes writes
}

// connKey is where a physical connection's conn is kept in its custom data.
const connKey = "txbound"

func newPool(db *DB) *pool {
	config := db.pool.Config()
	p := &pool{keys: keys{db}, pool: db.pool, connector: stdlib.GetPoolConnector(db.pool)}
	//nolint:staticcheck // pools still use BeforeAcquire
	p.hooked = config.AfterConnect != nil || config.ConnConfig.AfterConnect != nil || config.PrepareConn != nil || config.BeforeAcquire != nil
	if config.ShouldPing == nil {
		p.sweeper = &sweeper{maxIdle: config.MaxConnIdleTime}
	}
	return p
}

func (p *pool) Acquire(ctx context.Context) (engine.Conn, error) {
	if p.sweeper != nil {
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
		c := p.adopt(std.Conn(), time.Now)
		c.std = std
		switch c.socket.peek() {
		case endOfFile:
			c.Release(false)
			continue
		case someBytes:
			c.lastUsed = time.Time{} // so that the engine pings it
		case nothing:
		}
		return c, nil
	}
}

// adopt returns the conn of a connection that the caller holds. For one that is
// new to us and has no wire, lastUsed says when it is known to have worked.
func (p *pool) adopt(native *pgx.Conn, lastUsed func() time.Time) *conn {
	pg := native.PgConn()
	c, ok := pg.CustomData()[connKey].(*conn)
	if !ok {
		c = &conn{pgx: native, pg: pg, config: native.Config(), wire: wireOf(pg), socket: socketOf(pg.Conn()), lastUsed: lastUsed()}
		if c.wire != nil {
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
		switch {
		case ctx.Value(noPing{}) != nil:
			return false
		case should != nil:
			return should(ctx, params)
		}
		return params.IdleDuration > poolPingsAfter
	}
}

// A sweeper keeps that ping from coming due on any other pool.
type sweeper struct {
	maxIdle time.Duration

	mu   sync.Mutex
	last time.Time
}

// sweep takes the idle connections and gives them back, about once a second, which
// restarts their idle time. So it also does what pgxpool would have done by that
// time: it drops those that are closed or have been unused for too long.
func (p *pool) sweep(ctx context.Context) {
	s := p.sweeper
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.last) < poolPingsAfter*8/10 {
		return
	}
	previous := s.last
	s.last = time.Now()
	for _, idle := range p.pool.AcquireAllIdle(ctx) {
		c := p.adopt(idle.Conn(), func() time.Time { return previous })
		if c.socket.peek() == endOfFile || !c.lastUsed.IsZero() && time.Since(c.lastUsed) > s.maxIdle {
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

func (*pool) WriteRefused(err error) bool { return sqlState(err) == readOnlyTransaction }
