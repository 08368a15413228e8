package pgxtx_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestQueuedWritesKeepTheirOrderAndArguments(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		const extend = "UPDATE t SET v = v || convert_from($2, 'UTF8') WHERE id = $1 RETURNING v"
		for id := range 2 { // cold, then warm
			f.proxy.ResetStats()
			require.NoError(t, f.run(long, func(ctx context.Context) error {
				text := []byte("b")
				require.NoError(t, f.Queue(ctx, "INSERT INTO t VALUES (@id, @v)", pgx.NamedArgs{"id": id, "v": "a"}))
				require.NoError(t, f.Queue(ctx, extend, id, text))
				text[0] = 'c'
				var v string
				require.NoError(t, f.QueryRow(ctx, "SELECT v FROM t WHERE id = $1", id).Scan(&v))
				assert.Equal(t, "ab", v)
				require.NoError(t, f.Queue(ctx, extend, id, text))
				text[0] = 'd'
				return f.Queue(ctx, extend, id, text)
			}))
		}
		assert.Equal(t, "0=abcd 1=abcd", f.stored())
		if !f.unconfigured && f.mode != pgx.QueryExecModeDescribeExec {
			assert.Equal(t, 2, f.proxy.Stats().RoundTrips, "the query, and COMMIT")
		}
	})
}

func TestQueuedWriteThatFailsNamesItselfWhateverCarriesIt(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		const other = "INSERT INTO t (id, v) VALUES ($1, $2)"
		var b pgx.Batch
		b.Queue(other, 3, "c")
		carriers := map[string]func(context.Context) error{
			"commit":       func(context.Context) error { return nil },
			"exec":         func(ctx context.Context) error { return f.exec(ctx, other, 3, "c") },
			"simple query": func(ctx context.Context) error { return f.exec(ctx, "INSERT INTO t VALUES (3, 'c')") },
			"row":          func(ctx context.Context) error { return f.QueryRow(ctx, "SELECT 1").Scan(nil) },
			"batch":        func(ctx context.Context) error { return f.SendBatch(ctx, &b).Close() },
			"empty batch":  func(ctx context.Context) error { return f.SendBatch(ctx, new(pgx.Batch)).Close() },
			"savepoint": func(ctx context.Context) error {
				return f.RunInTx(ctx, step, func(context.Context) error { return nil })
			},
			"database/sql": func(ctx context.Context) error { return f.SQL().QueryRowContext(ctx, "SELECT 2").Scan(new(int)) },
			"copy": func(ctx context.Context) error {
				_, err := f.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id"}, pgx.CopyFromRows([][]any{{3}}))
				return err
			},
		}
		for range 2 { // cold, then warm
			for name, carry := range carriers {
				err := f.run(long, func(ctx context.Context) error {
					require.NoError(t, f.Queue(ctx, other, 1, "a"))
					require.NoError(t, f.Queue(ctx, insert, 1, "again"))
					_ = carry(ctx)
					return nil
				})
				var pgErr *pgconn.PgError
				require.ErrorAs(t, err, &pgErr, name)
				assert.Equal(t, "23505", pgErr.Code, name)
				require.ErrorContains(t, err, insert, name)
			}
		}
		assert.Empty(t, f.stored())
		f.requireSameConnection()
	})
}

func TestQueuedWritesBelongToTheirUnit(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.Queue(ctx, insert, 1, "outer"))
			require.ErrorContains(t, f.RunInTx(ctx, step, func(ctx context.Context) error {
				return errors.Join(f.Queue(ctx, insert, 2, "fails"), f.Queue(ctx, insert, 1, "fails"))
			}), insert)
			require.Error(t, f.RunInTx(ctx, step, func(ctx context.Context) error {
				return errors.Join(f.Queue(ctx, insert, 3, "dropped"), assert.AnError)
			}))
			return f.RunInTx(ctx, step, func(ctx context.Context) error { return f.Queue(ctx, insert, 4, "inner") })
		}))
		require.Error(t, f.run(long, func(ctx context.Context) error {
			return errors.Join(f.Queue(ctx, insert, 5, "dropped"), assert.AnError)
		}))
		f.requireSameConnection()
		assert.Equal(t, "1=outer 4=inner", f.stored())
	})
}

func TestWritesSentWithCommitEndAtTheDeadlineOnTheServer(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE SEQUENCE begun")
		f.proxy.OnCancel(testsupport.CutRequest)
		err := f.run(short, func(ctx context.Context) (err error) {
			for i := 0; i < 10 && err == nil; i++ {
				err = f.Queue(ctx, slowInsert, i)
			}
			return err
		})
		require.ErrorIs(t, err, txn.ErrTimeout)
		assert.Empty(t, f.stored())
		assert.LessOrEqual(t, f.server.Int(t, "SELECT last_value FROM begun"), 3)
		f.requireSameConnection()
	})
}

func TestQuickWritesThatArriveLateDoNotCommit(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	require.NoError(t, f.run(long, func(ctx context.Context) error { return f.Queue(ctx, insert, 1, "a") }))
	f.proxy.On(testsupport.IsCommit, testsupport.HoldRequest(2*short.Timeout))
	err := f.run(short, func(ctx context.Context) error {
		return errors.Join(f.exec(ctx, "SELECT 1"), f.Queue(ctx, insert, 2, "b"))
	})
	require.ErrorIs(t, err, txn.ErrTimeout)
	assert.Equal(t, "1=a", f.stored())
}

func TestTracersSeeQueuedWritesAsABatch(t *testing.T) {
	t.Parallel()
	for _, r := range []route{defaultRoute, routes[len(routes)-1]} {
		f := open(t, r)
		f.trace.take()
		require.Error(t, f.run(long, func(ctx context.Context) error {
			return errors.Join(f.Queue(ctx, insert, 1, "a"), f.exec(ctx, "SELECT 1"),
				f.Queue(ctx, insert, 2, "b"), f.Queue(ctx, insert, 2, "c"), f.Queue(ctx, insert, 3, "d"))
		}))
		var batches []string
		for _, event := range f.trace.take() {
			if rest, ok := strings.CutPrefix(event, "batch "); ok {
				batches = append(batches, strings.TrimPrefix(rest, "query "+insert))
			}
		}
		assert.Equal(t, []string{
			"of 1", " [1 a] INSERT 0 1 false", "end false",
			"of 3", " [2 b] INSERT 0 1 false", " [2 c]  true", "end true",
		}, batches)
	}
}

func TestFullQueueIsSentAndAnOversizedWriteRefused(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		const echo = insert + " RETURNING repeat('x', 20000)" // replies that outgrow the socket's buffers
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.Queue(ctx, echo, 0, "x"))
			f.proxy.ResetStats()
			for id := 1; id < pgxtx.MaxQueuedWrites; id++ {
				require.Zero(t, f.proxy.Stats().RoundTrips)
				require.NoError(t, f.Queue(ctx, echo, id, "x"))
			}
			assert.Positive(t, f.proxy.Stats().RoundTrips)

			f.proxy.ResetStats()
			require.NoError(t, f.Queue(ctx, echo, -1, strings.Repeat("x", pgxtx.MaxQueuedBytes)))
			assert.Positive(t, f.proxy.Stats().RoundTrips)
			return nil
		}))
		assert.Equal(t, pgxtx.MaxQueuedWrites+1, f.server.Int(t, "SELECT count(*) FROM t"))

		err := f.Autocommit(time.Minute).Queue(t.Context(), insert, -2, strings.Repeat("x", pgxtx.MaxWriteSize))
		require.ErrorContains(t, err, "use Exec")
		require.ErrorContains(t, f.Autocommit(time.Minute).Queue(t.Context(), "commit"), "COMMIT")
	})
}

func TestPreparedWritesAreBoundedAndSurviveResets(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		auto := f.Autocommit(time.Minute)
		require.NoError(t, f.run(long, func(ctx context.Context) (err error) {
			for i := 0; i < 600 && err == nil; i++ {
				err = f.Queue(ctx, fmt.Sprintf("DELETE FROM t WHERE id = $1 + %d", i), 0)
			}
			return err
		}))
		var prepared int
		require.NoError(t, auto.QueryRow(t.Context(), "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'DELETE%'").Scan(&prepared))
		assert.Equal(t, 512, prepared)

		const returning = insert + " RETURNING *"
		require.NoError(t, auto.Queue(t.Context(), returning, 1, "a"))
		require.NoError(t, f.Pool().AcquireFunc(t.Context(), func(c *pgxpool.Conn) error { return c.Conn().DeallocateAll(t.Context()) }))
		require.NoError(t, auto.Queue(t.Context(), returning, 2, "b"))

		// As with pgx's own cache, a change of result type fails one use.
		f.server.Exec(t, "ALTER TABLE t ADD COLUMN extra int")
		require.ErrorContains(t, auto.Queue(t.Context(), returning, 3, "c"), "cached plan")
		require.NoError(t, auto.Queue(t.Context(), returning, 3, "c"))
		assert.Equal(t, "1=a 2=b 3=c", f.stored())
	})
}

func TestFailedWriteAheadOfASimpleQueryTiesUpNoPgBouncerConnection(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: testsupport.Postgres15, mode: pgx.QueryExecModeSimpleProtocol})
	dsn := f.server.PgBouncer(t, "default_pool_size = 1").DSN
	f.DB = f.connect(dsn)
	require.ErrorContains(t, f.run(long, func(ctx context.Context) error {
		return errors.Join(f.Queue(ctx, insert, nil, "a"), f.exec(ctx, "SELECT 1"))
	}), insert)
	require.NoError(t, f.connect(dsn).Autocommit(time.Minute).Queue(t.Context(), insert, 1, "a"))
	assert.Equal(t, "1=a", f.stored())
}
