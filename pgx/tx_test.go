package pgxtx_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

var errDeclined = errors.New("declined")

func (f *fixture) count() int { return f.server.Int(f.t, "SELECT count(*) FROM t") }

func TestOldCodeAndMovedRepositoriesShareOneTransaction(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		ctx, auto := t.Context(), f.Autocommit(time.Minute)
		for _, result := range []error{errDeclined, nil} {
			hooked := false
			require.Equal(t, result, pgx.BeginFunc(ctx, auto, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "INSERT INTO t VALUES (1)")
				require.NoError(t, err)
				moved := pgxtx.Context(ctx, tx)
				_, err = auto.Exec(moved, "INSERT INTO t VALUES (2)")
				require.NoError(t, errors.Join(err, txn.AfterCommit(moved, func(context.Context) { hooked = true })))
				assert.Error(t, pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error { // a savepoint, which fails alone
					_, err := inner.Exec(ctx, "INSERT INTO t VALUES (3), (1)")
					return err
				}))
				assert.Zero(t, f.count())
				return result
			}))
			assert.Equal(t, result == nil, hooked)
		}
		assert.Equal(t, 2, f.count())
	})
}

func TestBeginInAUnitIsASavepointAndOtherwiseNeedsAutocommit(t *testing.T) {
	f := open(t, defaultRoute)
	_, err := f.Begin(t.Context())
	assert.ErrorIs(t, err, txn.ErrNoUnit)
	assert.Equal(t, errDeclined, f.run(long, func(ctx context.Context) error {
		require.NoError(t, pgx.BeginFunc(ctx, f, func(tx pgx.Tx) error {
			_, err := tx.Exec(context.Background(), "INSERT INTO t VALUES (1)")
			return err
		}))
		return errDeclined
	}))
	assert.Zero(t, f.count())
}

func TestTxHasItsDeadline(t *testing.T) {
	f := open(t, defaultRoute)
	err := pgx.BeginFunc(t.Context(), f.Autocommit(time.Second), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "LOCK TABLE t; INSERT INTO t VALUES (1)")
		require.NoError(t, err)
		f.server.AwaitLockFree(t, "LOCK TABLE t")
		return nil
	})
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.Zero(t, f.count())
}

func TestEveryMethodOfTxWorksOrFailsClearly(t *testing.T) {
	f, ctx := open(t, defaultRoute), t.Context()
	auto := f.Autocommit(time.Minute)
	tx, err := auto.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.Serializable})
	require.NoError(t, err)
	var text string
	require.NoError(t, tx.QueryRow(ctx, "SHOW transaction_isolation").Scan(&text))
	assert.Equal(t, "serializable", text)

	_, err = tx.Prepare(ctx, "add", "INSERT INTO t VALUES ($1)")
	require.NoError(t, err)
	var b pgx.Batch
	b.Queue("add", 1)
	require.NoError(t, tx.SendBatch(ctx, &b).Close())
	_, err = tx.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id"}, pgx.CopyFromRows([][]any{{2}}))
	require.NoError(t, err)
	objects := tx.LargeObjects()
	oid, err := objects.Create(ctx, 0)
	require.NoError(t, err)
	object, err := objects.Open(ctx, oid, pgx.LargeObjectModeWrite)
	require.NoError(t, err)
	_, err = object.Write([]byte("four"))
	require.NoError(t, err)
	assert.Equal(t, f.Pool().Config().ConnConfig.DefaultQueryExecMode, tx.Conn().Config().DefaultQueryExecMode)
	_, err = tx.Conn().Exec(ctx, "DELETE FROM t")
	assert.ErrorContains(t, err, "would escape the unit")
	require.NoError(t, tx.Commit(ctx))
	assert.Equal(t, 2, f.count())
	assert.Equal(t, 4, f.server.Int(t, "SELECT length(lo_get($1))", oid))

	_, execErr := tx.Exec(ctx, "SELECT 1")
	_, queryErr := tx.Query(ctx, "SELECT 1")
	_, beginErr := tx.Begin(ctx)
	for _, err := range []error{execErr, queryErr, beginErr, tx.QueryRow(ctx, "SELECT 1").Scan(), tx.SendBatch(ctx, &b).Close(), tx.Commit(ctx), tx.Rollback(ctx)} {
		assert.ErrorIs(t, err, pgx.ErrTxClosed)
	}
	for _, options := range []pgx.TxOptions{{BeginQuery: "BEGIN"}, {DeferrableMode: pgx.Deferrable}, {IsoLevel: "chaos"}} {
		_, err := auto.BeginTx(ctx, options)
		assert.ErrorContains(t, err, "pgxtx:")
	}
}

func TestContextRefusesATransactionThatIsNotOurs(t *testing.T) {
	f := open(t, defaultRoute, func(c *pgxpool.Config) { c.MaxConns = 2 })
	require.NoError(t, pgx.BeginFunc(t.Context(), f.Pool(), func(tx pgx.Tx) error {
		_, err := f.Autocommit(time.Minute).Exec(pgxtx.Context(t.Context(), tx), "INSERT INTO t VALUES (1)")
		assert.ErrorContains(t, err, "needs a transaction from pgxtx's Begin")
		return nil
	}))
	assert.Zero(t, f.count())
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestCopyToSeesTheUnitAndStopsWithIt(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		const endless = "COPY (SELECT generate_series(1, 2000000000)) TO STDOUT"
		var out strings.Builder
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.Queue(ctx, "INSERT INTO t VALUES (1, 'a')"))
			_, err := f.CopyTo(ctx, &out, "COPY t TO STDOUT")
			return err
		}))
		assert.Equal(t, "1\ta\n", out.String())

		_, err := f.Autocommit(short.Timeout).CopyTo(t.Context(), io.Discard, endless)
		assert.ErrorIs(t, err, txn.ErrTimeout)
		_, err = f.Autocommit(time.Minute).CopyTo(t.Context(), writerFunc(func([]byte) (int, error) { return 0, errDeclined }), endless)
		assert.ErrorIs(t, err, errDeclined)
		assert.NotErrorIs(t, err, txn.ErrUnavailable)
		f.server.AwaitIdle(t)
	})
}

func TestBatchMakesWayForAnotherStatement(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		var seen []any
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			var b pgx.Batch
			b.Queue("SELECT generate_series(1, 2)").Query(func(rows pgx.Rows) error {
				for rows.Next() {
					values, err := rows.Values()
					require.NoError(t, err)
					seen = append(seen, values...)
					_, err = f.Exec(ctx, "INSERT INTO t VALUES ($1)", values...)
					require.NoError(t, err)
				}
				return rows.Err()
			})
			b.Queue("INSERT INTO t VALUES (8), (9)").Exec(func(tag pgconn.CommandTag) error { seen = append(seen, tag.String()); return nil })
			b.Queue("SELECT 'last'").QueryRow(func(row pgx.Row) error {
				var s string
				defer func() { seen = append(seen, s) }()
				return row.Scan(&s)
			})
			return f.SendBatch(ctx, &b).Close()
		}))
		assert.Equal(t, []any{int32(1), int32(2), "INSERT 0 2", "last"}, seen)
		assert.Equal(t, 4, f.count())
	})
}

func TestHeldRowsDecodeTheConnectionsTypesAndStillFailTheUnit(t *testing.T) {
	f := open(t, defaultRoute)
	f.server.Exec(t, "CREATE TYPE mood AS ENUM ('ok', 'sad')")
	db := f.connect(f.server.DSN, func(c *pgxpool.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			types, err := conn.LoadTypes(ctx, []string{"mood", "_mood"})
			conn.TypeMap().RegisterTypes(types)
			return err
		}
	})
	type moods struct {
		All  []string
		Text pgtype.Text
	}
	require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
		var group errgroup.Group
		for range 8 {
			rows, _ := db.Query(ctx, "SELECT '{ok,sad}'::mood[], NULL::text FROM generate_series(1, 50)")
			group.Go(func() error {
				got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[moods])
				assert.Equal(t, slices.Repeat([]moods{{All: []string{"ok", "sad"}}}, 50), got)
				assert.EqualValues(t, 50, rows.CommandTag().RowsAffected())
				return err
			})
		}
		return group.Wait()
	}))

	assert.ErrorContains(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
		row := db.QueryRow(ctx, "SELECT 'text'")
		_, err := db.Exec(ctx, "INSERT INTO t VALUES (1)")
		assert.Error(t, row.Scan(new(int)))
		return err
	}), "already failed")
	assert.Zero(t, f.count())
}
