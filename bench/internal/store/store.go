// Package store has the benchmark's tables. Its subpackages have the transfer's
// queries, as sqlc generates them.
package store

import _ "embed" // for Schema

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

// Schema has pgbench's tables, one to a line, with one more column in the history.
//
//go:embed schema.sql
var Schema string
