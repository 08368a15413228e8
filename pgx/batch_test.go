package pgxtx_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

// slowInsert stays under a statement's limit. A sequence, which no rollback
// undoes, counts how many were begun.
const slowInsert = "INSERT INTO t SELECT $1, nextval('begun') || pg_sleep(0.2)::text"

func TestBatchStopsAsAWhole(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE SEQUENCE begun")
		err := f.run(short, func(ctx context.Context) error {
			var b pgx.Batch
			for i := range 40 {
				b.Queue(slowInsert, i)
			}
			return f.SendBatch(ctx, &b).Close()
		})
		require.ErrorIs(t, err, txn.ErrTimeout)
		assert.Empty(t, f.stored())
		assert.Less(t, f.server.Int(t, "SELECT last_value FROM begun"), 20)
		f.requireSameConnection()
	})
}

func TestBatchLeftOpenIsClosedAndItsErrorCounts(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		leaveOpen := func(ids ...int) error {
			return f.run(long, func(ctx context.Context) error {
				var b pgx.Batch
				b.Queue("SELECT generate_series(1, 3)")
				for _, id := range ids {
					b.Queue(insert, id, "x")
				}
				rows, err := f.SendBatch(ctx, &b).Query()
				require.True(t, rows.Next())
				return err
			})
		}
		require.NoError(t, leaveOpen(1, 2))
		var pgErr *pgconn.PgError
		require.ErrorAs(t, leaveOpen(3, 1), &pgErr)
		assert.Equal(t, "23505", pgErr.Code)
		assert.Equal(t, "1=x 2=x", f.stored())
		f.requireSameConnection()
	})
}

func TestBatchCannotEndTheTransaction(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	var commits, begins pgx.Batch
	commits.Queue(insert, 1, "a")
	commits.Queue("commit")
	begins.BeginTx(pgx.TxOptions{})
	for _, b := range []*pgx.Batch{&commits, &begins} {
		f.proxy.ResetStats()
		require.Error(t, f.run(long, func(ctx context.Context) error { return f.SendBatch(ctx, b).Close() }))
		assert.Zero(t, f.proxy.Stats().RoundTrips)
	}
}

func TestStuckBatchCallbackHoldsNoLock(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	f.server.Exec(t, insert, 1, "a")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := f.RunInTx(ctx, long, func(ctx context.Context) error {
		var b pgx.Batch
		b.Queue("UPDATE t SET v = 'b'").Exec(func(pgconn.CommandTag) error {
			cancel()
			f.server.AwaitLockFree(t, "SELECT * FROM t FOR UPDATE")
			return nil
		})
		return f.SendBatch(ctx, &b).Close()
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "1=a", f.stored())
	f.requireSameConnection()
}

func (f *fixture) copy(ctx context.Context, next func() ([]any, error)) error {
	_, err := f.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id", "v"}, pgx.CopyFromFunc(next))
	return err
}

func TestSlowCopyStopsAtTheDeadline(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		id := 0
		err := f.run(short, func(ctx context.Context) error {
			return f.copy(ctx, func() ([]any, error) {
				time.Sleep(time.Millisecond)
				id++
				return []any{id, "x"}, nil
			})
		})
		require.ErrorIs(t, err, txn.ErrTimeout)
		f.server.AwaitIdle(t)
		assert.Empty(t, f.stored())
	})
}

func TestStalledCopySourceHoldsNoLock(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, insert, 1, "a")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stalled, resume, result := make(chan struct{}), make(chan struct{}), make(chan error)
		go func() {
			result <- f.RunInTx(ctx, long, func(ctx context.Context) error {
				return errors.Join(f.exec(ctx, "UPDATE t SET v = 'b'"), f.copy(ctx, func() ([]any, error) {
					close(stalled)
					<-resume
					return nil, nil
				}))
			})
		}()
		<-stalled
		began := time.Now()
		cancel()
		assert.Less(t, f.server.AwaitLockFree(t, "SELECT * FROM t FOR UPDATE").Sub(began), 5*time.Second, "well before Grace")
		close(resume)
		require.ErrorIs(t, <-result, context.Canceled)
		assert.Equal(t, "1=a", f.stored())
	})
}

func TestCopyInALockWaitKeepsItsConnection(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (1, 'rival')")
		err := f.run(short, func(ctx context.Context) error {
			_, err := f.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id", "v"}, pgx.CopyFromRows([][]any{{1, "a"}}))
			return err
		})
		require.ErrorIs(t, err, txn.ErrTimeout)
		f.requireSameConnection()
	})
}

func TestBatchThatCannotBeEncodedFailsItsUnitAndNoOther(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }))
		require.Error(t, f.run(long, func(ctx context.Context) error {
			b := new(pgx.Batch)
			b.Queue(insert, 2, "b")
			b.Queue(insert, make(chan int), "c")
			results := f.SendBatch(ctx, b)
			time.Sleep(50 * time.Millisecond) // pgx may be closing the connection, unordered with us
			return results.Close()
		}))
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 3, "d") }))
		assert.Equal(t, "1=a 3=d", f.stored())
	})
}
