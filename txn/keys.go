package txn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// A Status is what the key table says of a key.
type Status int

const (
	// KeyUnknown comes with an error: the table could not be read in time.
	KeyUnknown Status = iota
	// KeyAbsent means that no Once with the key has committed, or that its record
	// was pruned, and that no COMMIT sent before the question can still do so.
	KeyAbsent
	// KeyCommitted means that a Once with the key has committed.
	KeyCommitted
)

// String returns "unknown", "absent" or "committed".
func (s Status) String() string {
	switch s {
	case KeyAbsent:
		return "absent"
	case KeyCommitted:
		return "committed"
	default:
		return "unknown"
	}
}

// KeyStatus tells whether a [Once] with spec.Name and key has committed. It
// waits, within spec's budget, for a transaction that holds the key to end. It
// must be outermost and needs the primary. Its own unit is reported under the
// name with ".status" added, and ends in a rollback if the key is absent.
func KeyStatus(ctx context.Context, r Runner, spec Spec, key string) (Status, error) {
	c, err := newClaim(spec, key)
	if err != nil {
		return KeyUnknown, err
	}
	spec.Name += ".status"
	switch held, err := c.lookUp(ctx, r, spec); {
	case err != nil:
		return KeyUnknown, err
	case held == nil:
		return KeyAbsent, nil
	}
	return KeyCommitted, nil
}

var (
	errKeyAbsent = errors.New("the key is absent")
	discard      = slog.New(slog.DiscardHandler)
)

// lookUp returns the committed record for c's key, or nil. It claims the key,
// because a plain read would miss a COMMIT that is still on its way.
func (c *claim) lookUp(ctx context.Context, r Runner, spec Spec) (*driver.Record, error) {
	spec.Nest = Outermost
	held, err := Get(ctx, r, spec, func(ctx context.Context) (*driver.Record, error) {
		_, held, err := c.take(ctx)
		if err == nil && held == nil {
			err = errKeyAbsent
		}
		return held, err
	})
	if errors.Is(err, errKeyAbsent) {
		return nil, nil
	}
	return held, err
}

// pruneBatch is how many records one unit of PruneKeys deletes.
const pruneBatch = 1000

// PruneKeys deletes the records of [Once], of every name, that are older than
// age by the server's clock. A pruned key can be used again, so choose an age
// beyond any client's retries.
//
// It runs one outermost unit, described by spec, for each thousand records, and
// returns how many it has deleted, also with an error.
func PruneKeys(ctx context.Context, r Runner, spec Spec, age time.Duration) (int64, error) {
	if age <= 0 {
		return 0, spec.refuse(fmt.Errorf("the age of keys to prune must be positive, not %v", age))
	}
	spec.Nest = Outermost
	var total int64
	for {
		n, err := Get(ctx, r, spec, func(ctx context.Context) (int64, error) {
			u := unitOf(ctx)
			if u == nil {
				return 0, ErrNoUnit
			}
			return u.tx.call.engine.pool.Prune(ctx, age, pruneBatch)
		})
		if total += n; err != nil || n < pruneBatch {
			return total, err
		}
	}
}
