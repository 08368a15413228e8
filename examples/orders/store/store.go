// Package store is the order service's repository. sqlc generates all of it but
// this file, and knows nothing of txbound: a *pgxtx.DB is its [DBTX].
package store

import _ "embed"

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

// Schema creates the tables.
//
//go:embed schema.sql
var Schema string

// Security keeps tenants apart. It needs those tables, River's and the key table.
//
//go:embed security.sql
var Security string
