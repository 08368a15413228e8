// Package ledger is a MySQL repository. sqlc generates all of it but this file,
// for database/sql, and knows nothing of txbound: a *mysqlx.DB is its [DBTX].
package ledger

import _ "embed"

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

// Schema creates the table.
//
//go:embed schema.sql
var Schema string
