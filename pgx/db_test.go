package pgxtx_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// dbtx is what sqlc's code for pgx/v5 asks for.
type dbtx interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
}

func TestWarmUnitTakesOneTripMoreThanItsStatements(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		const n = 5
		unit := func(ctx context.Context) error {
			for i := range n {
				if err := f.exec(ctx, "UPDATE t SET v = 'x' WHERE id = $1", i); err != nil {
					return err
				}
			}
			return nil
		}
		require.NoError(t, f.run(long, unit))
		f.proxy.ResetStats()
		require.NoError(t, f.run(long, unit))

		switch trips := f.proxy.Stats().RoundTrips; {
		case f.unconfigured: // BEGIN, and each limit that has gone stale
			assert.GreaterOrEqual(t, trips, n+2)
			assert.LessOrEqual(t, trips, 2*n+1)
		case f.mode == pgx.QueryExecModeDescribeExec: // pgx takes two for each
			assert.Equal(t, 2*n+1, trips)
		default:
			assert.Equal(t, n+1, trips)
		}

		if !f.unconfigured && f.mode != pgx.QueryExecModeDescribeExec {
			f.proxy.ResetStats()
			require.NoError(t, f.run(long, func(ctx context.Context) error { return f.RunInTx(ctx, step, unit) }))
			assert.Equal(t, n+1, f.proxy.Stats().RoundTrips, "a savepoint adds none")
		}

		f.proxy.ResetStats()
		require.NoError(t, f.run(long, func(context.Context) error { return nil }))
		assert.Zero(t, f.proxy.Stats().RoundTrips, "a unit with no statement")
	})
}

// exercise makes every kind of call, and writes down all that it gets back.
func exercise(ctx context.Context, db dbtx) (seen []string) {
	note := func(values ...any) { seen = append(seen, fmt.Sprint(values...)) }
	note(db.Exec(ctx, insert, 1, "a"))
	note(db.Exec(ctx, "INSERT INTO t VALUES (2, 'b'); DO $$ BEGIN RAISE NOTICE 'hello'; END $$"))
	note(db.Exec(ctx, "INSERT INTO t VALUES (@id, @v)", pgx.NamedArgs{"id": 3, "v": ""}))
	note(db.Exec(ctx, "-- nothing"))
	note(db.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id", "v"}, pgx.CopyFromRows([][]any{{4, "d"}, {5, nil}})))

	rows, err := db.Query(ctx, "SELECT id, v FROM t WHERE id > $1 ORDER BY id", 0)
	note(err, len(rows.FieldDescriptions()), rows.FieldDescriptions()[1].Name)
	for rows.Next() {
		var id int
		var v pgtype.DriverBytes
		note(rows.Scan(&id, &v), id, v, v == nil, fmt.Sprintf("%#v", rows.RawValues()))
		note(rows.Values())
	}
	note(rows.Err(), rows.CommandTag())

	type item struct {
		ID int
		V  *string
	}
	rows, _ = db.Query(ctx, "SELECT * FROM t WHERE id = $1", pgx.QueryExecModeSimpleProtocol, 5)
	note(pgx.CollectExactlyOneRow(rows, pgx.RowToStructByName[item]))
	var v string
	note(db.QueryRow(ctx, "SELECT v FROM t WHERE id = $1", 1).Scan(&v), v)
	note(db.QueryRow(ctx, "SELECT v FROM t WHERE id = $1", 9).Scan(&v))

	var b pgx.Batch
	b.Queue(insert, 6, "f")
	b.Queue("SELECT v FROM t WHERE id < $1 ORDER BY id", 3)
	b.Queue("SELECT v FROM t WHERE id = $1", 9)
	b.Queue("SELECT v FROM t WHERE id = $1", 6).QueryRow(func(r pgx.Row) error { return r.Scan(&v) })
	b.Queue(insert, 7, "g")
	results := db.SendBatch(ctx, &b)
	note(results.Exec())
	rows, _ = results.Query()
	note(pgx.CollectRows(rows, pgx.RowTo[string]))
	note(results.QueryRow().Scan(&v))
	note(results.Close(), v, results.Close())
	note(results.Exec())
	note(db.SendBatch(ctx, new(pgx.Batch)).Close())

	_, err = db.Exec(ctx, "SELECT nonsense FROM t WHERE id = $1", 1)
	pgErr, _ := err.(*pgconn.PgError) //nolint:errorlint // its very type is under test
	note(err, pgErr != nil && pgErr.Position == 8)
	return seen
}

func TestResultsErrorsNoticesAndTracesAreThoseOfPlainPgx(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.DB = f.connect(f.server.TLSDSN(), func(c *pgxpool.Config) {
			c.ConnConfig.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { f.trace.add("notice " + n.Message) }
		})
		tx, err := f.Pool().Begin(t.Context())
		require.NoError(t, err)
		f.trace.take()
		want, wantTrace := exercise(t.Context(), tx), f.trace.take()
		require.NoError(t, tx.Rollback(t.Context()))
		f.trace.take()

		var got []string
		err = f.run(long, func(ctx context.Context) error {
			got = exercise(ctx, f)
			return nil
		})
		require.ErrorContains(t, err, "nonsense")
		assert.Equal(t, want, got)
		assert.Equal(t, wantTrace, f.trace.take())
		assert.Contains(t, wantTrace, "notice hello")
	})
}

func TestLimitsDoNotTakeTheSnapshot(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		spec := long
		spec.Isolation = sql.LevelRepeatableRead
		var count int
		require.NoError(t, f.run(spec, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, "LOCK TABLE t IN ACCESS SHARE MODE"))
			f.server.Exec(t, insert, 1, "a")
			return f.QueryRow(ctx, "SELECT count(*) FROM t").Scan(&count)
		}))
		assert.Equal(t, 1, count)
	})
}

func TestServerLimitBoundsAFirstPrepare(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "LOCK TABLE t")
		f.proxy.OnCancel(testsupport.CutRequest)
		err := f.run(short, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") })
		require.ErrorIs(t, err, txn.ErrTimeout)
		f.requireSameConnection()
	})
}

func TestCallThatFailsBeforeSendingLeavesNothingBehind(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }))
		require.Error(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 2, make(chan int)) }))

		// Had BEGIN stayed buffered, this would not commit.
		_, err := f.Pool().Exec(t.Context(), insert, 3, "c")
		require.NoError(t, err)
		assert.Equal(t, "1=a 3=c", f.stored())
		f.requireSameConnection()
	})
}

func TestDeferredConstraintWaitEndsAtTheDeadline(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE TABLE child (id int REFERENCES t DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1, 'a')")
		f.server.HoldLock(t, "SELECT * FROM t FOR UPDATE")
		for _, write := range []func(context.Context, string, ...any) error{f.exec, f.Queue} {
			err := f.run(short, func(ctx context.Context) error { return write(ctx, "INSERT INTO child VALUES ($1)", 1) })
			require.ErrorIs(t, err, txn.ErrTimeout)
		}
		assert.Zero(t, f.server.Int(t, "SELECT count(*) FROM child"))
		f.requireSameConnection()
	})
}

type rewriteTo string

func (r rewriteTo) RewriteQuery(context.Context, *pgx.Conn, string, []any) (string, []any, error) {
	return string(r), nil, nil
}

func TestCommitHiddenInARewriterIsAPartialCommit(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	err := f.run(long, func(ctx context.Context) error {
		require.NoError(t, f.exec(ctx, insert, 1, "a"))
		_ = f.exec(ctx, "SELECT 1", rewriteTo("COMMIT"))
		return f.exec(ctx, insert, 2, "b")
	})
	require.ErrorIs(t, err, txn.ErrPartialCommit)
	assert.Equal(t, "1=a", f.stored())
}

func TestRawValuesOutliveTheUnitsStop(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := f.RunInTx(ctx, long, func(ctx context.Context) error {
		rows, _ := f.Query(ctx, "SELECT repeat(g::text, 100) AS first FROM generate_series(1, 10000) g")
		require.True(t, rows.Next())
		var scanned pgtype.DriverBytes
		require.NoError(t, rows.Scan(&scanned))
		raw, fields := rows.RawValues(), rows.FieldDescriptions()

		cancel()
		var other string // has the one connection only once it is drained and released
		require.NoError(t, f.Pool().QueryRow(t.Context(), "SELECT repeat('x', 5000) AS second").Scan(&other))

		assert.Equal(t, strings.Repeat("1", 100), string(raw[0]))
		assert.Equal(t, strings.Repeat("1", 100), string(scanned))
		assert.Equal(t, "first", fields[0].Name)
		assert.False(t, rows.Next())
		return rows.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
	f.requireSameConnection()
}

func TestPoolFromNew2(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	pool, err := pgxpool.New2(t.Context(), f.server.DSN, pgxpool.Options{})
	require.NoError(t, err)
	f.DB, err = pgxtx.New(pool, txn.Config{})
	require.NoError(t, err)
	defer f.Close()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error)
	go func() {
		result <- f.RunInTx(ctx, long, func(ctx context.Context) error { return f.exec(ctx, "SELECT pg_sleep(60)") })
	}()
	f.server.AwaitRunning(t, "pg_sleep")
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	f.server.AwaitIdle(t)

	require.NoError(t, f.run(long, func(ctx context.Context) error {
		require.NoError(t, f.Queue(ctx, insert, 1, "a"))
		require.NoError(t, f.Queue(ctx, insert, 2, "b"))
		return f.exec(ctx, insert, 3, "c")
	}))
	assert.Equal(t, "1=a 2=b 3=c", f.stored())
}

func TestOpenTakesAnyFormOfDSN(t *testing.T) {
	t.Parallel()
	server := testsupport.Postgres(t)
	c, err := pgconn.ParseConfig(server.DSN)
	require.NoError(t, err)
	keywords := fmt.Sprintf("host=%s port=%d user=%s password=%s dbname=%s pool_max_conns=2", c.Host, c.Port, c.User, c.Password, c.Database)
	for _, dsn := range []string{server.DSN, " " + server.TLSDSN() + "\r\n", keywords} {
		db, err := pgxtx.Open(t.Context(), dsn, txn.Config{})
		require.NoError(t, err)
		var name string
		require.NoError(t, db.Autocommit(time.Minute).QueryRow(t.Context(), "SELECT current_database()").Scan(&name))
		assert.Equal(t, server.Name, name)
		db.Close()
	}
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	_, err := pgxtx.New(nil, txn.Config{})
	require.ErrorContains(t, err, "pool is nil")
	_, err = pgxtx.Open(t.Context(), f.server.DSN, txn.Config{Grace: -1})
	require.ErrorContains(t, err, "Grace is negative")
	_, err = pgxtx.Open(t.Context(), "postgres://me:secret@localhost:port/db", txn.Config{})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")

	gone := f.server.Proxy(t)
	gone.Close()
	_, err = pgxtx.Open(t.Context(), gone.DSN, txn.Config{})
	require.ErrorContains(t, err, "cannot reach the server")

	auto := f.Autocommit(time.Minute)
	require.ErrorContains(t, auto.SendBatch(t.Context(), nil).Close(), "batch is nil")
	_, err = auto.CopyFrom(t.Context(), pgx.Identifier{"t"}, []string{"id"}, nil)
	require.ErrorContains(t, err, "source is nil")
}

func TestConnectionLostInTheFirstStatementIsNoPartialCommit(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		var pgErr *pgconn.PgError
		require.ErrorAs(t, f.run(long, func(ctx context.Context) error {
			return f.exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)")
		}), &pgErr)
		assert.Equal(t, "57P01", pgErr.Code)
	})
}

// stall is a Scanner and a Valuer that runs some Go code.
type stall func()

func (s stall) Scan(any) error               { s(); return nil }
func (s stall) Value() (driver.Value, error) { s(); return "", nil }

func TestStuckScannerOrValuerHoldsNoLock(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	f.server.Exec(t, insert, 1, "a")
	for _, statement := range []func(context.Context, stall) error{
		func(ctx context.Context, s stall) error { return f.QueryRow(ctx, "SELECT 1").Scan(s) },
		func(ctx context.Context, s stall) error { return f.Queue(ctx, insert, 2, s) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		err := f.RunInTx(ctx, long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, "UPDATE t SET v = 'b'"))
			return statement(ctx, func() {
				began := time.Now()
				cancel()
				assert.Less(t, f.server.AwaitLockFree(t, "SELECT * FROM t FOR UPDATE").Sub(began), 5*time.Second, "well before Grace")
			})
		})
		cancel()
		require.ErrorIs(t, err, context.Canceled)
	}
	assert.Equal(t, "1=a", f.stored())
}

func TestTimeoutNeverLooksLikeACancellation(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	err := f.run(long, func(ctx context.Context) error {
		_ = f.RunInTx(ctx, txn.Spec{Timeout: 20 * time.Millisecond}, func(ctx context.Context) error { return f.exec(ctx, "SELECT pg_sleep(60)") })
		return errors.Join(assert.AnError, ctx.Err())
	})
	require.ErrorIs(t, err, txn.ErrTimeout)
	require.ErrorIs(t, err, assert.AnError)
	require.NotErrorIs(t, err, context.Canceled)
}

func TestConfiguredPoolKeepsChannelBinding(t *testing.T) {
	t.Parallel()
	db, err := pgxtx.Open(t.Context(), testsupport.Postgres(t).TLSDSN()+"&channel_binding=require", txn.Config{})
	require.NoError(t, err)
	db.Close()
}

func TestSessionEndedBeforeCommitIsADefiniteFailure(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.DB = f.connect(f.server.DSN)
		var pgErr *pgconn.PgError
		require.ErrorAs(t, f.run(long, func(ctx context.Context) error {
			var pid int
			require.NoError(t, f.QueryRow(ctx, "INSERT INTO t VALUES (1, 'a') RETURNING pg_backend_pid()").Scan(&pid))
			f.server.Exec(t, "SELECT pg_terminate_backend($1, 60000)", pid)
			return nil
		}), &pgErr)
		assert.Equal(t, "57P01", pgErr.Code)
		assert.Empty(t, f.stored())
	})
}
