package mysqlx_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// The shared servers have no performance_schema, which a blocker's name comes from.
func TestExplainNamesTheUnitThatHoldsTheLock(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		server := testsupport.Private(t, f.server.Kind, testsupport.Options{Settings: map[string]string{"performance_schema": "ON"}}).Fresh(t)
		server.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY); CREATE USER plain; GRANT INSERT ON *.* TO plain")
		open := func(dsn string) *mysqlx.DB {
			db, err := mysqlx.Open(dsn, txn.Config{Explain: true}, mysqlx.WithPoolSize(1))
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, db.Close()) })
			return db
		}
		insert := func(ctx context.Context, db *mysqlx.DB) error {
			_, err := db.ExecContext(ctx, "INSERT INTO t VALUES (1)")
			return err
		}
		blockerOf := func(db *mysqlx.DB) *txn.Blocker {
			err := db.RunInTx(t.Context(), txn.Spec{Timeout: 2 * time.Second}, func(ctx context.Context) error { return insert(ctx, db) })
			require.ErrorIs(t, err, txn.ErrTimeout)
			e, _ := errors.AsType[*txn.Error](err)
			return e.Blocker
		}
		unprivileged, err := mysql.ParseDSN(server.DSN)
		require.NoError(t, err)
		unprivileged.User, unprivileged.Passwd = "plain", ""

		const name = `nightly 'export' 日本`
		holder := open(server.DSN)
		require.NoError(t, holder.RunInTx(t.Context(), txn.Spec{Name: name, Timeout: time.Minute}, func(ctx context.Context) error {
			require.NoError(t, insert(ctx, holder))
			blocker := blockerOf(open(server.DSN))
			require.NotNil(t, blocker)
			assert.Equal(t, name, blocker.Unit)
			assert.Positive(t, blocker.Age)
			assert.Nil(t, blockerOf(open(unprivileged.FormatDSN())))
			return nil
		}))
	})
}
