package txn

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// Limits of the key table, in bytes.
const (
	MaxNameSize   = 255
	MaxKeySize    = 2048
	MaxResultSize = 4 << 20 // as JSON
)

// Once runs fn as a unit at most once for each pair of spec.Name and key, and
// stores its result as JSON in the same transaction. A repeat, from any process,
// waits for the first to end and returns its result, without running fn. If fn
// fails, nothing is stored and the key stays free. Keys are compared byte for
// byte. The adapter's CreateKeyTable makes the table.
//
// The result must read back from JSON the same; if it would not, the unit is
// rolled back. Every caller gets the value read back, the first included.
//
// If the reply to COMMIT is lost, Once looks for its own record, and returns by
// the deadline plus [Config.Grace]. If it still returns [ErrCommitUnknown], call it
// again with the same key. Nested in another unit, it shares that unit's commit
// and settles nothing by itself.
func Once[T any](ctx context.Context, r Runner, spec Spec, key string, fn func(context.Context) (T, error)) (T, error) {
	var zero T
	if fn == nil {
		return zero, spec.refuse(errNilCallback)
	}
	c, err := newClaim(spec, key)
	if err != nil {
		return zero, err
	}
	result, err := Get(ctx, r, spec, func(ctx context.Context) (T, error) {
		u, held, err := c.take(ctx)
		switch {
		case err != nil:
			return zero, err
		case held != nil:
			return decode[T](spec.Name, held.Result)
		}
		u.noteWork(c)
		result, err := fn(ctx)
		if err != nil {
			return zero, err
		}
		if c.Result, result, err = encode(spec.Name, result); err != nil {
			return zero, err
		}
		return result, u.tx.call.engine.pool.Store(ctx, c.Record)
	})
	if c.rival != nil {
		return decode[T](spec.Name, c.rival.Result)
	}
	return result, err
}

// onceState is what an attempt knows of the Once calls in it.
type onceState struct {
	key         string // of the first
	onlyReading bool   // the outermost unit is a Once that has not run its callback
	claim       *claim // the outermost unit is a Once that holds its key
}

// A claim is one caller's bid for a key.
type claim struct {
	driver.Record
	rival *driver.Record // found by settle in place of ours
}

func newClaim(spec Spec, key string) (*claim, error) {
	var err error
	switch {
	case spec.Name == "":
		err = errors.New("Spec.Name is empty, but it is part of the key")
	case len(spec.Name) > MaxNameSize:
		err = fmt.Errorf("Spec.Name has %d bytes; the limit for a key's name is %d", len(spec.Name), MaxNameSize)
	case key == "":
		err = fmt.Errorf("%w: the key is empty", ErrBadKey)
	case len(key) > MaxKeySize:
		err = fmt.Errorf("%w: the key has %d bytes; the limit is %d", ErrBadKey, len(key), MaxKeySize)
	case spec.ReadOnly:
		err = errors.New("Spec.ReadOnly is set, but using a key is a write")
	}
	if err != nil {
		return nil, spec.refuse(err)
	}
	c := &claim{Record: driver.Record{Name: []byte(spec.Name), Key: []byte(key), Token: make([]byte, 16)}}
	_, _ = rand.Read(c.Token) // never fails
	return c, nil
}

// take claims the key in ctx's unit, or returns the record that holds it.
func (c *claim) take(ctx context.Context) (*Unit, *driver.Record, error) {
	u := unitOf(ctx)
	if u == nil {
		return nil, nil, ErrNoUnit
	}
	t := u.tx
	t.mu.Lock()
	if t.once.key == "" {
		// Racing for a key is a conflict at the stricter isolation levels. Until
		// the callback runs, trying again repeats nothing of the user's.
		t.once = onceState{key: string(c.Key), onlyReading: u.parent == nil}
	}
	t.mu.Unlock()

	held, err := t.call.engine.pool.Claim(ctx, c.Record)
	if held != nil && len(held.Result) == 0 {
		return nil, nil, fmt.Errorf("txn: unit %q: its key is in use by a Once around it", c.Name)
	}
	return u, held, err
}

// noteWork records that u holds c's key and is about to run the callback.
func (u *Unit) noteWork(c *claim) {
	t := u.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	t.once.onlyReading = false
	if u.parent == nil {
		t.once.claim = c
	}
}

// settle finds out, from the key table, what became of a COMMIT whose error was
// unknown. The caller's leaving does not interrupt a look, as it did not
// interrupt COMMIT, but no other follows.
func (c *call) settle(ours *claim, unknown error) (Outcome, error) {
	// Half of Grace is for looking, and half for stopping a look that hangs.
	grace := c.engine.cfg.Grace / 2
	quiet := &Engine{pool: c.engine.pool, load: c.engine.load, cfg: Config{Margin: c.engine.cfg.Margin, Grace: grace, Logger: discard}}
	ctx, until := context.WithoutCancel(c.ctx), c.deadline.Add(grace)

	for tries := 1; ; tries++ {
		left := time.Until(until)
		if left <= 0 {
			return Unknown, unknown
		}
		held, err := ours.lookUp(ctx, quiet, Spec{Timeout: left})
		switch {
		case err == nil && held != nil && bytes.Equal(held.Token, ours.Token):
			return Committed, nil
		case err == nil:
			ours.rival = held
			return RolledBack, c.error(PhaseCommit, fmt.Errorf("%w: the connection failed at COMMIT, and the key table shows that the unit did not commit", ErrUnavailable))
		case errors.Is(c.ctx.Err(), context.Canceled):
			return Unknown, unknown
		}
		pause(ctx, min(jitter(tries), time.Until(until)))
	}
}
