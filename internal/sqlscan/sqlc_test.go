package sqlscan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/internal/sqlscan"
)

func TestOnlySqlcsExecHeaderCounts(t *testing.T) {
	for sql, want := range map[string]bool{
		"-- name: AddEvent :exec\nINSERT INTO t VALUES (1)\n": true,
		"-- name: AddEvent :exec\r\nINSERT":                   true,
		"\n\t--name:  AddEvent\t:exec  \nINSERT":              true,
		"/* name: AddEvent :exec */ INSERT":                   true,
		"# name: AddEvent :exec\nINSERT":                      true,

		"":                                               false,
		"-- name: AddEvent :execrows\nINSERT":            false,
		"-- name: AddEvent :execresult\nINSERT":          false,
		"-- name: AddEvent :batchexec\nINSERT":           false,
		"-- name: :exec\nINSERT":                         false,
		"-- name: A :one was :exec\nINSERT":              false,
		"-- AddEvent :exec\nINSERT":                      false,
		"-- name: A :execrows\n-- name: B :exec\nINSERT": false,
		"INSERT INTO t VALUES ('\n-- name: A :exec\n')":  false,
	} {
		assert.Equal(t, want, sqlscan.IsSqlcExec(sql), "%q", sql)
	}
}
