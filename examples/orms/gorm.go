package orms

import (
	"context"
	"database/sql"

	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
)

// GORM is [Accounts] on GORM.
type GORM struct{ DB *gorm.DB }

// NewGORM opens GORM on db.
func NewGORM(db *sql.DB, engine Engine, cfg *gorm.Config) (GORM, error) {
	dialect := postgres.New(postgres.Config{Conn: db})
	if engine == MySQL {
		dialect = mysql.New(mysql.Config{Conn: db})
	}
	opened, err := gorm.Open(dialect, cfg)
	return GORM{opened}, err
}

// Create inserts an account. GORM wraps each write in a transaction unless
// SkipDefaultTransaction is set.
func (r GORM) Create(ctx context.Context, a Account) error {
	return r.DB.WithContext(ctx).Create(&a).Error
}

// Deposit adds to an account.
func (r GORM) Deposit(ctx context.Context, id, cents int64) error {
	return r.DB.WithContext(ctx).Model(&Account{ID: id}).Update("cents", gorm.Expr("cents + ?", cents)).Error
}

// List returns every account, in order.
func (r GORM) List(ctx context.Context) (all []Account, err error) {
	err = r.DB.WithContext(ctx).Order("id").Find(&all).Error
	return all, err
}

// Transaction runs fn with [gorm.DB.Transaction].
func (r GORM) Transaction(ctx context.Context, fn func(Accounts) error) error {
	return r.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return fn(GORM{tx}) })
}
