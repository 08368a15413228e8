// Package ent is what ent generates from package schema, less the parts that
// nothing here uses.
package ent

//go:generate go run entgo.io/ent/cmd/ent@v0.14.6 generate ./schema
//go:generate rm -r enttest hook runtime
