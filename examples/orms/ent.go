package orms

import (
	"context"
	"database/sql"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"

	"github.com/txbound/txbound/examples/orms/ent"
	"github.com/txbound/txbound/examples/orms/ent/account"
)

// Ent is [Accounts] on ent.
type Ent struct{ Client *ent.Client }

// NewEnt opens ent on db.
func NewEnt(db *sql.DB, engine Engine) Ent {
	name := dialect.Postgres
	if engine == MySQL {
		name = dialect.MySQL
	}
	return Ent{ent.NewClient(ent.Driver(entsql.OpenDB(name, db)))}
}

// Create inserts an account.
func (r Ent) Create(ctx context.Context, a Account) error {
	return r.Client.Account.Create().SetID(a.ID).SetCents(a.Cents).Exec(ctx)
}

// Deposit adds to an account.
func (r Ent) Deposit(ctx context.Context, id, cents int64) error {
	return r.Client.Account.Update().Where(account.ID(id)).AddCents(cents).Exec(ctx)
}

// List returns every account, in order.
func (r Ent) List(ctx context.Context) (all []Account, _ error) {
	rows, err := r.Client.Account.Query().Order(account.ByID()).All(ctx)
	for _, row := range rows {
		all = append(all, Account{ID: row.ID, Cents: row.Cents})
	}
	return all, err
}

// Transaction runs fn between [ent.Client.Tx] and Commit.
func (r Ent) Transaction(ctx context.Context, fn func(Accounts) error) error {
	tx, err := r.Client.Tx(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	if err := fn(Ent{tx.Client()}); err != nil {
		return err
	}
	return tx.Commit()
}
