package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/txbound/txbound/budget"
	"github.com/txbound/txbound/txn"
)

const defaultGrace = time.Second

// An Engine runs units on an adapter's pool. It is safe for concurrent use.
type Engine struct {
	pool       Pool
	cfg        txn.Config
	queue      *queue
	work       *work
	locks      *lockWatch
	keys       *keyGate
	session    *session  // see WithSession
	autocommit *txn.Spec // if set, the unit for a statement that has none
}

// New returns an engine for pool, or what is wrong with cfg.
func New(pool Pool, cfg txn.Config) (*Engine, error) {
	if pool == nil {
		return nil, errors.New("txn: the pool is nil")
	}
	if err := cfg.Validate(txn.Spec{Timeout: time.Second}, 0); err != nil {
		return nil, err
	}
	cfg.Margin = cmp.Or(cfg.Margin, budget.DefaultMargin)
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	e := &Engine{pool: pool, cfg: cfg, queue: newQueue(pool), work: newWork(), locks: new(lockWatch), keys: &keyGate{asking: make(map[gateKey]asker)}}
	if cfg.WatchPool != nil {
		e.work.stopWatching = cfg.WatchPool(func() txn.PoolStats {
			stats := pool.Stats()
			stats.Waiting = int(e.work.waiting.Load())
			return stats
		})
	}
	return e, nil
}

// RunInTx implements [txn.Runner].
func (e *Engine) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	switch {
	case ctx == nil:
		return refuse(spec, errNilContext)
	case fn == nil:
		return refuse(spec, errors.New("the callback is nil"))
	}
	if outer := unitOf(ctx); outer != nil {
		u, err := e.nest(ctx, outer, spec, callbackUnit)
		if err != nil {
			return err
		}
		return u.run(fn)
	}
	c, err := e.newCall(ctx, spec)
	if err != nil {
		return err
	}
	return c.run(fn)
}
