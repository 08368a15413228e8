package calls

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	timeout  = 5 * time.Minute
	poolSize = 16
)

var (
	unitSpec = txn.Spec{Name: "unit", Timeout: timeout}
	stepSpec = txn.Spec{Name: "step", Nest: txn.Savepoint}
)

type pgxQuerier interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
}

type sqlQuerier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// A handle is what repository code is given. One of its queriers is set.
type handle struct {
	pgx    pgxQuerier
	sql    sqlQuerier
	runner txn.Runner // nil for the plain driver
}

// A body is the work of one transaction.
type body func(context.Context, handle) error

// A side is txbound or the plain driver.
type side struct {
	name  string
	inTx  func(body) error
	alone func(body) error // with each statement committing by itself
}

// A pair is an adapter and its plain driver on one database, which has the
// table numbers (n, word) and an empty table sink (n).
type pair struct {
	plain, ours side
	server      *testsupport.Database
	runner      txn.Runner
	config      txn.Config
	arg         string // the first placeholder
}

type adapter struct {
	name string
	kind testsupport.Kind
	open func(testing.TB, *pair)
}

var (
	native   = adapter{"pgx", testsupport.Postgres18, openPgx}
	adapters = []adapter{native, {"pgx-sql", testsupport.Postgres18, openPgxSQL},
		{"mysql", testsupport.MySQL84, openMySQL(defaultDSN)}, {"mariadb", testsupport.MariaDB1011, openMySQL(defaultDSN)},
		{"mysql-flags", testsupport.MySQL84, openMySQL(bothFlags)}, {"mariadb-flags", testsupport.MariaDB1011, openMySQL(bothFlags)}}
)

func (a adapter) pair(t testing.TB, rows int) *pair {
	p := &pair{server: testsupport.Fresh(t, a.kind), arg: "?"}
	if a.kind.IsPostgres() {
		p.arg = "$1"
		p.server.Exec(t, "ALTER DATABASE "+p.server.Name+" SET synchronous_commit = off")
	}
	p.server.Exec(t, `CREATE TABLE sink (n int); CREATE TABLE numbers (n int PRIMARY KEY, word varchar(40));
		INSERT INTO numbers VALUES (1, 'a word or two of ordinary text')`)
	for have := 1; have < rows; have *= 2 {
		p.server.Exec(t, fmt.Sprintf("INSERT INTO numbers SELECT n + %d, word FROM numbers WHERE n <= %d", have, rows-have))
	}
	if a.kind.IsPostgres() {
		p.server.Exec(t, "VACUUM ANALYZE numbers")
	}
	a.open(t, p)
	return p
}

func (p *pair) setOurs(inUnit, autocommit handle) {
	p.runner = inUnit.runner
	p.ours = side{"txbound",
		func(work body) error {
			return inUnit.runner.RunInTx(context.Background(), unitSpec, func(ctx context.Context) error { return work(ctx, inUnit) })
		},
		func(work body) error { return work(context.Background(), autocommit) }}
}

func (p *pair) setPlain(pool handle, inTx func(context.Context, body) error) {
	timed := func(run func(context.Context, body) error) func(body) error {
		return func(work body) error {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			return run(ctx, work)
		}
	}
	p.plain = side{"plain", timed(inTx), timed(func(ctx context.Context, work body) error { return work(ctx, pool) })}
}

func (p *pair) setPlainSQL(t testing.TB, db *sql.DB) {
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	p.setPlain(handle{sql: db}, func(ctx context.Context, work body) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := work(ctx, handle{sql: tx}); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func (p *pair) poolDSN() string { return fmt.Sprint(p.server.TLSDSN(), "&pool_max_conns=", poolSize) }

func openPgxtx(t testing.TB, p *pair) *pgxtx.DB {
	db, err := pgxtx.Open(t.Context(), p.poolDSN(), p.config)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	require.NoError(t, db.CreateKeyTable(t.Context()))
	return db
}

func openPgx(t testing.TB, p *pair) {
	db := openPgxtx(t, p)
	p.setOurs(handle{pgx: db, runner: db}, handle{pgx: db.Autocommit(timeout)})
	pool, err := pgxpool.New(context.Background(), p.poolDSN())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	p.setPlain(handle{pgx: pool}, func(ctx context.Context, work body) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return work(ctx, handle{pgx: tx}) })
	})
}

func openPgxSQL(t testing.TB, p *pair) {
	db := openPgxtx(t, p)
	p.setOurs(handle{sql: db.SQL(), runner: db}, handle{sql: db.Autocommit(timeout).SQL()})
	config, err := pgx.ParseConfig(p.server.TLSDSN())
	require.NoError(t, err)
	p.setPlainSQL(t, stdlib.OpenDB(*config))
}

func bothFlags(c *mysql.Config) { c.MultiStatements, c.InterpolateParams = true, true }

func defaultDSN(*mysql.Config) {}

func openMySQL(adjust func(*mysql.Config)) func(testing.TB, *pair) {
	return func(t testing.TB, p *pair) {
		config, err := mysql.ParseDSN(p.server.DSN)
		require.NoError(t, err)
		adjust(config)
		db, err := mysqlx.Open(config.FormatDSN(), p.config, mysqlx.WithPoolSize(poolSize))
		require.NoError(t, err)
		t.Cleanup(func() { db.Close() })
		require.NoError(t, db.CreateKeyTable(t.Context()))
		p.setOurs(handle{sql: db, runner: db}, handle{sql: db.Autocommit(timeout)})
		plain, err := sql.Open("mysql", config.FormatDSN())
		require.NoError(t, err)
		p.setPlainSQL(t, plain)
	}
}
