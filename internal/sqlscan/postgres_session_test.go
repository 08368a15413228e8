package sqlscan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/sqlscan"
)

// spellings calls check with what PostgreSQL's dialect says of sql, in each of
// the ways that people write it.
func spellings(t *testing.T, sql string, check func(sqlscan.Info, string)) {
	for _, text := range []string{sql, strings.ToLower(sql), strings.ToUpper(sql), "/* temp */ SELECT 1;\n" + sql + "; SELECT 2;"} {
		info, err := sqlscan.Dialect{}.Scan(text)
		require.NoError(t, err, text)
		check(info, text)
		assert.Zero(t, testing.AllocsPerRun(5, func() { _, _ = sqlscan.Dialect{}.Scan(text) }), text)
	}
}

func TestResidueOfPostgresText(t *testing.T) {
	for want, texts := range map[sqlscan.Residue][]string{
		sqlscan.NoResidue: {
			"SET LOCAL search_path = a", "SET /* c */ LOCAL ROLE a", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SET CONSTRAINTS ALL DEFERRED",
			"SELECT set_config('a.b', $1, true)", "SELECT pg_catalog.set_config('a.b', f(1, false), 't'), set_config('c.d', '', TRUE)",
			"SELECT pg_advisory_xact_lock(1), pg_try_advisory_xact_lock_shared(2)", "SELECT 'pg_advisory_lock(1)' -- set_config(a, b, false)",
			"CREATE TEMP TABLE a (id int) ON COMMIT DROP", "CREATE TEMPORARY TABLE a ON COMMIT DROP AS SELECT 1", "CREATE TABLE a (temp int)",
			"INSERT INTO temp SELECT temp, attempts FROM pg_settings", "UPDATE a SET temp = 1", "DECLARE c CURSOR WITHOUT HOLD FOR SELECT 1",
			"DO $$ BEGIN UPDATE a SET n = CASE WHEN b THEN 1 ELSE 2 END; SET LOCAL a.b = 1; END $$", "CALL p()", "NOTIFY a", "ALTER ROLE a SET b.c = 1",
			"CREATE FUNCTION f() RETURNS int SET search_path = a AS $$ SELECT pg_advisory_lock(1) $$ LANGUAGE sql",
		},
		sqlscan.Locks: {
			"SELECT pg_advisory_lock(1)", "WITH a AS (SELECT pg_try_advisory_lock_shared(1)) TABLE a", "EXPLAIN ANALYZE SELECT pg_advisory_lock(1)",
			"DO 'BEGIN PERFORM pg_advisory_lock(1); END'",
		},
		sqlscan.Resettable: {
			"SET search_path = a", "SET SESSION a.b TO 1", "SET ROLE a", "SET local.b = 1", "SET transaction.id = 1", "RESET ALL", "SET TIME ZONE 'UTC'",
			"SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "SET SESSION AUTHORIZATION a",
			"SELECT set_config('a.b', 'c', false)", "SELECT set_config($1, $2, $3)", `SELECT "set_config" ('a.b', f(1, true), true AND false)`,
			"SELECT set_config('a.b', set_config('c.d', '', false), true)", "UPDATE pg_catalog.pg_settings SET setting = 1",
			"CREATE TEMP TABLE a (id int)", "CREATE GLOBAL TEMPORARY TABLE a (id int) ON COMMIT DELETE ROWS", "CREATE OR REPLACE TEMP VIEW a AS SELECT 1",
			"CREATE TABLE pg_temp.a (id int)", "SELECT 1 INTO TEMP a", "LISTEN a", "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
			"DO $x$ BEGIN IF a THEN SET a.b = 1; END IF; END $x$", "DO $$ BEGIN EXECUTE a; END $$",
		},
		sqlscan.Permanent: {"PREPARE a AS SELECT 1", "DEALLOCATE ALL", "LOAD 'auto_explain'", "DO $$ BEGIN PREPARE a AS SELECT 1; END $$; SET a.b = 1"},
	} {
		for _, sql := range texts {
			spellings(t, sql, func(info sqlscan.Info, text string) { assert.Equal(t, want, info.Residue, text) })
		}
	}
}

func TestAccessModeOfPostgresText(t *testing.T) {
	for want, texts := range map[sqlscan.Access][]string{
		sqlscan.SameAccess: {"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "SHOW transaction_read_only", "SELECT current_setting('transaction_read_only')"},
		sqlscan.ToReadOnly: {"SET TRANSACTION READ ONLY", "SET LOCAL transaction_read_only TO on"},
		sqlscan.ToReadWrite: {
			"SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ /**/ WRITE", "SET LOCAL TRANSACTION READ WRITE; SET TRANSACTION READ ONLY",
			`SET "transaction_read_only" = off`, "SET transaction_read_only TO DEFAULT", "RESET transaction_read_only",
			"SELECT set_config('transaction_read_only', NULL, true)", "DO $$ BEGIN RESET transaction_read_only; END $$",
		},
	} {
		for _, sql := range texts {
			spellings(t, sql, func(info sqlscan.Info, text string) { assert.Equal(t, want, info.Access, text) })
		}
	}
}
