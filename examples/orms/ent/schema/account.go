// Package schema is what ent generates package ent from.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Account is a row of the table accounts.
type Account struct{ ent.Schema }

// Fields returns its columns.
func (Account) Fields() []ent.Field {
	return []ent.Field{field.Int64("id"), field.Int64("cents")}
}
