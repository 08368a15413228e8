package pgxtx_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const createPut = "CREATE FUNCTION put(int, text) RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES ($1, $2) RETURNING id'"

func TestAnErrorAfterTheRowsOfASingleReadIsItsOutcome(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut+"; ALTER TABLE t ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED")
		auto, id := f.Autocommit(time.Minute), 0
		require.NoError(t, auto.QueryRow(t.Context(), "SELECT put(@id, 'a'); -- last", pgx.NamedArgs{"id": 1}).Scan(&id))
		tag, err := auto.Exec(t.Context(), "SELECT put(2, 'b')")
		require.NoError(t, err)
		assert.Equal(t, "SELECT 1", tag.String())

		_, err = auto.Exec(t.Context(), "SELECT put(3, 'a')")
		for _, err := range []error{
			err,
			auto.QueryRow(t.Context(), "SELECT put($1, 'a')", 3).Scan(&id),
			auto.SQL().QueryRowContext(t.Context(), "SELECT put($1, 'a')", 3).Scan(&id),
		} {
			assert.ErrorContains(t, err, "23505")
			assert.NotErrorIs(t, err, txn.ErrCommitUnknown)
		}
		assert.Equal(t, "1=a 2=b", f.stored())
		f.requireSameConnection()
	})
}

func TestAReadOnlySingleReadCannotWriteAndIsNeverInDoubt(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, createPut)
		reader := f.AutocommitAs(txn.Spec{Timeout: time.Minute, ReadOnly: true})
		f.proxy.ResetStats()
		_, err := reader.Exec(t.Context(), "SELECT 1")
		require.NoError(t, err)
		assert.Equal(t, 1, f.proxy.Stats().RoundTrips)
		assert.ErrorContains(t, reader.QueryRow(t.Context(), "SELECT put(1, 'a')").Scan(new(int)), "25006")

		f.proxy.On(testsupport.IsCommit, testsupport.CutReply)
		err = reader.QueryRow(t.Context(), "SELECT 2").Scan(new(int))
		assert.ErrorIs(t, err, txn.ErrUnavailable)
		assert.NotErrorIs(t, err, txn.ErrCommitUnknown)
	})
}

func TestASingleReadWhoseStandbyWaitIsCancelledIsUnknown(t *testing.T) {
	t.Parallel()
	server := testsupport.Private(t, testsupport.Postgres18, testsupport.Options{
		Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"},
	})
	f := &fixture{route: defaultRoute, t: t, server: server.Fresh(t), trace: new(tracer)}
	f.server.Exec(t, "CREATE TABLE t (id int, v text); "+createPut)
	f.DB = f.connect(f.server.DSN)
	f.useSettings()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeSimpleProtocol} {
		err := f.Autocommit(short.Timeout).QueryRow(f.with("synchronous_commit", "on"), "SELECT put(1, 'a')", mode).Scan(new(int))
		assert.ErrorIs(t, err, txn.ErrCommitUnknown)
		assert.ErrorContains(t, err, "standby")
	}
	assert.Equal(t, "1=a 1=a", f.stored())
}

func TestStatementsThatRefuseATransactionAutocommit(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		auto := f.Autocommit(time.Minute)
		for _, sql := range []string{"/* tidy */ vacuum (analyze) t;", "CREATE UNIQUE INDEX CONCURRENTLY i ON t (v)", "REINDEX (CONCURRENTLY) INDEX i"} {
			_, err := auto.Exec(t.Context(), sql)
			require.NoError(t, err, sql)
		}
		_, err := auto.SQL().ExecContext(t.Context(), "DROP INDEX CONCURRENTLY i")
		require.NoError(t, err)
		_, err = auto.Exec(t.Context(), "VACUUM missing")
		assert.ErrorContains(t, err, "42P01")
		assert.NotErrorIs(t, err, txn.ErrCommitUnknown)
		f.requireSameConnection()

		f.server.HoldLock(t, "INSERT INTO t VALUES (1, 'rival')")
		_, err = f.Autocommit(short.Timeout).Exec(t.Context(), "CREATE INDEX CONCURRENTLY i ON t (v)")
		assert.ErrorIs(t, err, txn.ErrCommitUnknown)
		assert.Equal(t, 1, f.server.Int(t, "SELECT count(*) FROM pg_index WHERE NOT indisvalid"), "which is why")
	})
}

func TestASavepointThatWasNeverSentUndoesNothing(t *testing.T) {
	onEveryRoute(t, func(t *testing.T, f *fixture) {
		errNo := errors.New("no")
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			for id, fail := range []func(context.Context) error{
				func(context.Context) error { return errNo },
				func(ctx context.Context) error { return f.exec(ctx, insert, 9, make(chan int)) },
				func(ctx context.Context) error { return errors.Join(f.Queue(ctx, insert, 9, "undone"), errNo) },
				func(ctx context.Context) error {
					return errors.Join(f.RunInTx(ctx, step, func(ctx context.Context) error { return f.exec(ctx, insert, 9, "undone") }), errNo)
				},
			} {
				// This savepoint has the same name as the next, and is yet to be released.
				require.NoError(t, f.RunInTx(ctx, step, func(ctx context.Context) error { return f.exec(ctx, insert, id, "kept") }))
				require.Error(t, f.RunInTx(ctx, step, fail))
			}
			return nil
		}))
		assert.Equal(t, "0=kept 1=kept 2=kept 3=kept", f.stored())
	})
}

func TestALongQueueGoesAheadOfCommitAndEndsAtTheDeadline(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		began := time.Now()
		require.ErrorIs(t, f.run(short, func(ctx context.Context) (err error) {
			for id := 0; id < 200 && err == nil; id++ {
				err = f.Queue(ctx, "INSERT INTO t SELECT $1, 'slow' FROM pg_sleep(0.1)", id)
			}
			return err
		}), txn.ErrTimeout)
		assert.Less(t, time.Since(began), 5*time.Second)
		assert.Positive(t, f.proxy.Stats().Cancels, "no limit stands between the writes")
		assert.Empty(t, f.stored())
		f.requireSameConnection()
	})
}

// A meddler is a tracer that sends a statement of its own ahead of each query.
type meddler struct{ tracer }

func (*meddler) TraceQueryStart(ctx context.Context, conn *pgx.Conn, d pgx.TraceQueryStartData) context.Context {
	if d.SQL != "SELECT 1" {
		_, _ = conn.PgConn().Exec(ctx, "SELECT 1").ReadAll()
	}
	return ctx
}

func TestASingleReadNeverRunsAfterItsCommit(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute, func(c *pgxpool.Config) { c.ConnConfig.Tracer = new(meddler) })
	f.server.Exec(t, createPut)
	_, err := f.Autocommit(time.Minute).Exec(t.Context(), "SELECT put(1, 'unbounded')")
	assert.ErrorContains(t, err, "a tracer")
	assert.Empty(t, f.stored())
}
