package pgxtx_test

import (
	"context"
	"database/sql"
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

func TestConnectionCheckStopsTheStatementOfADeadClient(t *testing.T) {
	t.Parallel()
	for _, interval := range []string{"0", "100ms"} {
		f := open(t, defaultRoute, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["client_connection_check_interval"] = interval })
		f.proxy.OnCancel(testsupport.CutRequest) // a dead client sends none
		result := make(chan error)
		go func() {
			result <- f.run(txn.Spec{Timeout: time.Hour}, func(ctx context.Context) error { return f.exec(ctx, "SELECT pg_sleep(3000)") })
		}()
		f.server.AwaitRunning(t, "pg_sleep")
		f.proxy.Cut()
		require.Error(t, <-result)
		if interval == "0" {
			time.Sleep(300 * time.Millisecond)
			assert.Equal(t, 1, f.server.Running(t, "pg_sleep"))
		} else {
			f.server.AwaitIdle(t)
		}
	}
}

func TestReplicaIsReadThroughADetachedContext(t *testing.T) {
	t.Parallel()
	primary := testsupport.Private(t, defaultRoute.kind, testsupport.Options{Settings: map[string]string{"synchronous_commit": "remote_apply"}})
	f := &fixture{route: defaultRoute, t: t, server: primary.Fresh(t), trace: new(tracer)}
	f.server.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
	standby, err := primary.Standby(t.Context())
	require.NoError(t, err)
	copied, err := standby.OpenDatabase(t.Context(), f.server.Name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(copied.Close(), f.server.Close(), standby.Stop())) })
	f.DB = f.connect(f.server.DSN)
	replica := f.connect(copied.DSN)

	var v string
	read := func(ctx context.Context) error { return replica.QueryRow(ctx, "SELECT v FROM t").Scan(&v) }
	require.NoError(t, f.run(long, func(ctx context.Context) error {
		require.ErrorIs(t, replica.RunInTx(ctx, txn.Spec{}, read), txn.ErrNesting)
		return replica.RunInTx(txn.Detach(ctx), txn.Spec{ReadOnly: true}, read)
	}))
	assert.Equal(t, "a", v)

	// A standby fails this BEGIN, so the statement behind it must not run at all.
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		err = replica.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute, Isolation: sql.LevelSerializable}, func(ctx context.Context) error {
			_, err := replica.Exec(ctx, "SELECT pg_advisory_lock($1)", mode, 1)
			return err
		})
		require.ErrorContains(t, err, "serializable")
		assert.Zero(t, copied.Int(t, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"))
	}
	assert.EqualValues(t, 1, replica.Pool().Stat().NewConnsCount())
}
