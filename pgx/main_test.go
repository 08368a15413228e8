package pgxtx_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	long  = txn.Spec{Name: "long", Timeout: time.Minute}
	short = txn.Spec{Name: "short", Timeout: 400 * time.Millisecond}
	step  = txn.Spec{Name: "step", Nest: txn.Savepoint}
)

// A route is one way to reach a server.
type route struct {
	kind         testsupport.Kind
	mode         pgx.QueryExecMode
	unconfigured bool
}

func (r route) String() string {
	return fmt.Sprintf("%v,%v,unconfigured=%v", r.kind, r.mode, r.unconfigured)
}

var (
	defaultRoute = route{kind: testsupport.Postgres18, mode: pgx.QueryExecModeCacheStatement}

	routes = []route{
		defaultRoute,
		{testsupport.Postgres15, pgx.QueryExecModeCacheDescribe, false},
		{testsupport.Postgres18, pgx.QueryExecModeDescribeExec, false},
		{testsupport.Postgres15, pgx.QueryExecModeExec, false},
		{testsupport.Postgres18, pgx.QueryExecModeSimpleProtocol, false},
		{testsupport.Postgres15, pgx.QueryExecModeCacheStatement, true},
	}
)

// A fixture is a DB with one connection, behind a proxy, on a database with the
// table t (id, v).
type fixture struct {
	*pgxtx.DB
	route
	t      *testing.T
	server *testsupport.Database
	proxy  *testsupport.Proxy
	trace  *tracer
}

func onEveryRoute(t *testing.T, test func(*testing.T, *fixture)) { onRoutes(t, test, routes...) }

// onBothVersions keeps to pgx's default mode.
func onBothVersions(t *testing.T, test func(*testing.T, *fixture)) {
	onRoutes(t, test, defaultRoute, route{kind: testsupport.Postgres15, mode: defaultRoute.mode})
}

func onRoutes(t *testing.T, test func(*testing.T, *fixture), routes ...route) {
	t.Parallel()
	for _, r := range routes {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			test(t, open(t, r))
		})
	}
}

func open(t *testing.T, r route, adjust ...func(*pgxpool.Config)) *fixture {
	f := &fixture{route: r, t: t, server: testsupport.Fresh(t, r.kind), trace: new(tracer)}
	f.server.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, v text)")
	f.proxy = f.server.Proxy(t)
	f.DB = f.connect(f.proxy.DSN, adjust...)
	return f
}

func (f *fixture) connect(dsn string, adjust ...func(*pgxpool.Config)) *pgxtx.DB {
	config, err := pgxpool.ParseConfig(dsn)
	require.NoError(f.t, err)
	config.MaxConns, config.ConnConfig.DefaultQueryExecMode, config.ConnConfig.Tracer = 1, f.mode, f.trace
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	for _, a := range adjust {
		a(config)
	}
	if !f.unconfigured {
		pgxtx.Configure(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(f.t, err)
	db, err := pgxtx.New(pool, txn.Config{Grace: 10 * time.Second})
	require.NoError(f.t, err)
	f.t.Cleanup(db.Close)
	_, err = db.Autocommit(time.Minute).Exec(f.t.Context(), "SELECT 1")
	require.NoError(f.t, err)
	return db
}

func (f *fixture) run(spec txn.Spec, fn func(context.Context) error) error {
	return f.RunInTx(f.t.Context(), spec, fn)
}

func (f *fixture) exec(ctx context.Context, sql string, args ...any) error {
	_, err := f.Exec(ctx, sql, args...)
	return err
}

// stored lists t's rows as another session sees them.
func (f *fixture) stored() string {
	var rows string
	require.NoError(f.t, f.server.Admin.QueryRow("SELECT coalesce(string_agg(id || '=' || v, ' ' ORDER BY id), '') FROM t").Scan(&rows))
	return rows
}

// requireSameConnection checks that the one connection still serves units.
func (f *fixture) requireSameConnection() {
	f.t.Helper()
	require.NoError(f.t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "SELECT $1::int", 1) }))
	require.EqualValues(f.t, 1, f.Pool().Stat().NewConnsCount())
}

const insert = "INSERT INTO t VALUES ($1, $2)"

// A tracer writes down the calls of pgx's tracer interfaces.
type tracer struct {
	mu     sync.Mutex
	events []string
}

func (tr *tracer) add(event string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.events = append(tr.events, event)
}

func (tr *tracer) take() []string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	events := tr.events
	tr.events = nil
	return events
}

func (tr *tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, d pgx.TraceQueryStartData) context.Context {
	tr.add(fmt.Sprintf("query %s %v", d.SQL, d.Args))
	return ctx
}

func (tr *tracer) TraceQueryEnd(_ context.Context, _ *pgx.Conn, d pgx.TraceQueryEndData) {
	tr.add(fmt.Sprintf("query end %s %v", d.CommandTag, d.Err))
}

func (tr *tracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, d pgx.TraceBatchStartData) context.Context {
	tr.add(fmt.Sprintf("batch of %d", d.Batch.Len()))
	return ctx
}

func (tr *tracer) TraceBatchQuery(_ context.Context, _ *pgx.Conn, d pgx.TraceBatchQueryData) {
	tr.add(fmt.Sprintf("batch query %s %v %s %v", d.SQL, d.Args, d.CommandTag, d.Err != nil))
}

func (tr *tracer) TraceBatchEnd(_ context.Context, _ *pgx.Conn, d pgx.TraceBatchEndData) {
	tr.add(fmt.Sprintf("batch end %v", d.Err != nil))
}
