package mysqlx_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(new(mysql.NopLogger)) // the tests break connections on purpose
	goleak.VerifyTestMain(m)
}

var (
	long  = txn.Spec{Name: "long", Timeout: time.Minute}
	short = txn.Spec{Name: "short", Timeout: 400 * time.Millisecond}
)

// A fixture is a DB with one connection, behind a proxy, on a database with the
// table t (id, v).
type fixture struct {
	*mysqlx.DB
	t        *testing.T
	mariadb  bool
	server   *testsupport.Database
	proxy    *testsupport.Proxy
	grace    time.Duration
	settings map[string]string
	explain  bool
	report   txn.Report // the latest
}

func onBothServers(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, kind := range []testsupport.Kind{testsupport.MySQL84, testsupport.MariaDB1011} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, kind))
		})
	}
}

func newFixture(t *testing.T, kind testsupport.Kind) *fixture {
	f := &fixture{t: t, mariadb: kind == testsupport.MariaDB1011, server: testsupport.Fresh(t, kind), grace: 10 * time.Second}
	f.server.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(100))")
	f.proxy = f.server.Proxy(t)
	f.open(f.proxy.DSN)
	return f
}

func (f *fixture) config() txn.Config {
	settings := func(context.Context) (map[string]string, error) { return f.settings, nil }
	return txn.Config{Grace: f.grace, Settings: settings, Explain: f.explain, Logger: slog.New(slog.DiscardHandler), Observe: func(_ context.Context, r txn.Report) {
		if r.Outcome != txn.Stuck {
			f.report = r
		}
	}}
}

// open replaces the fixture's DB, and connects it.
func (f *fixture) open(dsn string, options ...mysqlx.Option) {
	db, err := mysqlx.Open(dsn, f.config(), append([]mysqlx.Option{mysqlx.WithPoolSize(1)}, options...)...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, db.Close()) })
	require.NoError(f.t, db.Pool().PingContext(f.t.Context()))
	f.DB = db
}

// dsn is the proxy's DSN, adjusted.
func (f *fixture) dsn(adjust func(*mysql.Config)) string {
	cfg, err := mysql.ParseDSN(f.proxy.DSN)
	require.NoError(f.t, err)
	adjust(cfg)
	return cfg.FormatDSN()
}

func (f *fixture) run(spec txn.Spec, fn func(context.Context) error) error {
	return f.RunInTx(f.t.Context(), spec, fn)
}

func (f *fixture) exec(ctx context.Context, query string, args ...any) error {
	_, err := f.ExecContext(ctx, query, args...)
	return err
}

// cancelDuring runs a unit whose caller leaves once the server is running text.
func (f *fixture) cancelDuring(text string, fn func(context.Context) error) error {
	ctx, cancel := context.WithCancel(f.t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- f.RunInTx(ctx, long, fn) }()
	f.server.AwaitRunning(f.t, text)
	cancel()
	return <-result
}

// stored lists t's rows as another session sees them.
func (f *fixture) stored() string {
	var rows string
	require.NoError(f.t, f.server.Admin.QueryRow("SELECT COALESCE(GROUP_CONCAT(id, '=', v ORDER BY id SEPARATOR ' '), '') FROM t").Scan(&rows))
	return rows
}

// ask returns the one value of a query that runs directly on the pool.
func (f *fixture) ask(query string) string {
	var value sql.NullString
	require.NoError(f.t, f.Pool().QueryRow(query).Scan(&value))
	return value.String
}

const insert = "INSERT INTO t VALUES (?, ?)"

func number(err error) int {
	if myErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return int(myErr.Number)
	}
	return 0
}
