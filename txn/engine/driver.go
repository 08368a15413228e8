package engine

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/txbound/txbound/txn"
)

var (
	// ErrNoKeyTable is wrapped by an error from [Keys] that says so.
	ErrNoKeyTable = errors.New("the key table is missing; call CreateKeyTable, or add KeyTableSQL to a migration")

	// ErrCancelInDoubt is wrapped by an error from [Conn.Cancel] when the
	// request may still reach the server. The connection is then discarded.
	ErrCancelInDoubt = errors.New("the cancel request was not acknowledged")
)

// A Pool lends connections. It is safe for concurrent use, and comparable: two
// units share a database when their pools are equal.
type Pool interface {
	// Acquire waits for a connection, and passes over any that it can see is
	// closed. An error that trying again will not cure wraps txn.ErrConfig.
	Acquire(ctx context.Context) (Conn, error)

	// Free is how many connections could be had now with no wait for a release.
	// One that is still being opened for a call of Acquire counts as free.
	Free() int

	// Stats describes the pool, but for Waiting.
	Stats() txn.PoolStats

	// Code returns the server's code for the error in err, or "".
	Code(err error) string

	// DropIdle sees to it that no connection that is idle now is lent again.
	DropIdle()

	Keys
}

// Tx describes a transaction.
type Tx struct {
	Isolation sql.IsolationLevel // the default, or one of the four standard levels
	ReadOnly  bool
	Pinned    bool // a sql.Conn keeps the session afterwards, with its locks
	Deadline  time.Time
	Grace     time.Duration // past Deadline, the server may give up on the client

	// Settings must hold from the first statement to the end, and no longer. If one
	// cannot be made, no statement may run.
	Settings []Setting

	// Label, unless it is empty, is to show in the server's activity view.
	Label string

	// Single says that the transaction has one statement; see [Statement.CommitsItself].
	Single bool
}

// A Conn runs transactions, one after another, until it is released. Its methods
// are called one at a time, except Cancel and Kill, which may overlap any method
// but Release. Only the contexts given to Ping and Cancel ever end: the engine
// stops work through Cancel and Kill.
type Conn interface {
	// LastUsed is when the connection was last known to work.
	LastUsed() time.Time

	// Ping makes a round trip.
	Ping(ctx context.Context) error

	// Begin describes the next transaction. It sends nothing: the transaction
	// begins with its first statement.
	Begin(tx Tx)

	// Session follows Begin.
	Session() Session

	// RollsBackTo reports whether sql is one ROLLBACK TO statement. That is the one
	// statement which the engine lets follow a failed one, so nothing may be sent ahead of it.
	RollsBackTo(sql string) bool

	// Diagnose says what kind of fault is behind an error from a statement,
	// RollbackTo or Commit. It sends nothing.
	Diagnose(err error) Fault

	// Finish follows each statement, once its results are read or it has
	// failed with err. It returns the statement's final error, which wraps
	// txn.ErrPartialCommit if the statement may have committed the transaction.
	Finish(ctx context.Context, err error) error

	// Flush sends the writes that the connection is holding back, if any.
	Flush(ctx context.Context, deadline time.Time) error

	// Savepoint flushes and then sets a savepoint, now or with the next statement.
	// The name needs no quoting.
	Savepoint(ctx context.Context, deadline time.Time, name string) error

	// ReleaseSavepoint notes that the savepoint is no longer needed. It sends
	// nothing now, and the name may be set again.
	ReleaseSavepoint(name string)

	// RollbackTo undoes the work done since the savepoint, and releases it.
	RollbackTo(ctx context.Context, name string) error

	// Commit returns true and nil if the transaction committed, and true and an
	// error if it surely did not, in which case Rollback follows. Otherwise it
	// returns false and the reason.
	Commit(ctx context.Context) (known bool, err error)

	// Rollback undoes everything. After an error it may be called again.
	Rollback(ctx context.Context) error

	// Cancel asks the server to stop the statement that is running, if any.
	// Once it has returned the request can affect no later statement, unless
	// the error wraps [ErrCancelInDoubt].
	Cancel(ctx context.Context) error

	// Kill ends the connection, so that calls blocked on it return. It does not
	// block.
	Kill()

	// Idle reports whether the connection is alive and has no transaction open.
	Idle() bool

	// Release gives the connection back. It is kept for other work only if reuse
	// is set, it is idle, and its session is as it was when it was acquired.
	Release(reuse bool) (kept bool)
}

// A Fault is a cause of failure that another attempt may not meet.
type Fault uint8

// The faults.
const (
	NoFault   Fault = iota // any other error
	Conflict               // a serialization failure or a deadlock
	StalePlan              // a prepared statement that a migration has outdated
	Lost                   // the connection is gone
	Demoted                // the server has stopped taking writes, as in a failover
)

// Keys is the table behind txn.Once. Its methods run ordinary statements in
// the unit that ctx carries.
type Keys interface {
	// Claim inserts r and returns nil, or returns the record that already has
	// r's name and key. It waits out any transaction that has claimed them. If
	// it finds a record, it makes this transaction's commit a real write, so
	// that the commit succeeds only once that record is durable and replicated.
	//
	// If r.Schema is set, Claim uses the table in that schema. If not, and it
	// inserts r, it sets r.Schema to where it did so.
	Claim(ctx context.Context, r *Record) (*Record, error)

	// Unclaim follows a Claim that was made only to see that the key is free. It
	// returns false if that Claim has proved it, and a rollback is to follow. Where
	// a transaction on another node could still take the key, it deletes r and
	// returns true: committing then makes that transaction fail.
	Unclaim(ctx context.Context, r Record) (commit bool, err error)

	// Store sets the result of a record that this transaction claimed.
	Store(ctx context.Context, r Record) error

	// Prune deletes at most limit records older than age, and counts them.
	Prune(ctx context.Context, age time.Duration, limit int) (int64, error)
}

// A Record is one row of the key table.
type Record struct {
	NoWait bool   // Claim gives txn.ErrKeyBusy rather than wait for a transaction that is inserting the key
	Schema string // of its table; on MySQL, the database
	Name   []byte
	Key    []byte
	Token  []byte // 16 random bytes that tell one attempt's record from a rival's
	Result []byte // JSON; empty until stored
}
