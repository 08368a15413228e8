package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/internal/link"
)

// onceState is what an attempt knows of the txn.Once or txn.KeyStatus in it, or the first of several.
type onceState struct {
	claim  *link.Claim
	record Record // the one that it inserted
	stage  onceStage
}

// An onceStage is zero unless the outermost unit is itself the Once.
type onceStage uint8

const (
	onceClaiming onceStage = iota + 1 // the user's work has not begun
	onceWorking                       // it holds the key, so the key table can settle a lost COMMIT
)

// Once implements link.Unit.
func (u *unitContext) Once(ctx context.Context, c *link.Claim, work func() ([]byte, error)) ([]byte, error) {
	a := u.attempt
	ours, held, err := u.claim(ctx, c, "", c.NoWait)
	switch {
	case err != nil:
		return nil, err
	case held != nil:
		return held.Result, nil
	}
	a.mu.Lock()
	if a.once.claim == c && a.once.stage == onceClaiming {
		a.once.record, a.once.stage = ours, onceWorking
	}
	a.mu.Unlock()
	if ours.Result, err = work(); err != nil {
		return nil, err
	}
	return nil, a.call.engine.pool.Store(ctx, ours)
}

// claim inserts a record for c's key, unless another record holds that key.
func (u *unitContext) claim(ctx context.Context, c *link.Claim, schema string, noWait bool) (ours Record, held *Record, err error) {
	a := u.attempt
	a.mu.Lock()
	if u.parent == nil && a.once.stage == 0 {
		a.once = onceState{claim: c, stage: onceClaiming}
	} else if a.once.claim == nil {
		a.once.claim = c
	}
	a.mu.Unlock()

	ours = Record{NoWait: noWait, Schema: schema, Name: []byte(c.Name), Key: []byte(c.Key), Token: make([]byte, 16)}
	_, _ = rand.Read(ours.Token) // never fails
	c.Asked.Store(true)
	held, err = a.call.engine.pool.Claim(ctx, &ours)
	a.leaveGate()
	if held != nil && len(held.Result) == 0 {
		return ours, nil, fmt.Errorf("txn: unit %q: its key is in use by a Once around it", u.name)
	}
	return ours, held, err
}

// HasKey implements link.Unit.
func (u *unitContext) HasKey(ctx context.Context, c *link.Claim) (bool, error) {
	held, err := u.lookUp(ctx, c, "")
	return held != nil, err
}

// lookUp returns the committed record for c's key. It claims the key, because a
// plain read would miss a COMMIT that is still on its way.
func (u *unitContext) lookUp(ctx context.Context, c *link.Claim, schema string) (*Record, error) {
	ours, held, err := u.claim(ctx, c, schema, false)
	if err != nil || held != nil {
		return held, err
	}
	commit, err := u.attempt.call.engine.pool.Unclaim(ctx, ours)
	if err == nil && !commit {
		err = link.ErrKeyAbsent
	}
	return nil, err
}

// PruneKeys implements link.Unit.
func (u *unitContext) PruneKeys(ctx context.Context, age time.Duration, limit int) (int64, error) {
	return u.attempt.call.engine.pool.Prune(ctx, age, limit)
}

// settle asks the key table what became of a COMMIT that got no answer. It names
// the table's schema, which a Runner that wraps ours may have chosen. If the
// caller leaves, the look in progress goes on, as COMMIT did, but no other follows.
func (a *attempt) settle(unknownErr error) (txn.Outcome, error) {
	c, once := a.call, a.once
	// Half of Grace is for looking, and half for stopping a look that hangs.
	grace := c.engine.cfg.Grace / 2
	ctx, until := context.WithoutCancel(&c.ctx), c.deadline.Add(grace)
	quiet := *c.engine
	quiet.work, quiet.session = newWork(), nil // it is part of a call that Shutdown already waits for
	quiet.cfg = txn.Config{Settings: c.engine.cfg.Settings, Margin: c.engine.cfg.Margin, Grace: grace, Logger: slog.New(slog.DiscardHandler)}

	for tries := 1; time.Now().Before(until); tries++ {
		held, err := txn.Get(ctx, &quiet, txn.Spec{Timeout: max(time.Until(until), 1)}, func(ctx context.Context) (*Record, error) {
			return unitOf(ctx).context().lookUp(ctx, once.claim, once.record.Schema)
		})
		switch {
		case held != nil && bytes.Equal(held.Token, once.record.Token):
			return txn.Committed, nil
		case held != nil:
			once.claim.RivalResult = held.Result
			fallthrough
		case err == nil || errors.Is(err, link.ErrKeyAbsent):
			return txn.RolledBack, c.error(txn.PhaseCommit,
				fmt.Errorf("%w: the connection failed at COMMIT, and the key table shows that the unit did not commit", txn.ErrUnavailable))
		case errors.Is(c.ctx.Err(), context.Canceled):
			return txn.Unknown, unknownErr
		}
		pause(ctx, min(backoff(tries), time.Until(until)))
	}
	return txn.Unknown, unknownErr
}
