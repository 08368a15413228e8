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

	life  context.Context // ends when the pool is closed
	end   context.CancelFunc
	loans sync.WaitGroup // the goroutines that run lend

	generation      atomic.Int64 // DropIdle raises it
	restoring       atomic.Int64 // sessions that are released but not yet back
	connecting      atomic.Int64 // connects that a unit is waiting for
	lateConnects    atomic.Int64 // connects that have outlasted their units
	reachedWritable atomic.Bool
}

func (p *pool) Acquire(ctx context.Context) (engine.Conn, error) {
	c := &conn{released: make(chan struct{}), returned: make(chan struct{})}
	lent := make(chan error)
	p.loans.Go(func() { p.lend(ctx, c, lent) })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-lent:
		if err == nil {
			return c, nil
		}
		if isMisconfigured(err) {
			err = fmt.Errorf("%w: %w", txn.ErrConfig, err)
		}
		return nil, err
	}
}

// lend gives c a session until it is released, and then restores that session. It
// has a goroutine of its own, because a driver's connection may only be used while
// Conn.Raw runs, and so that the caller does not wait for the restore.
func (p *pool) lend(ctx context.Context, c *conn, lent chan<- error) {
	defer close(c.returned)
	tell := func(err error) (heard bool) {
		select {
		case lent <- err:
			return true
		case <-ctx.Done():
			return false
		}
	}
	held, err := p.sql.Conn(context.WithValue(ctx, purposeKey{}, forUnit))
	if err != nil {
		tell(err)
		return
	}
	taken := false
	_ = held.Raw(func(raw any) error {
		c.session = raw.(*session)
		if taken = tell(nil); taken {
			<-c.released
			c.cleanUp()
		}
		return nil
	})
	if taken {
		defer p.restoring.Add(-1)
	}
	_ = held.Close()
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
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, purposeKey{}, onlyIdle), 10*time.Millisecond)
	defer cancel()
	return db.Conn(ctx)
}

// close follows the engine's shutdown, so no unit holds a session.
func (p *pool) close() error {
	p.end()
	p.loans.Wait()
	if p.killer != nil {
		p.killer.close()
	}
	return errors.Join(p.side.Close(), p.sql.Close())
}
