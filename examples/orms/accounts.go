// Package orms writes one repository with each of GORM, sqlx, bun and ent. None of
// them imports txbound: each takes a *sql.DB, and joins units when that is the
// one from an adapter's SQL method.
package orms

import "context"

// An Account is a row of the table accounts.
type Account struct {
	ID    int64 `gorm:"primaryKey;autoIncrement:false" bun:",pk"`
	Cents int64
}

// Accounts is the repository.
type Accounts interface {
	// Create inserts an account.
	Create(ctx context.Context, a Account) error
	// Deposit adds to an account.
	Deposit(ctx context.Context, id, cents int64) error
	// List returns every account, in order.
	List(ctx context.Context) ([]Account, error)
	// Transaction runs fn with the library's own transaction helper.
	Transaction(ctx context.Context, fn func(Accounts) error) error
}

// An Engine chooses the SQL dialect.
type Engine int

// The engines. MySQL stands for MariaDB too.
const (
	PostgreSQL Engine = iota
	MySQL
)
