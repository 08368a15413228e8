package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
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

// A rig is one database through database/sql: in three ways with txbound, and without.
type rig struct {
	txn.Runner
	kind                testsupport.Kind
	server              *testsupport.Database
	strict, auto, plain *sql.DB
	autocommit          func(limit time.Duration) *sql.DB
}

var long = txn.Spec{Timeout: time.Minute}

func newRig(t *testing.T, kind testsupport.Kind, cfg txn.Config) *rig {
	r := &rig{kind: kind, server: testsupport.Fresh(t, kind)}
	if kind.IsPostgres() {
		db, err := pgxtx.Open(t.Context(), r.server.DSN, cfg)
		require.NoError(t, err)
		t.Cleanup(db.Close)
		r.Runner, r.strict, r.plain = db, db.SQL(), stdlib.OpenDBFromPool(db.Pool())
		r.autocommit = func(limit time.Duration) *sql.DB { return db.Autocommit(limit).SQL() }
		t.Cleanup(func() { assert.NoError(t, r.plain.Close()) })
	} else {
		db, err := mysqlx.Open(r.server.DSN, cfg)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		r.Runner, r.strict, r.plain = db, db.SQL(), db.Pool()
		r.autocommit = func(limit time.Duration) *sql.DB { return db.Autocommit(limit).SQL() }
	}
	r.auto = r.autocommit(time.Minute)
	return r
}

func onEachServer(t *testing.T, test func(*testing.T, testsupport.Kind)) {
	t.Parallel()
	for _, kind := range []testsupport.Kind{testsupport.AnyPostgres, testsupport.MySQL84, testsupport.MariaDB1011} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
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

func TestAnAutocommittedQueryEndsBeforeItsRowsAreHandedOver(t *testing.T) {
	for _, kind := range testsupport.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			server := testsupport.Fresh(t, kind)
			server.Exec(t, "CREATE TABLE t (n INT)")
			write, sets := "INSERT INTO t VALUES (1) RETURNING n", []string{"n 1"}
			if !kind.IsPostgres() {
				server.Exec(t, "CREATE PROCEDURE p() BEGIN SELECT 1 AS n; INSERT INTO t VALUES (1); SELECT 2 AS m; END")
				write, sets = "CALL p()", []string{"n 1", "m 2"}
			}
			_, _, handles := open(t, kind, server)
			for i, h := range handles {
				stmt, err := h.PrepareContext(t.Context(), write)
				require.NoError(t, err)
				rows, err := stmt.QueryContext(t.Context())
				require.NoError(t, err)
				assert.Equal(t, i+1, server.Int(t, "SELECT count(*) FROM t"))

				var got []string
				for more := true; more; more = rows.NextResultSet() {
					types, err := rows.ColumnTypes()
					require.NoError(t, err)
					assert.Contains(t, types[0].DatabaseTypeName(), "INT")
					for value := ""; rows.Next(); got = append(got, types[0].Name()+" "+value) {
						require.NoError(t, rows.Scan(&value))
					}
				}
				require.NoError(t, errors.Join(rows.Err(), rows.Close(), stmt.Close()))
				assert.Equal(t, sets, got)
			}
		})
	}
}
