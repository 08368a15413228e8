package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func sessionCases() []testCase {
	return []testCase{
		{name: "SessionIsCleanAfterACommit", run: cleanAfter(commitAfter)},
		{name: "SessionIsCleanAfterAFailure", run: cleanAfter(failAfter)},
		{name: "SessionIsCleanAfterATimeout", run: cleanAfter(timeOutAfter)},
		{name: "SessionIsCleanAfterAFailedSavepoint", run: cleanAfter(failSavepointAfter)},
		{name: "RefusedUndoLeavesForeignKeysChecked", run: refusedUndo},
		{name: "UnitThatChangesNoSessionKeepsItsConnection", run: unchangedSessionIsKept},
	}
}

// A change is SQL that outlives its transaction, and a query that shows it.
type change struct{ make, look string }

// changes has one of each kind. Every look but a lock's is for the session that runs it.
func (f *fixture) changes() []change {
	if f.Kind.IsPostgres() {
		return []change{
			{"SET app.tenant = 'a'", "SELECT coalesce(current_setting('app.tenant', true), '')"},
			{"SELECT set_config('search_path', 'pg_catalog, public', false)", "SELECT current_setting('search_path')"},
			{"SET ROLE pg_read_all_data", "SELECT current_user::text"},
			{"CREATE TEMPORARY TABLE scratch (id int)", "SELECT (to_regclass('scratch') IS NULL)::text"},
			{"SELECT pg_advisory_lock(1)", "SELECT count(*)::text FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()"},
			{"LISTEN news", "SELECT count(*)::text FROM pg_listening_channels()"},
			{"DECLARE kept CURSOR WITH HOLD FOR SELECT 1", "SELECT count(*)::text FROM pg_cursors WHERE is_holdable"},
			{"PREPARE mine AS SELECT 1", "SELECT count(*)::text FROM pg_prepared_statements WHERE from_sql"},
		}
	}
	lock := fmt.Sprintf("'%s.session'", f.server.Name)
	return []change{
		{"SET @tenant = 'a'", "SELECT CAST(COALESCE(@tenant, '') AS CHAR)"},
		{"SELECT @other := 'b'", "SELECT CAST(COALESCE(@other, '') AS CHAR)"},
		{"SET time_zone = '+05:00'", "SELECT @@time_zone"},
		{"USE information_schema", "SELECT DATABASE()"},
		{"CREATE TEMPORARY TABLE counters (id int)", "SELECT CAST(count(*) AS CHAR) FROM counters"}, // it hides the real one
		{"SELECT GET_LOCK(" + lock + ", 0)", "SELECT CAST(IS_FREE_LOCK(" + lock + ") AS CHAR)"},
	}
}

// An ending runs a unit that calls work and then ends in some way.
type ending func(t *testing.T, c *client, work func(context.Context))

func commitAfter(t *testing.T, c *client, work func(context.Context)) {
	require.NoError(t, c.RunInTx(t.Context(), ample, func(ctx context.Context) error { work(ctx); return nil }))
}

var errAfterChange = errors.New("failed after the change")

func failAfter(t *testing.T, c *client, work func(context.Context)) {
	require.ErrorIs(t, c.RunInTx(t.Context(), ample, func(ctx context.Context) error { work(ctx); return errAfterChange }), errAfterChange)
}

func timeOutAfter(t *testing.T, c *client, work func(context.Context)) {
	require.ErrorIs(t, c.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		work(ctx)
		ctx, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
		defer cancel()
		// MariaDB waits for a lock named after the database, which USE may have changed.
		return c.exec(ctx, strings.ReplaceAll(c.f.sql.sleep(long), "DATABASE()", "'"+c.f.server.Name+"'"))
	}), txn.ErrTimeout)
}

func failSavepointAfter(t *testing.T, c *client, work func(context.Context)) {
	commitAfter(t, c, func(ctx context.Context) {
		require.ErrorIs(t, c.RunInTx(ctx, txn.Spec{Nest: txn.Savepoint}, func(ctx context.Context) error {
			work(ctx)
			return errAfterChange
		}), errAfterChange)
	})
}

// cleanAfter checks that the pool's next user sees none of the changes, each made alone.
func cleanAfter(end ending) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		c := f.open(setup{})
		for _, change := range f.changes() {
			look := func(ctx context.Context, q Querier) (seen string) {
				require.NoError(t, q.QueryRow(ctx, change.look).Scan(&seen), change.look)
				return seen
			}
			before := look(t.Context(), c.Autocommit(long))
			end(t, c, func(ctx context.Context) {
				require.NoError(t, c.exec(ctx, change.make))
				if change.make != "LISTEN news" { // which starts at COMMIT
					require.NotEqual(t, before, look(ctx, c), "%s changed nothing", change.make)
				}
			})
			assert.Equal(t, before, look(t.Context(), c.Autocommit(long)), "after %s", change.make)
		}
	}
}

func refusedUndo(t *testing.T, f *fixture) {
	off, on := "SET FOREIGN_KEY_CHECKS = 0", "SET FOREIGN_KEY_CHECKS = 1"
	if f.Kind.IsPostgres() {
		off, on = "SET session_replication_role = replica", "RESET session_replication_role"
	}
	f.spent = true // items cannot be emptied while a table refers to it
	f.server.Exec(t, "CREATE TABLE parts (item int, FOREIGN KEY (item) REFERENCES items (id))")
	c := f.open(setup{})
	require.Error(t, c.RunInTx(t.Context(), ample, func(ctx context.Context) error {
		require.NoError(t, c.exec(ctx, off))
		defer func() { assert.Error(t, c.exec(ctx, on), "the unit has failed") }()
		return errors.Join(c.insert(ctx, 1), c.insert(ctx, 1))
	}))
	require.Error(t, c.RunInTx(t.Context(), ample, func(ctx context.Context) error { return c.exec(ctx, "INSERT INTO parts VALUES (9)") }))
	assert.Zero(t, f.server.Int(t, "SELECT count(*) FROM parts"))
}

func unchangedSessionIsKept(t *testing.T, f *fixture) {
	harmless := []string{bumpSQL, "SELECT 'SET @a = 1; USE b; GET_LOCK(c); pg_advisory_lock(1)' /* set_config(a, b, false) */"}
	if f.Kind.IsPostgres() {
		harmless = append(harmless, "SET LOCAL app.tenant = 'a'", "SELECT set_config('app.tenant', 'b', true)",
			"SELECT pg_advisory_xact_lock(1)", "CREATE TEMPORARY TABLE scratch (id int) ON COMMIT DROP")
	}
	c := f.open(setup{})
	for _, end := range []ending{commitAfter, failAfter, failSavepointAfter} {
		end(t, c, func(ctx context.Context) {
			for _, query := range harmless {
				require.NoError(t, c.exec(ctx, query))
			}
		})
		assert.False(t, c.lastReport().ConnLost)
	}
}
