package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type handle interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

// open returns an adapter for server, and each of its ways through database/sql.
func open(t *testing.T, kind testsupport.Kind, server *testsupport.Database) (txn.Runner, []handle) {
	if kind.IsPostgres() {
		db, err := pgxtx.Open(t.Context(), server.DSN, txn.Config{})
		require.NoError(t, err)
		t.Cleanup(db.Close)
		return db, []handle{db.SQL()}
	}
	db, err := mysqlx.Open(server.DSN, txn.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db, []handle{db, db.SQL()}
}

func TestResultsAndStatementsDoNotWaitForAnotherUnit(t *testing.T) {
	for _, kind := range testsupport.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			server := testsupport.Fresh(t, kind)
			server.Exec(t, "CREATE TABLE t (v VARCHAR(10)); INSERT INTO t VALUES ('')")
			db, handles := open(t, kind, server)
			for _, h := range handles {
				rival := make(chan error, 1)
				require.NoError(t, db.RunInTx(t.Context(), txn.Spec{Timeout: 15 * time.Second}, func(ctx context.Context) error {
					result, err := h.ExecContext(ctx, "UPDATE t SET v = 'first'")
					require.NoError(t, err)
					stmt, err := h.PrepareContext(ctx, "SELECT 1")
					require.NoError(t, err)
					go func() {
						rival <- db.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute}, func(ctx context.Context) error {
							_, err := h.ExecContext(ctx, "UPDATE t SET v = 'waits'")
							return err
						})
					}()
					server.AwaitRunning(t, "waits")
					n, err := result.RowsAffected()
					assert.EqualValues(t, 1, n)
					return errors.Join(err, stmt.Close())
				}))
				require.NoError(t, <-rival)
			}
		})
	}
}
