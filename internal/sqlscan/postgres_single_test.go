package sqlscan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/internal/sqlscan"
)

func TestPostgresReadsShowNoWrite(t *testing.T) {
	for sql, want := range map[string]bool{
		"-- name: Get :one\nselect updated_at, 'delete', \"into\" FROM t /* update */;": true,
		"WITH a AS (VALUES (1)) TABLE a":                                                true,
		"(SELECT $x$ INSERT INTO $x$)":                                                  true,
		"WITH gone AS (delete FROM t RETURNING *) TABLE gone":                           false,
		"WITH a AS (SELECT 1) INSERT INTO t TABLE a":                                    false,
		"MERGE INTO t USING s ON a WHEN MATCHED THEN DO NOTHING":                        false,
		"SELECT 1 INTO made":                                                            false,
		"SELECT * FROM t FOR UPDATE":                                                    false,
	} {
		assert.Equal(t, want, sqlscan.Dialect{}.IsPostgresRead(sql), sql)
	}
}

func TestPostgresStatementsThatRefuseATransaction(t *testing.T) {
	for sql, want := range map[string]bool{
		"/* x */ vacuum;; -- done":                       true,
		"create unique index concurrently ON t (a)":      true,
		"DROP INDEX CONCURRENTLY i":                      true,
		"REINDEX (VERBOSE) SCHEMA s":                     true,
		"CREATE DATABASE d":                              true,
		"ALTER SYSTEM RESET ALL":                         true,
		"ALTER TABLE t DETACH PARTITION p CONCURRENTLY":  true,
		"ALTER TABLE t DETACH PARTITION p":               false,
		"CREATE INDEX \"concurrently\" ON t (a)":         false,
		"REFRESH MATERIALIZED VIEW CONCURRENTLY v":       false,
		"REINDEX TABLE t":                                false,
		"VACUUM; DELETE FROM t":                          false,
		"REINDEX TABLE t; DROP INDEX CONCURRENTLY other": false,
		"": false,
	} {
		assert.Equal(t, want, sqlscan.Dialect{}.RefusesTransaction(sql), sql)
	}
}
