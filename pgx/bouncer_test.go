package pgxtx_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestBatchAndCopyThroughPgBouncerCommitOrRollBackWhole(t *testing.T) {
	t.Parallel()
	for _, r := range []route{ // PgBouncer 1.18 cannot carry the default mode's named statements
		{testsupport.Postgres18, pgx.QueryExecModeCacheDescribe, false},
		{testsupport.Postgres15, pgx.QueryExecModeDescribeExec, true},
		{testsupport.Postgres18, pgx.QueryExecModeExec, false},
		{testsupport.Postgres15, pgx.QueryExecModeSimpleProtocol, false},
	} {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			f := open(t, r)
			f.DB = f.connect(f.server.PgBouncer(t, "default_pool_size = 1").DSN)
			batch := func(ctx context.Context, a, b int) (written int64, err error) {
				var queries pgx.Batch
				queries.Queue(insert, a, "batch")
				queries.Queue(insert, b, "batch")
				queries.Queue("SELECT count(*) FROM t WHERE v = 'batch'").QueryRow(func(row pgx.Row) error { return row.Scan(&written) })
				err = f.SendBatch(ctx, &queries).Close()
				return written, err
			}
			copyIn := func(ctx context.Context, a, b int) (int64, error) {
				return f.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id", "v"}, pgx.CopyFromRows([][]any{{a, "copy"}, {b, "copy"}}))
			}

			// A sequence, which no rollback undoes, counts the rows that were begun.
			f.server.Exec(t, "ALTER TABLE t ADD COLUMN begun serial")
			begun := func() int { return f.server.Int(t, "SELECT last_value FROM t_begun_seq") }
			f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")

			for i, write := range []func(context.Context, int, int) (int64, error){batch, copyIn} {
				before := begun()
				require.ErrorIs(t, f.run(txn.Spec{Timeout: time.Second}, func(ctx context.Context) error {
					_, _ = write(ctx, 8, 9) // the unit must fail even so
					return nil
				}), txn.ErrTimeout)
				assert.Equal(t, before+2, begun(), "the deadline came at the second row")
				f.server.AwaitLockFree(t, "INSERT INTO t VALUES (8, 'free')")

				require.NoError(t, f.run(long, func(ctx context.Context) error {
					written, err := write(ctx, 2*i+1, 2*i+2)
					assert.EqualValues(t, 2, written)
					return err
				}))
			}
			assert.Equal(t, "1=batch 2=batch 3=copy 4=copy", f.stored())
			f.requireSameConnection()
		})
	}
}

func TestACopyThroughPgBouncerFollowsQueuedWrites(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheDescribe})
	f.DB = f.connect(f.server.PgBouncer(t, "default_pool_size = 1").DSN)
	for _, id := range []int{1, 3} { // the second copy needs no description, so COPY is the first thing that pgx sends
		require.NoError(t, f.run(txn.Spec{Timeout: 20 * time.Second}, func(ctx context.Context) error {
			require.NoError(t, f.Queue(ctx, insert, id, "queued"))
			_, err := f.CopyFrom(ctx, pgx.Identifier{"t"}, []string{"id", "v"}, pgx.CopyFromRows([][]any{{id + 1, "copy"}}))
			return err
		}))
	}
	assert.Equal(t, "1=queued 2=copy 3=queued 4=copy", f.stored())
}

func TestACancelThatHitsTheRollbackLeavesNoLockInPgBouncersSession(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheDescribe})
	f.DB = f.connect(f.server.PgBouncer(t, "default_pool_size = 1").DSN)
	// In this database the first unlock is cancelled, as by a request that came late.
	f.server.Exec(t, `CREATE SEQUENCE unlocks;
ALTER FUNCTION pg_catalog.pg_advisory_unlock_all RENAME TO real_unlock;
CREATE FUNCTION pg_catalog.pg_advisory_unlock_all() RETURNS void LANGUAGE plpgsql AS
'BEGIN IF nextval(''public.unlocks'') = 1 THEN RAISE query_canceled; END IF; PERFORM real_unlock(); END';
CREATE FUNCTION take() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)'`)

	require.ErrorIs(t, f.run(long, func(ctx context.Context) error {
		require.NoError(t, f.exec(ctx, "SELECT take()"))
		return assert.AnError
	}), assert.AnError)
	assert.Equal(t, 1, f.server.Int(t, "SELECT pg_try_advisory_xact_lock(1)::int"))
	f.requireSameConnection()
}
