// Package manual has the imports and names that the manual's code takes for granted.
package manual

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/txbound/txbound/budget"
	"github.com/txbound/txbound/budget/httpbudget"
	"github.com/txbound/txbound/examples/orders/store"
	"github.com/txbound/txbound/examples/orms"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnotel"
	"github.com/txbound/txbound/txn/txnslog"
	"github.com/txbound/txbound/txn/txntest"
)

type tenantKey struct{}

var (
	ctx    context.Context
	err    error
	t      *testing.T
	logger *slog.Logger
	mux    *http.ServeMux

	db     *pgxtx.DB
	tx     pgx.Tx
	config *pgxpool.Config
	orm    *gorm.DB
	server *testsupport.Database

	checkout, charge              txn.Spec
	dsn, schema, sku, key, tenant string
	body                          []byte
	quantity                      int
	account                       struct{}

	awardPoints, writeOutbox func(context.Context) error
	takePayment              func(context.Context) (struct{}, error)
	oldCheckout              func(context.Context, pgx.Tx) error
	placeOrder               func(context.Context, txn.Runner) error
	migrate                  func(ctx context.Context, dsn string) error
	PoolConfigForGORM        = orms.PoolConfigForGORM

	mailer interface{ Wake() }
	stock  interface {
		Reserve(context.Context, string) error
	}
	flags interface {
		Timeout(name string) (time.Duration, bool)
	}
)
