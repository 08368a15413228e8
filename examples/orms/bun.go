package orms

import (
	"context"
	"database/sql"

	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/mysqldialect"
	"github.com/uptrace/bun/dialect/pgdialect"
)

// Bun is [Accounts] on bun.
type Bun struct{ DB bun.IDB }

// NewBun opens bun on db.
func NewBun(db *sql.DB, engine Engine) Bun {
	if engine == MySQL {
		return Bun{bun.NewDB(db, mysqldialect.New())}
	}
	return Bun{bun.NewDB(db, pgdialect.New())}
}

// Create inserts an account.
func (r Bun) Create(ctx context.Context, a Account) error {
	_, err := r.DB.NewInsert().Model(&a).Exec(ctx)
	return err
}

// Deposit adds to an account.
func (r Bun) Deposit(ctx context.Context, id, cents int64) error {
	_, err := r.DB.NewUpdate().Model(&Account{ID: id}).Set("cents = cents + ?", cents).WherePK().Exec(ctx)
	return err
}

// List returns every account, in order.
func (r Bun) List(ctx context.Context) (all []Account, err error) {
	err = r.DB.NewSelect().Model(&all).Order("id").Scan(ctx)
	return all, err
}

// Transaction runs fn with [bun.DB.RunInTx].
func (r Bun) Transaction(ctx context.Context, fn func(Accounts) error) error {
	return r.DB.RunInTx(ctx, nil, func(_ context.Context, tx bun.Tx) error { return fn(Bun{tx}) })
}
