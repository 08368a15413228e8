package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestRawSaysToUseThePool(t *testing.T) {
	t.Parallel()
	r := newRig(t, testsupport.AnyPostgres, txn.Config{})
	conn, err := r.auto.Conn(t.Context())
	require.NoError(t, err)
	defer func() {
		assert.Regexp(t, "rawIsUnsupportedUsePool", recover())
		assert.NoError(t, r.auto.QueryRow("SELECT 1").Scan(new(int)))
	}()
	_ = conn.Raw(func(raw any) error { return raw.(*stdlib.Conn).Ping(t.Context()) })
}

func TestSnapshotIsolationIsWhatThePlainDriverMakesOfIt(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind testsupport.Kind) {
		r := newRig(t, kind, txn.Config{})
		level := func(ctx context.Context, db *sql.DB) (level string, err error) {
			tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSnapshot})
			if err != nil {
				return "", err
			}
			err = tx.QueryRow("SHOW transaction_isolation").Scan(&level)
			return level, errors.Join(err, tx.Commit())
		}
		want, plainErr := level(t.Context(), r.plain)
		require.Equal(t, kind.IsPostgres(), plainErr == nil)
		check := func(ctx context.Context) error {
			got, err := level(ctx, r.auto)
			if assert.Equal(t, want, got); plainErr != nil {
				assert.ErrorContains(t, err, "isolation level Snapshot is not supported")
				return nil
			}
			return err
		}
		assert.NoError(t, check(t.Context()))
		assert.NoError(t, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute, Isolation: sql.LevelRepeatableRead}, check))
	})
}

func TestPrepareRefusesBadSQL(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind testsupport.Kind) {
		r, ctx := newRig(t, kind, txn.Config{}), t.Context()
		for _, bad := range []string{"SELEC 1", "SELECT * FROM missing"} {
			_, want := r.plain.PrepareContext(ctx, bad)
			require.Error(t, want)
			_, err := r.auto.PrepareContext(ctx, bad)
			assert.EqualError(t, err, want.Error())

			tx, err := r.auto.BeginTx(ctx, nil)
			require.NoError(t, err)
			_, err = tx.Prepare(bad)
			assert.EqualError(t, err, want.Error())
			assert.NoError(t, tx.Rollback())

			assert.ErrorContains(t, r.RunInTx(ctx, long, func(ctx context.Context) error {
				_, err := r.strict.PrepareContext(ctx, bad)
				assert.EqualError(t, err, want.Error())
				return nil
			}), want.Error(), "it fails the unit, like any statement")

			stmt, err := r.strict.PrepareContext(ctx, bad)
			require.NoError(t, err, "nothing is sent with no unit")
			assert.Error(t, r.RunInTx(ctx, long, func(ctx context.Context) error {
				_, err := stmt.ExecContext(ctx)
				return err
			}))
			assert.NoError(t, stmt.Close())
		}
	})
}

func TestPrepareNeedsNoTenant(t *testing.T) {
	t.Parallel()
	errNoTenant := errors.New("no tenant")
	r := newRig(t, testsupport.AnyPostgres, txn.Config{Settings: func(context.Context) (map[string]string, error) { return nil, errNoTenant }})
	stmt, err := r.auto.Prepare("SELECT * FROM a_table_of_each_tenant")
	require.NoError(t, err)
	_, err = stmt.Exec()
	assert.ErrorIs(t, err, errNoTenant)
	assert.NoError(t, stmt.Close())
}

// lines is a log.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAnAbandonedTxIsRolledBackAndNamedInTheLog(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind testsupport.Kind) {
		log := make(lines, 10)
		r := newRig(t, kind, txn.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
		r.server.Exec(t, "CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1)")
		const lock = "SELECT n FROM t FOR UPDATE"
		require.NoError(t, r.auto.QueryRow(lock).Scan(new(int))) // so that no time goes on connecting

		tx, err := r.autocommit(time.Second).Begin()
		require.NoError(t, err)
		_, err = tx.Exec("UPDATE t SET n = 2")
		require.NoError(t, err)
		line := <-log
		assert.Contains(t, line, "a transaction was left open")
		assert.NotContains(t, line, "callback")
		assert.False(t, r.server.LockHeld(t, lock))
		assert.ErrorIs(t, tx.Commit(), txn.ErrTimeout)

		assert.ErrorContains(t, r.RunInTx(t.Context(), long, func(ctx context.Context) error {
			tx, err := r.strict.BeginTx(ctx, nil)
			require.NoError(t, err)
			_, err = tx.Exec("UPDATE t SET n = 3")
			return err
		}), "transaction was still running")
		assert.Equal(t, 1, r.server.Int(t, "SELECT n FROM t"))
		assert.Empty(t, log)
	})
}

func TestAnORMThatClosesItsHandleLeavesAnotherToBeHad(t *testing.T) {
	t.Parallel()
	r := newRig(t, testsupport.AnyPostgres, txn.Config{})
	require.Same(t, r.auto, r.autocommit(time.Minute))
	require.NoError(t, r.auto.Close())
	assert.NoError(t, r.autocommit(time.Minute).QueryRow("SELECT 1").Scan(new(int)))
}

// A keeper does not copy its bytes. Many Scanners are so, since pgx lets them be.
type keeper []byte

func (k *keeper) Scan(value any) error {
	*k = value.([]byte)
	return nil
}

func TestAScannerMayKeepWhatPgxGaveIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, testsupport.AnyPostgres, txn.Config{})
	var first, second keeper
	require.NoError(t, r.RunInTx(t.Context(), long, func(ctx context.Context) error {
		rows, err := r.strict.QueryContext(ctx, "SELECT to_json(n) FROM generate_series(1, 2) n")
		require.NoError(t, err)
		defer rows.Close()
		for _, k := range []*keeper{&first, &second} {
			require.True(t, rows.Next())
			require.NoError(t, rows.Scan(k))
		}
		return nil
	}))
	assert.Equal(t, "1 2", fmt.Sprintf("%s %s", first, second))
}

func TestColumnTypesAreThoseOfTheReadersSetToItsEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, testsupport.MySQL84, txn.Config{})
	r.server.Exec(t, "CREATE PROCEDURE p() BEGIN SELECT 1 AS a, 'x' AS b; SELECT 2.5 AS c; END")
	read := func(ctx context.Context, db *sql.DB, meanwhile string) string {
		rows, err := db.QueryContext(ctx, "CALL p()")
		require.NoError(t, err)
		defer rows.Close()
		require.True(t, rows.Next())
		require.False(t, rows.Next())
		if meanwhile != "" {
			_, err := db.ExecContext(ctx, meanwhile)
			require.NoError(t, err)
		}
		var names []string
		for more := true; more; more = rows.NextResultSet() {
			types, err := rows.ColumnTypes()
			require.NoError(t, err)
			for _, column := range types {
				names = append(names, column.Name()+" "+column.DatabaseTypeName())
			}
		}
		require.NoError(t, rows.Err())
		return strings.Join(names, ", ")
	}
	want := read(t.Context(), r.plain, "")
	require.NoError(t, r.RunInTx(t.Context(), long, func(ctx context.Context) error {
		assert.Equal(t, want, read(ctx, r.strict, ""))
		assert.Equal(t, want, read(ctx, r.strict, "DO 1"))
		return nil
	}))
}
