package torture

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const (
	grace  = 300 * time.Millisecond
	margin = 10 * time.Millisecond
)

// An adapter is a way to use the library.
type adapter string

const (
	configured   adapter = "pgx"
	unconfigured adapter = "unconfigured"
	bounced      adapter = "pgbouncer"
	standard     adapter = "sql"
	mysqlAdapter adapter = "mysqlx"
	interpolated adapter = "interpolated"
)

func adaptersFor(kind testsupport.Kind) []adapter {
	if kind.IsPostgres() {
		return []adapter{configured, unconfigured, bounced, standard}
	}
	return []adapter{mysqlAdapter, interpolated}
}

// A client is the bank's repository, on one adapter.
type client struct {
	txn.Runner
	querier
	poolSize       int
	postSQL        [2]string // for one entry, and for two
	aloneSQL       string    // for two, with a sleep between them
	selectSQL      string    // the same, in a function
	sleepSQL       string
	tenantSQL      string
	oldCode        txn.Runner // runs callbacks in a pgx.Tx
	autocommitDB   func(limit time.Duration) *sql.DB
	returning      bool             // the server has INSERT ... RETURNING
	writers        map[shape]writer // the adapter's own ways to post
	autocommit     func(limit time.Duration) (native, throughSQL querier)
	createKeyTable func(context.Context) error
	session        sessionSQL
	pins           bool // false behind PgBouncer, which keeps no sessions
	shutdown       func(context.Context) error
	close          func()

	// borrow takes a connection from the driver's pool, and describes it.
	borrow func(context.Context) (state connState, release func(), err error)

	canceling atomic.Bool // a Shutdown whose context may end has been called
	closed    atomic.Bool // Shutdown or Close has returned
}

// A connState is what a connection's next user would inherit.
type connState struct{ settings, marks string }

func openClient(kind testsupport.Kind, a adapter, dsn string) (*client, error) {
	cfg := txn.Config{Grace: grace, Margin: margin, Observe: observe, Logger: slog.New(slog.DiscardHandler)}
	cfg.Settings, cfg.Explain = tenantSettings(kind.IsPostgres()), a == bounced || a == standard || a == interpolated
	if kind.IsPostgres() {
		return openPostgres(a, dsn, cfg)
	}
	if a == interpolated {
		config, err := mysql.ParseDSN(dsn)
		if err != nil {
			return nil, err
		}
		config.InterpolateParams, config.MultiStatements = true, true
		dsn = config.FormatDSN()
	}
	return openMySQL(kind, dsn, cfg)
}

func openPostgres(a adapter, dsn string, cfg txn.Config) (*client, error) {
	const settingsSQL = `SELECT current_user || ' ' || coalesce(current_setting('torture.tenant', true), '') || string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
			WHERE name LIKE '%timeout' OR name LIKE '%transaction%' OR name IN ('search_path', 'application_name')`
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	poolSize := 2
	if a == configured {
		poolSize = 6 // the usual route, and the cheapest, gets the most units
	}
	config.MaxConns = int32(poolSize)
	if a == bounced {
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	if a != unconfigured {
		pgxtx.Configure(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	db, err := pgxtx.New(pool, cfg)
	if err != nil {
		pool.Close()
		return nil, err
	}

	c := &client{Runner: db, poolSize: poolSize, createKeyTable: db.CreateKeyTable, shutdown: db.Shutdown, close: db.Close}
	c.session = postgresSessionSQL()
	c.pins = a != bounced
	c.postSQL = postSQL("($1, $2, $3, $4)", "($5, $6, $7, $8)")
	c.aloneSQL = c.postSQL[0] + ", ($5, $6, $7, $8 + (SELECT 0 FROM pg_sleep($9)))"
	c.selectSQL, c.tenantSQL = "SELECT transfer($1, $2, $3, $4, $5, $6, $7, $8, $9)", postgresTenantSQL
	c.sleepSQL, c.returning = "SELECT false FROM pg_sleep($1)", true
	c.autocommitDB = func(limit time.Duration) *sql.DB { return db.Autocommit(limit).SQL() }
	c.autocommit = func(limit time.Duration) (native, throughSQL querier) {
		auto := db.Autocommit(limit)
		return pgxQuerier(auto), sqlQuerier(auto.SQL())
	}
	c.borrow = func(ctx context.Context) (state connState, release func(), err error) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return state, func() {}, err
		}
		err = conn.QueryRow(ctx, "SELECT ("+settingsSQL+"), ("+c.session.look+")").Scan(&state.settings, &state.marks)
		return state, conn.Release, err
	}
	if a == standard {
		c.querier = sqlQuerier(db.SQL())
	} else {
		c.querier, c.writers = pgxQuerier(db), c.pgxWriters(db)
		c.oldCode = txRunner{db}
	}
	return c, nil
}

func openMySQL(kind testsupport.Kind, dsn string, cfg txn.Config) (*client, error) {
	const poolSize = 3
	own := "@@max_execution_time, @@transaction_isolation, @@transaction_read_only"
	if kind == testsupport.MariaDB1011 {
		own = "@@max_statement_time, @@idle_transaction_timeout, @@tx_isolation, @@in_transaction"
	}
	settingsSQL := `SELECT CONCAT_WS(' ', @@autocommit, @@innodb_lock_wait_timeout, @@lock_wait_timeout,
		@@wait_timeout, @@net_write_timeout, @txbound_deadline, @txbound_lock, @torture.tenant, ` + own + ")"

	db, err := mysqlx.Open(dsn, cfg, mysqlx.WithPoolSize(poolSize))
	if err != nil {
		return nil, err
	}
	c := &client{Runner: db, poolSize: poolSize, createKeyTable: db.CreateKeyTable, shutdown: db.Shutdown, close: func() { _ = db.Close() }}
	c.session = mysqlSessionSQL()
	c.pins = true
	c.writers = map[shape]writer{queued: func(ctx context.Context, entries []entry) error {
		return db.Queue(ctx, c.postSQL[len(entries)-1], values(entries...)...)
	}}
	c.borrow = func(ctx context.Context) (state connState, release func(), err error) {
		conn, err := db.Pool().Conn(ctx)
		if err != nil {
			return state, func() {}, err
		}
		err = conn.QueryRowContext(ctx, "SELECT ("+settingsSQL+"), ("+c.session.look+")").Scan(&state.settings, &state.marks)
		return state, func() { _ = conn.Close() }, err
	}
	c.postSQL = postSQL("(?, ?, ?, ?)", "(?, ?, ?, ?)")
	c.aloneSQL = c.postSQL[0] + ", (?, ?, ?, ? + SLEEP(?))"
	c.selectSQL, c.tenantSQL = "SELECT transfer(?, ?, ?, ?, ?, ?, ?, ?, ?)", mysqlTenantSQL
	c.autocommitDB = func(limit time.Duration) *sql.DB { return db.Autocommit(limit).SQL() }
	c.sleepSQL = "SELECT SLEEP(?)" // when interrupted, it may return 1 rather than fail
	c.querier, c.returning = sqlQuerier(db), kind == testsupport.MariaDB1011
	c.autocommit = func(limit time.Duration) (native, throughSQL querier) {
		auto := db.Autocommit(limit)
		return sqlQuerier(auto), sqlQuerier(auto.SQL())
	}
	return c, nil
}

const insertSQL = "INSERT INTO entries (unit, leg, account, amount) VALUES "

func postSQL(first, second string) [2]string {
	one := insertSQL + first
	return [2]string{one, one + ", " + second}
}

// has reports whether the adapter and its server can run units of shape s.
func (c *client) has(s shape) bool {
	if s == queued || s == batched || s == copied {
		return c.writers[s] != nil
	}
	if s == pinned {
		return c.pins
	}
	if s == pgxTx {
		return c.oldCode != nil
	}
	return c.returning || !s.scans()
}

// workers is more than the pool holds, so that units also wait and are shed.
func (c *client) workers() int { return c.poolSize * 3 / 2 }

// settings describes n connections of the pool, held at once.
func (c *client) settings(ctx context.Context, n int) (all []connState, err error) {
	for range n {
		state, release, err := c.borrow(ctx)
		defer release()
		if err != nil {
			return nil, err
		}
		all = append(all, state)
	}
	return all, nil
}

// isInterruption reports whether err is the server's answer to a cancel.
func isInterruption(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code == "57014"
	}
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && e.Number == 1317
}
