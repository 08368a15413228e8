package orms

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jmoiron/sqlx"
)

// SQLX is [Accounts] on sqlx. DB is a *sqlx.DB or a *sqlx.Tx.
type SQLX struct{ DB sqlx.ExtContext }

// NewSQLX opens sqlx on db. The driver's name only chooses the placeholders.
func NewSQLX(db *sql.DB, engine Engine) SQLX {
	if engine == MySQL {
		return SQLX{sqlx.NewDb(db, "mysql")}
	}
	return SQLX{sqlx.NewDb(db, "pgx")}
}

// Create inserts an account.
func (r SQLX) Create(ctx context.Context, a Account) error {
	_, err := sqlx.NamedExecContext(ctx, r.DB, "INSERT INTO accounts (id, cents) VALUES (:id, :cents)", a)
	return err
}

// Deposit adds to an account.
func (r SQLX) Deposit(ctx context.Context, id, cents int64) error {
	_, err := r.DB.ExecContext(ctx, r.DB.Rebind("UPDATE accounts SET cents = cents + ? WHERE id = ?"), cents, id)
	return err
}

// List returns every account, in order.
func (r SQLX) List(ctx context.Context) (all []Account, err error) {
	err = sqlx.SelectContext(ctx, r.DB, &all, "SELECT id, cents FROM accounts ORDER BY id")
	return all, err
}

// Transaction runs fn between [sqlx.DB.BeginTxx] and Commit.
func (r SQLX) Transaction(ctx context.Context, fn func(Accounts) error) error {
	db, ok := r.DB.(*sqlx.DB)
	if !ok {
		return errors.New("sqlx has no nested transactions")
	}
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	if err := fn(SQLX{tx}); err != nil {
		return err
	}
	return tx.Commit()
}
