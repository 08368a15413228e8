package mysqlx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A pool implements engine.Pool.
type pool struct {
	sql      *sql.DB
	side     *sql.DB // see openSide
	killer   *killer // nil with WithoutKill
	sleepers sleepGate
	db       *DB // runs the statements on the key table

	life       context.Context // ends when the pool is closed
	end        context.CancelFunc
	background sync.WaitGroup // the goroutines that connect or restore

	generation      atomic.Int64 // DropIdle raises it
	restoring       atomic.Int64 // sessions that are released but not yet back
	connecting      atomic.Int64 // connects that a unit is waiting for
	lateConnects    atomic.Int64 // connects that have outlasted their units
	reachedWritable atomic.Bool
}

func (p *pool) Acquire(ctx context.Context) (engine.Conn, error) {
	c := &conn{asking: noConnect{ctx}}
	held, err := p.sql.Conn(&c.asking)
	if errors.Is(err, errNoneIdle) {
		held, err = p.connect(ctx)
	}
	if err != nil {
		if isMisconfigured(err) {
			err = fmt.Errorf("%w: %w", txn.ErrConfig, err)
		}
		return nil, err
	}
	// The session is used after Raw has returned. That is safe because database/sql
	// touches a connection that is held only through its sql.Conn, which is ours alone.
	c.held, c.contexts = held, c.firstContexts[:0]
	if err := held.Raw(func(raw any) error { c.session = raw.(*session); return nil }); err != nil {
		return nil, err
	}
	if c.previous != nil {
		c.previous.markBack()
		c.previous = nil
	}
	return c, nil
}

// connect takes a connection that may have to be opened. That has a goroutine of its
// own, so that it can outlast ctx and join the pool.
func (p *pool) connect(ctx context.Context) (*sql.Conn, error) {
	var held *sql.Conn
	done := make(chan error)
	p.background.Go(func() {
		var err error
		held, err = p.sql.Conn(context.WithValue(ctx, purposeKey{}, forUnit))
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				_ = held.Close()
			}
		}
	})
	select {
	case err := <-done:
		return held, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Free counts sessions that are being opened or restored, since no unit holds them yet or any more.
func (p *pool) Free() int {
	stats := p.sql.Stats()
	if stats.MaxOpenConnections == 0 {
		return math.MaxInt32
	}
	return stats.MaxOpenConnections - stats.InUse + int(p.restoring.Load()+p.connecting.Load())
}

// DropIdle outdates the idle sessions, and has database/sql close them by asking for them.
func (p *pool) DropIdle() {
	p.generation.Add(1)
	if p.killer != nil {
		p.killer.dropIdle()
	}
	for range p.sql.Stats().Idle {
		if held, err := takeIdle(p.life, p.sql); err == nil {
			defer func() { _ = held.Close() }() // it is up to date, and hides those behind it
		}
	}
}

// takeIdle takes a connection from db without opening one or waiting long.
func takeIdle(ctx context.Context, db *sql.DB) (*sql.Conn, error) {
	if db.Stats().Idle == 0 {
		return nil, errNoneIdle
	}
	ctx, cancel := context.WithTimeout(&noConnect{ctx}, 10*time.Millisecond)
	defer cancel()
	return db.Conn(ctx)
}

// close follows the engine's shutdown, so no unit holds a session.
func (p *pool) close() error {
	p.end()
	p.background.Wait()
	if p.killer != nil {
		p.killer.close()
	}
	return errors.Join(p.side.Close(), p.sql.Close())
}
