package conformancetest

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/testsupport/conformance"
	"github.com/txbound/txbound/txn"
)

// postgres is one way to use pgxtx.
type postgres struct {
	kind                                     testsupport.Kind
	mode                                     pgx.QueryExecMode
	unconfigured, tls, pgbouncer, throughSQL bool
}

func (p postgres) target(name string) conformance.Target {
	return conformance.Target{
		Name: name, Kind: p.kind, Open: p.open, SingleReads: !p.unconfigured, HoldsWrites: true,
		TLS: p.tls, PgBouncer: p.pgbouncer, MultiStatements: true, BareContextErrors: p.throughSQL,
	}
}

func (p postgres) open(ctx context.Context, dsn string, cfg txn.Config, poolSize int) (conformance.DB, error) {
	dsn = conformance.WithParam(dsn, fmt.Sprint("pool_max_conns=", poolSize))
	dsn = conformance.WithParam(dsn, "default_query_exec_mode="+strings.ReplaceAll(p.mode.String(), " ", "_"))
	open := pgxtx.Open
	if p.unconfigured {
		open = openUnconfigured
	}
	db, err := open(ctx, dsn, cfg)
	if err != nil {
		return nil, err
	}
	return pgxDB{Runner: db, Querier: p.querier(db), db: db, way: p}, nil
}

func openUnconfigured(ctx context.Context, dsn string, cfg txn.Config) (*pgxtx.DB, error) {
	pool, err := pgxpool.New(ctx, dsn)
	if err != nil {
		return nil, err
	}
	db, err := pgxtx.New(pool, cfg)
	if err != nil {
		pool.Close()
	}
	return db, err
}

func (p postgres) querier(db *pgxtx.DB) conformance.Querier {
	if p.throughSQL {
		return sqlQuerier{db.SQL()}
	}
	return pgxQuerier{db}
}

type pgxDB struct {
	txn.Runner
	conformance.Querier
	db  *pgxtx.DB
	way postgres
}

func (d pgxDB) Autocommit(limit time.Duration) conformance.Querier {
	return d.way.querier(d.db.Autocommit(limit))
}
func (d pgxDB) Queue(ctx context.Context, sql string, args ...any) error {
	return d.db.Queue(ctx, sql, args...)
}
func (d pgxDB) Queued(limit time.Duration) conformance.Querier {
	return pgxQuerier{d.db.Autocommit(limit).Queued()}
}
func (d pgxDB) SQL(limit time.Duration) *sql.DB          { return d.db.Autocommit(limit).SQL() }
func (d pgxDB) Shutdown(ctx context.Context) error       { return d.db.Shutdown(ctx) }
func (d pgxDB) Raw() conformance.Querier                 { return pgxQuerier{d.db.Pool()} }
func (d pgxDB) CreateKeyTable(ctx context.Context) error { return d.db.CreateKeyTable(ctx) }
func (d pgxDB) Close() error                             { d.db.Close(); return nil }

type pgxQuerier struct {
	db interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		Query(context.Context, string, ...any) (pgx.Rows, error)
		QueryRow(context.Context, string, ...any) pgx.Row
	}
}

func (q pgxQuerier) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	tag, err := q.db.Exec(ctx, sql, args...)
	return tag.RowsAffected(), err
}

func (q pgxQuerier) Query(ctx context.Context, sql string, args ...any) (conformance.Rows, error) {
	return q.db.Query(ctx, sql, args...)
}

func (q pgxQuerier) QueryRow(ctx context.Context, sql string, args ...any) conformance.Row {
	return q.db.QueryRow(ctx, sql, args...)
}
