package orms_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/txbound/txbound/examples/orms"
	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) {
	// GORM's statement cache starts a sweeper that nothing can stop.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

var (
	kinds = []testsupport.Kind{testsupport.AnyPostgres, testsupport.MySQL84, testsupport.MariaDB1011}
	long  = txn.Spec{Name: "long", Timeout: time.Minute}
)

// A database is either adapter on a fresh database with the table accounts.
type database struct {
	txn.Runner
	server                   *testsupport.Database
	engine                   orms.Engine
	guarded, auto, unguarded *sql.DB
}

func openDatabase(t testing.TB, kind testsupport.Kind) *database {
	server := testsupport.Fresh(t, kind)
	d := connect(t, kind, server, server.DSN)

	// Migrations go on the pool, where they have no time limit.
	require.NoError(t, openGORM(t, d.unguarded, d.engine, gorm.Config{}).DB.AutoMigrate(&orms.Account{}))
	return d
}

// connect opens an adapter on dsn, which leads to server.
func connect(t testing.TB, kind testsupport.Kind, server *testsupport.Database, dsn string) *database {
	d := &database{server: server}
	cfg := txn.Config{Grace: 10 * time.Second}
	if kind.IsPostgres() {
		db, err := pgxtx.Open(t.Context(), dsn, cfg)
		require.NoError(t, err)
		t.Cleanup(db.Close)
		d.Runner, d.engine = db, orms.PostgreSQL
		d.guarded, d.auto, d.unguarded = db.SQL(), db.Autocommit(time.Minute).SQL(), stdlib.OpenDBFromPool(db.Pool())
		t.Cleanup(func() { require.NoError(t, d.unguarded.Close()) })
	} else {
		db, err := mysqlx.Open(dsn, cfg)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		d.Runner, d.engine = db, orms.MySQL
		d.guarded, d.auto, d.unguarded = db.SQL(), db.Autocommit(time.Minute).SQL(), db.Pool()
	}
	return d
}

func openGORM(t testing.TB, db *sql.DB, engine orms.Engine, cfg gorm.Config) orms.GORM {
	cfg.Logger = logger.Discard
	repo, err := orms.NewGORM(db, engine, &cfg)
	require.NoError(t, err)
	return repo
}

var libraries = []struct {
	name string
	open func(testing.TB, *sql.DB, orms.Engine) orms.Accounts
}{
	{"gorm", func(t testing.TB, db *sql.DB, e orms.Engine) orms.Accounts { return openGORM(t, db, e, gorm.Config{}) }},
	{"gorm-prepared", func(t testing.TB, db *sql.DB, e orms.Engine) orms.Accounts {
		return openGORM(t, db, e, gorm.Config{PrepareStmt: true})
	}},
	{"gorm-no-default-tx", func(t testing.TB, db *sql.DB, e orms.Engine) orms.Accounts {
		return openGORM(t, db, e, gorm.Config{SkipDefaultTransaction: true})
	}},
	{"sqlx", func(_ testing.TB, db *sql.DB, e orms.Engine) orms.Accounts { return orms.NewSQLX(db, e) }},
	{"bun", func(_ testing.TB, db *sql.DB, e orms.Engine) orms.Accounts { return orms.NewBun(db, e) }},
	{"ent", func(_ testing.TB, db *sql.DB, e orms.Engine) orms.Accounts { return orms.NewEnt(db, e) }},
}

// stored returns the ids that another connection sees.
func (d *database) stored(t testing.TB) []int64 {
	all, err := orms.NewSQLX(d.server.Admin, d.engine).List(context.Background())
	require.NoError(t, err)
	var ids []int64
	for _, a := range all {
		ids = append(ids, a.ID)
	}
	return ids
}
