package pgxtx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// Begin returns a [pgx.Tx] with the guarantees of a unit. If ctx carries a unit, it
// is a savepoint in that. If not, it is a unit of its own on a handle from
// [DB.Autocommit], and otherwise [txn.ErrNoUnit].
//
// Unlike pgx's own, the transaction is stopped and rolled back when ctx ends.
// Statements on its Conn are refused, since they would escape the unit.
func (db *DB) Begin(ctx context.Context) (pgx.Tx, error) { return db.BeginTx(ctx, pgx.TxOptions{}) }

var isolationLevels = map[pgx.TxIsoLevel]sql.IsolationLevel{
	"":                  sql.LevelDefault,
	pgx.ReadUncommitted: sql.LevelReadUncommitted,
	pgx.ReadCommitted:   sql.LevelReadCommitted,
	pgx.RepeatableRead:  sql.LevelRepeatableRead,
	pgx.Serializable:    sql.LevelSerializable,
}

// BeginTx is [DB.Begin] with an isolation level or access mode. It refuses other options.
func (db *DB) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	level, known := isolationLevels[options.IsoLevel]
	switch {
	case !known:
		return nil, fmt.Errorf("pgxtx: unknown isolation level %q", options.IsoLevel)
	case options.BeginQuery != "" || options.CommitQuery != "":
		return nil, errors.New("pgxtx: TxOptions.BeginQuery and CommitQuery are not supported; for settings, use txn.Config.Settings")
	case options.DeferrableMode == pgx.Deferrable:
		return nil, errors.New("pgxtx: TxOptions.DeferrableMode is not supported; make SET TRANSACTION DEFERRABLE the first statement")
	}
	unit, err := db.engine.Begin(ctx, txn.Spec{Isolation: level, ReadOnly: options.AccessMode == pgx.ReadOnly})
	if err != nil {
		return nil, err
	}
	return &tx{db: db, unit: unit}, nil
}

// Context returns ctx with the unit of a transaction from [DB.Begin], so that code
// which has that transaction can call code which takes a [DB]. For any other
// transaction it returns a context that has ended, so that nothing commits beside it.
func Context(ctx context.Context, transaction pgx.Tx) context.Context {
	if t, ok := transaction.(*tx); ok {
		return t.unit.Adopt(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	cancel(fmt.Errorf("pgxtx.Context needs a transaction from pgxtx's Begin, not a %T", transaction))
	return ctx
}

// tx implements pgx.Tx.
type tx struct {
	pgx.Tx // nil: a method that a later pgx adds compiles, and panics
	db     *DB
	unit   *engine.Unit
	closed atomic.Bool

	decoyOnce sync.Once
	decoy     *pgx.Conn
}

func (t *tx) Commit(ctx context.Context) error {
	switch {
	case t.closed.Swap(true):
		return pgx.ErrTxClosed
	case ctx.Err() != nil:
		return t.unit.Abort(ctx.Err())
	}
	return t.unit.Commit()
}

func (t *tx) Rollback(context.Context) error {
	if t.closed.Swap(true) {
		return pgx.ErrTxClosed
	}
	return t.unit.Rollback()
}

func (t *tx) Begin(ctx context.Context) (pgx.Tx, error) {
	if t.closed.Load() {
		return nil, pgx.ErrTxClosed
	}
	return t.db.Begin(t.unit.Adopt(ctx))
}

func (t *tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.closed.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.db.Exec(t.unit.Adopt(ctx), sql, args...)
}

func (t *tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if t.closed.Load() {
		return &rows{Rows: failedRows, cursor: cursor{err: pgx.ErrTxClosed}}, pgx.ErrTxClosed
	}
	return t.db.Query(t.unit.Adopt(ctx), sql, args...)
}

func (t *tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if t.closed.Load() {
		return &row{err: pgx.ErrTxClosed}
	}
	return t.db.QueryRow(t.unit.Adopt(ctx), sql, args...)
}

func (t *tx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if t.closed.Load() {
		return pgx.FailedBatchResults(b, pgx.ErrTxClosed)
	}
	return t.db.SendBatch(t.unit.Adopt(ctx), b)
}

func (t *tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if t.closed.Load() {
		return 0, pgx.ErrTxClosed
	}
	return t.db.CopyFrom(t.unit.Adopt(ctx), table, columns, source)
}

func (t *tx) Prepare(ctx context.Context, name, sql string) (sd *pgconn.StatementDescription, err error) {
	if t.closed.Load() {
		return nil, pgx.ErrTxClosed
	}
	_, err = t.db.engine.Do(t.unit.Adopt(ctx), sql, func(st *engine.Statement) error {
		c, err := connFor(st, sql)
		if err == nil {
			sd, err = c.pgx.Prepare(st.Context(), name, sql)
		}
		return err
	})
	return sd, err
}

// LargeObjects only runs statements on the pgx.Tx in its one field, but pgx gives
// no way to set that.
func (t *tx) LargeObjects() (objects pgx.LargeObjects) {
	field := reflect.ValueOf(&objects).Elem().FieldByName("tx")
	reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(t))
	return objects
}
