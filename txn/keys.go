package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/internal/link"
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
// Of the options, only [Scope] has an effect.
func KeyStatus(ctx context.Context, r Runner, spec Spec, key string, options ...OnceOption) (Status, error) {
	c, err := newClaim(spec, key, applyOptions(options))
	if err != nil {
		return KeyUnknown, err
	}
	spec.Name, spec.Nest = spec.Name+".status", Outermost
	found, err := getInUnit(ctx, r, spec, func(ctx context.Context, u link.Unit) (bool, error) { return u.HasKey(ctx, c) })
	switch {
	case found:
		return KeyCommitted, nil
	case err == nil || errors.Is(err, link.ErrKeyAbsent):
		return KeyAbsent, nil
	}
	return KeyUnknown, err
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
		n, err := getInUnit(ctx, r, spec, func(ctx context.Context, u link.Unit) (int64, error) {
			return u.PruneKeys(ctx, age, pruneBatch)
		})
		if total += n; err != nil || n < pruneBatch {
			return total, err
		}
	}
}
