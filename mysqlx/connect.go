package mysqlx

import (
	"context"
	"crypto/rand"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

// A connector makes the sessions of a pool.
type connector struct {
	driver.Connector
	pool *pool
}

// A purpose is a context value that tells Connect who is asking.
type purpose int

const (
	forUnit  purpose = iota + 1 // the connection is worth having even if it comes too late
	onlyIdle                    // no new connection is wanted
)

type purposeKey struct{}

// A noConnect is a context whose purpose is onlyIdle. Unlike one from
// [context.WithValue] it can be a field, and so costs no allocation.
type noConnect struct{ context.Context }

func (c *noConnect) Value(key any) any {
	if key == (purposeKey{}) {
		return onlyIdle
	}
	return c.Context.Value(key)
}

// connectLimit bounds a connect that nobody with a deadline is waiting for.
const connectLimit = 20 * time.Second

var errNoneIdle = errors.New("no connection is idle")

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	var cancel context.CancelFunc
	switch ctx.Value(purposeKey{}) {
	case onlyIdle:
		return nil, errNoneIdle
	case forUnit:
		ctx, cancel = c.pool.outlast(ctx)
	default:
		ctx, cancel = context.WithTimeout(ctx, connectLimit)
	}
	defer cancel()

	raw, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{driverConn: driverConn{raw}, pool: c.pool, generation: c.pool.generation.Load()}
	s.life, s.end = context.WithCancel(context.Background())
	s.forDriver = abortWith(s.life, raw)
	if err := s.setUp(ctx); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("mysqlx: setting up a connection: %w", err)
	}
	return s, nil
}

// outlast returns the context for a connect that a unit has started. If connecting
// takes longer than units wait, the pool can only fill with connects that go on
// after them. Only half of its places are risked on that, because a connect to an
// address that has gone dead keeps its place until connectLimit.
func (p *pool) outlast(unit context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(unit))
	p.connecting.Add(1)
	stop := context.AfterFunc(unit, func() {
		p.connecting.Add(-1)
		defer cancel()
		defer p.lateConnects.Add(-1)
		if most := max(p.sql.Stats().MaxOpenConnections/2, 1); p.lateConnects.Add(1) > int64(most) {
			return
		}
		select {
		case <-ctx.Done():
		case <-p.life.Done():
		case <-time.After(connectLimit):
		}
	})
	return ctx, func() {
		if stop() {
			p.connecting.Add(-1)
		}
		cancel()
	}
}

func (s *session) setUp(ctx context.Context) error {
	asked := time.Now()
	vars, err := s.readPairs(ctx, variablesSQL)
	if err != nil {
		return err
	}
	s.id, s.lastUsed = integer(vars["pseudo_thread_id"]), time.Now()
	if err := checkServer(vars); err != nil {
		return fmt.Errorf("%w: %w", txn.ErrConfig, err)
	}
	if vars["read_only"] != "ON" && vars["innodb_read_only"] != "ON" && vars["transaction_read_only"] != "ON" && vars["tx_read_only"] != "ON" {
		s.pool.reachedWritable.Store(true)
	}
	if k := s.pool.killer; k != nil {
		s.target = target{node: nodeName(vars), roundTrip: s.lastUsed.Sub(asked)}
		if err := s.markForKill(ctx); err != nil {
			return err
		}
		k.warm(ctx, s.target.node, time.Duration(integer(vars["wait_timeout"]))*time.Second)
	}
	s.server, s.mode = newServer(vars, s.target.lock), newMode(vars)
	return s.tryFlags(ctx)
}

// markForKill takes the named lock by which KILL finds the session. Some Galera
// builds refuse named locks, and there KILL goes by the session's id.
func (s *session) markForKill(ctx context.Context) error {
	lock := "txbound_" + rand.Text()
	err := s.exec(ctx, "DO GET_LOCK('"+lock+"', 0)")
	if n := number(err); n != errNotSupportedYet && n != errUnknown {
		s.target.lock = lock
		return err
	}
	s.target.id = s.id
	s.target.serverStart, err = s.serverStart(ctx)
	return err
}
