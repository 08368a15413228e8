package orms_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/txbound/txbound/examples/orms"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

// An audited is an account whose hook calls code that knows only a context.
type audited struct {
	orms.Account
	audit func(context.Context) error
}

func (audited) TableName() string                { return "accounts" }
func (a *audited) AfterCreate(tx *gorm.DB) error { return a.audit(tx.Statement.Context) }

func hookWrites(t *testing.T, d *database) {
	repo := openGORM(t, d.guarded, d.engine, gorm.Config{})
	run := func(id int64, hookErr, unitErr error) error {
		return d.RunInTx(t.Context(), long, func(ctx context.Context) error {
			_ = repo.DB.WithContext(ctx).Create(&audited{orms.Account{ID: id}, func(ctx context.Context) error {
				require.NoError(t, repo.Create(ctx, orms.Account{ID: 100 + id}))
				require.NoError(t, orms.NewSQLX(d.guarded, d.engine).Create(ctx, orms.Account{ID: 200 + id}))
				return hookErr
			}})
			return unitErr
		})
	}
	assert.NoError(t, run(1, nil, nil))
	assert.ErrorIs(t, run(2, nil, errChangedMind), errChangedMind)
	assert.ErrorContains(t, run(3, errChangedMind, nil), "rolled back", "or the hook's writes would be lost in silence")
	assert.Equal(t, []int64{1, 101, 201}, d.stored(t))
}

func nestedTransactionMeetsADuplicate(t *testing.T, d *database) {
	for _, cfg := range []gorm.Config{{}, {PrepareStmt: true}} {
		d.server.Exec(t, "DELETE FROM accounts")
		run := func(ctx context.Context, db *sql.DB, id int64) error {
			return openGORM(t, db, d.engine, cfg).Transaction(ctx, func(tx orms.Accounts) error {
				require.NoError(t, tx.Create(ctx, orms.Account{ID: id}))
				require.Regexp(t, "(?i)duplicate", tx.Transaction(ctx, func(tx orms.Accounts) error {
					require.NoError(t, tx.Create(ctx, orms.Account{ID: id + 1}))
					return tx.Create(ctx, orms.Account{ID: id})
				}))
				return tx.Create(ctx, orms.Account{ID: id + 2})
			})
		}
		assert.NoError(t, run(t.Context(), d.auto, 10))
		assert.NoError(t, d.RunInTx(t.Context(), long, func(ctx context.Context) error { return run(ctx, d.guarded, 20) }))
		assert.Equal(t, []int64{10, 12, 20, 22}, d.stored(t))
	}
}

func errorsAreTranslated(t *testing.T, d *database) {
	d.server.Exec(t, "INSERT INTO accounts VALUES (1, 0)")
	for _, skip := range []bool{false, true} {
		repo := openGORM(t, d.auto, d.engine, gorm.Config{TranslateError: true, SkipDefaultTransaction: skip})
		create := func(ctx context.Context) error { return repo.Create(ctx, orms.Account{ID: 1}) }
		assert.ErrorIs(t, create(t.Context()), gorm.ErrDuplicatedKey)
		assert.ErrorIs(t, d.RunInTx(t.Context(), long, create), gorm.ErrDuplicatedKey)
	}
}

func deferredKeyIsReported(t *testing.T, d *database) {
	d.server.Exec(t, "CREATE TABLE cards (id serial PRIMARY KEY, account_id bigint REFERENCES accounts DEFERRABLE INITIALLY DEFERRED)")
	type card struct{ ID, AccountID int64 }
	for _, ctx := range []context.Context{t.Context(), context.Background()} {
		for _, skip := range []bool{false, true} {
			db := openGORM(t, d.auto, d.engine, gorm.Config{TranslateError: true, SkipDefaultTransaction: skip}).DB.WithContext(ctx)
			assert.ErrorIs(t, db.Create(&card{AccountID: 9}).Error, gorm.ErrForeignKeyViolated)
			assert.ErrorIs(t, db.Exec("INSERT INTO cards VALUES (1, 9)").Error, gorm.ErrForeignKeyViolated)
			assert.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return tx.Create(&card{AccountID: 9}).Error }), gorm.ErrForeignKeyViolated)
		}
		// bun reads one row, and drops the error from closing the rest.
		insert := orms.NewBun(d.auto, d.engine).DB.NewRaw("INSERT INTO cards VALUES (1, 9) RETURNING id")
		assert.ErrorContains(t, insert.Scan(ctx, new(int64)), "foreign key")
	}
	assert.Zero(t, d.server.Int(t, "SELECT count(*) FROM cards"))
}

func timeZoneIsKept(t *testing.T, d *database) {
	dsn := d.server.DSN + "&TimeZone=Asia/Shanghai"
	config, err := orms.PoolConfigForGORM(dsn)
	require.NoError(t, err)
	db, err := pgxtx.OpenConfig(t.Context(), config, txn.Config{})
	require.NoError(t, err)
	defer db.Close()
	plain, err := gorm.Open(postgres.Open(dsn))
	require.NoError(t, err)
	pool, err := plain.DB()
	require.NoError(t, err)
	defer pool.Close()

	type times struct {
		Wall, Instant time.Time
		Zone          string
	}
	const query = "SELECT timestamp '2020-01-02 08:00' AS wall, timestamptz '2020-01-02 08:00' AS instant, current_setting('TimeZone') AS zone"
	var want, got times
	require.NoError(t, plain.Raw(query).Scan(&want).Error)
	require.NoError(t, openGORM(t, db.Autocommit(time.Minute).SQL(), d.engine, gorm.Config{}).DB.Raw(query).Scan(&got).Error)
	assert.Equal(t, want, got)
	assert.Equal(t, time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC), got.Wall.UTC())
}

func connectionIsOneSession(t *testing.T, d *database) {
	set, get := "SELECT set_config('app.tenant', ?, false)", "SELECT coalesce(current_setting('app.tenant', true), '')"
	if d.engine == orms.MySQL {
		set, get = "SET @tenant = ?", "SELECT coalesce(@tenant, '')"
	}
	db := openGORM(t, d.auto, d.engine, gorm.Config{}).DB.WithContext(t.Context())
	var group errgroup.Group
	for i := range 20 {
		group.Go(func() error {
			tenant := strconv.Itoa(i)
			var before, after string
			err := db.Connection(func(conn *gorm.DB) error {
				conn = conn.Session(&gorm.Session{})
				return errors.Join(conn.Raw(get).Scan(&before).Error, conn.Exec(set, tenant).Error, conn.Raw(get).Scan(&after).Error)
			})
			assert.Empty(t, before, "another's tenant was left on the connection")
			assert.Equal(t, tenant, after)
			return err
		})
	}
	assert.NoError(t, group.Wait())
}

func migratesOnAutocommit(t *testing.T, d *database) {
	type note struct {
		ID   int64
		Text string `gorm:"size:20;index"`
	}
	db := openGORM(t, d.auto, d.engine, gorm.Config{}).DB.WithContext(t.Context())
	require.NoError(t, db.AutoMigrate(&note{}))
	require.NoError(t, db.AutoMigrate(&note{}), "it finds nothing left to do")
	require.NoError(t, db.Create(&note{Text: "hello"}).Error)
	assert.Equal(t, 1, d.server.Int(t, "SELECT count(*) FROM notes"))
}
