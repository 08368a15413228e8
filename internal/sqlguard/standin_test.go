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

// open returns an adapter for server, and each of its ways through database/sql:
// without Autocommit, and with it.
func open(t *testing.T, kind testsupport.Kind, server *testsupport.Database) (_ txn.Runner, plain, auto []handle) {
	if kind.IsPostgres() {
		db, err := pgxtx.Open(t.Context(), server.DSN, txn.Config{})
		require.NoError(t, err)
		t.Cleanup(db.Close)
		return db, []handle{db.SQL()}, []handle{db.Autocommit(time.Minute).SQL()}
	}
	db, err := mysqlx.Open(server.DSN, txn.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db, []handle{db, db.SQL()}, []handle{db.Autocommit(time.Minute), db.Autocommit(time.Minute).SQL()}
}

func TestResultsAndStatementsDoNotWaitForAnotherUnit(t *testing.T) {
	for _, kind := range testsupport.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			server := testsupport.Fresh(t, kind)
			server.Exec(t, "CREATE TABLE t (v VARCHAR(10)); INSERT INTO t VALUES ('')")
			db, handles, _ := open(t, kind, server)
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

func TestAnAutocommittedQueryWritesOnlyIfItsContextCannotEnd(t *testing.T) {
	for _, kind := range testsupport.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			server := testsupport.Fresh(t, kind)
			server.Exec(t, "CREATE TABLE t (n INT)")
			writes := []string{"CALL early()", "CALL late()"} // the second is refused only after its row
			if kind.IsPostgres() {
				server.Exec(t, "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (1) RETURNING n'")
				writes = []string{"INSERT INTO t VALUES (1) RETURNING n", "SELECT CASE i WHEN 1 THEN 1 ELSE f() END FROM generate_series(1, 2) i"}
			} else {
				server.Exec(t, "CREATE PROCEDURE early() BEGIN INSERT INTO t VALUES (1); SELECT 1; END")
				server.Exec(t, "CREATE PROCEDURE late() BEGIN SELECT 1; INSERT INTO t VALUES (1); END")
			}
			db, _, handles := open(t, kind, server)
			for _, h := range handles {
				for _, write := range writes {
					server.Exec(t, "DELETE FROM t")
					stmt, err := h.PrepareContext(t.Context(), write)
					require.NoError(t, err)
					scan := func(ctx context.Context) error { return stmt.QueryRowContext(ctx).Scan(new(int)) }

					require.ErrorContains(t, scan(t.Context()), "context.WithoutCancel", write)
					rows, err := stmt.QueryContext(t.Context())
					if err == nil {
						for rows.Next() {
						}
						err = errors.Join(rows.Err(), rows.Close())
					}
					require.ErrorContains(t, err, "context.WithoutCancel", write)
					require.NotErrorIs(t, err, txn.ErrPartialCommit, write)
					assert.Zero(t, server.Int(t, "SELECT count(*) FROM t"), write)

					require.NoError(t, scan(context.WithoutCancel(t.Context())))
					require.NoError(t, db.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute}, scan))
					_, err = stmt.ExecContext(t.Context())
					require.NoError(t, errors.Join(err, stmt.Close()))
					assert.Equal(t, 3, server.Int(t, "SELECT count(*) FROM t"), write)
				}
			}
		})
	}
}
