// Package link lets package txn reach the unit in a context. The engine
// implements that unit and imports txn, so txn cannot name its type.
package link

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Key is the context key whose value is a [Unit], or nil.
type Key struct{}

// A Unit is a RunInTx in progress.
type Unit interface {
	// AddHook is behind txn.AfterCommit and txn.AfterRollback.
	AddHook(fn func(context.Context), onCommit bool) error

	// BeforeCommit is behind the function of that name in txn.
	BeforeCommit(fn func(context.Context) error) error

	// InProgress is false once the unit has returned.
	InProgress() bool

	// Once returns the stored result if the key has one. Otherwise it calls work,
	// stores what that returns, and itself returns nil.
	Once(ctx context.Context, c *Claim, work func() ([]byte, error)) (stored []byte, err error)

	// HasKey waits for any transaction that holds the key. Its answer stands once
	// the unit has committed, or at once if the error is [ErrKeyAbsent].
	HasKey(ctx context.Context, c *Claim) (bool, error)

	// PruneKeys deletes at most limit records older than age, and counts them.
	PruneKeys(ctx context.Context, age time.Duration, limit int) (int64, error)
}

// ErrKeyAbsent rolls back a unit that claimed a key only to see if it was free.
var ErrKeyAbsent = errors.New("the key is absent")

// ClaimKey is the context key by which a Once shows its [Claim] before its unit
// has a connection.
type ClaimKey struct{}

// A Claim is one caller's request for a key.
type Claim struct {
	Name, Key string
	NoWait    bool

	// Asked is set once the claim has gone to the server.
	Asked atomic.Bool

	// RivalResult is set if COMMIT got no answer, and the key then proved to be
	// held by another caller.
	RivalResult []byte
}
