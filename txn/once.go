package txn

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/txbound/txbound/txn/internal/link"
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
func Once[T any](ctx context.Context, r Runner, spec Spec, key string, fn func(context.Context) (T, error), options ...OnceOption) (T, error) {
	var zero T
	o := applyOptions(options)
	*o.replayed = false
	c, err := newClaim(spec, key, o)
	switch {
	case fn == nil:
		return zero, spec.refuse(errNilCallback)
	case err != nil:
		return zero, err
	case ctx != nil:
		ctx = context.WithValue(ctx, link.ClaimKey{}, c)
	}
	var stored []byte
	result, err := getInUnit(ctx, r, spec, func(ctx context.Context, u link.Unit) (result T, err error) {
		stored, err = u.Once(ctx, c, func() (text []byte, err error) {
			if result, err = fn(ctx); err == nil {
				text, result, err = encode(spec.Name, result)
			}
			return append(text, o.request...), err
		})
		if stored != nil {
			return replay[T](spec, stored, o)
		}
		return result, err
	})
	if c.RivalResult != nil {
		stored = c.RivalResult
		result, err = replay[T](spec, stored, o)
	}
	*o.replayed = err == nil && stored != nil
	return result, err
}

// replay returns the result in a stored record, which may go on with a line that
// has the hash of its request.
func replay[T any](spec Spec, stored []byte, o onceOptions) (zero T, _ error) {
	result, _, _ := bytes.Cut(stored, []byte("\n"))
	if first := stored[len(result):]; len(first) > 0 && o.request != nil && !bytes.Equal(first, o.request) {
		return zero, spec.refuse(ErrKeyReused)
	}
	return decode[T](spec.Name, result)
}

func newClaim(spec Spec, key string, o onceOptions) (*link.Claim, error) {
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
	case o.scope != nil && *o.scope == "":
		err = fmt.Errorf("%w: its scope is empty", ErrBadKey)
	case spec.ReadOnly:
		err = errors.New("Spec.ReadOnly is set, but using a key is a write")
	}
	if err != nil {
		return nil, spec.refuse(err)
	}
	return &link.Claim{Name: o.scoped(spec.Name), Key: key, NoWait: o.noWait}, nil
}
