package testsupport_test

import (
	"context"
	"database/sql"
	"net/url"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

const lockRow = "SELECT id FROM items WHERE id = 1 FOR UPDATE"

func onEachKind(t *testing.T, test func(*testing.T, testsupport.Kind)) {
	t.Helper()
	t.Parallel()
	for _, kind := range testsupport.Kinds() {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func withItems(t *testing.T, db *testsupport.Database) *testsupport.Database {
	t.Helper()
	db.Exec(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
	return db
}

func countItems(t *testing.T, db *testsupport.Database) int {
	t.Helper()
	return db.Int(t, "SELECT count(*) FROM items")
}

func openPool(t *testing.T, kind testsupport.Kind, dsn string) *sql.DB {
	t.Helper()
	driver := "mysql"
	if kind.IsPostgres() {
		driver = "pgx"
	}
	pool, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

// connect opens one session with the plain driver and runs statements on it.
func connect(t *testing.T, kind testsupport.Kind, dsn string, statements ...string) *sql.Conn {
	t.Helper()
	conn, err := openPool(t, kind, dsn).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	for _, statement := range statements {
		require.NoError(t, run(t.Context(), conn, statement))
	}
	return conn
}

func run(ctx context.Context, conn *sql.Conn, statement string) error {
	_, err := conn.ExecContext(ctx, statement)
	return err
}

func inBackground(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func TestFreshDatabasesAreSeparateAndDropped(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		outer := withItems(t, testsupport.Fresh(t, kind))
		inner := withItems(t, testsupport.Fresh(t, kind))
		exists := "SELECT count(*) FROM information_schema.schemata WHERE schema_name = ?"
		if kind.IsPostgres() {
			exists = "SELECT count(*) FROM pg_database WHERE datname = $1"
		}
		assert.Equal(t, 1, outer.Int(t, exists, inner.Name))

		connect(t, kind, inner.DSN, "BEGIN", lockRow) // A session left behind must not block the drop.
		require.NoError(t, inner.Close())
		assert.Zero(t, outer.Int(t, exists, inner.Name))
		assert.Equal(t, 1, countItems(t, outer))
	})
}

func TestShorthandsGiveTheServerTheyName(t *testing.T) {
	t.Parallel()
	const major = "SELECT current_setting('server_version_num')::int / 10000"
	assert.GreaterOrEqual(t, testsupport.Postgres(t).Int(t, major), 15)
	assert.Equal(t, 15, testsupport.Fresh(t, testsupport.Postgres15).Int(t, major))
	assert.Equal(t, 18, testsupport.Fresh(t, testsupport.Postgres18).Int(t, major))
	assert.Equal(t, 0, testsupport.MySQL(t).Int(t, "SELECT version() LIKE '%MariaDB%'"))
	assert.Equal(t, 1, testsupport.MariaDB(t).Int(t, "SELECT version() LIKE '%MariaDB%'"))
}

func TestOnlyTheTLSDSNIsEncrypted(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := testsupport.Fresh(t, kind)
		cipher := func(dsn string) string {
			query := "SHOW SESSION STATUS LIKE 'Ssl_cipher'"
			if kind.IsPostgres() {
				query = "SELECT '', coalesce(cipher, '') FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
			}
			var name, value string
			require.NoError(t, openPool(t, kind, dsn).QueryRow(query).Scan(&name, &value))
			return value
		}
		assert.Empty(t, cipher(db.DSN))
		assert.NotEmpty(t, cipher(db.TLSDSN()))
		assert.NotEmpty(t, cipher(db.Proxy(t).TLSDSN()))
	})
}

func TestEnvironmentNamesTheServerInAnyForm(t *testing.T) {
	postgres, err := testsupport.Shared(testsupport.Postgres15)
	require.NoError(t, err)
	u, err := url.Parse(postgres.DSN())
	require.NoError(t, err)
	password, _ := u.User.Password()
	t.Setenv(testsupport.AnyPostgres.EnvVar(),
		"host="+u.Hostname()+" port="+u.Port()+" user="+u.User.Username()+" password='"+password+"'")
	db := testsupport.Postgres(t)
	assert.Equal(t, testsupport.AnyPostgres, db.Kind)
	assert.Equal(t, postgres.Addr(), db.Addr())

	proxy := testsupport.MariaDB(t).Proxy(t)
	cfg, err := mysql.ParseDSN(proxy.DSN)
	require.NoError(t, err)
	t.Setenv(testsupport.MariaDB1011.EnvVar(), "mysql://"+url.UserPassword(cfg.User, cfg.Passwd).String()+"@"+cfg.Addr)
	assert.Equal(t, proxy.Addr(), testsupport.MariaDB(t).Addr())

	t.Setenv(testsupport.MariaDB1011.EnvVar(), "nonsense")
	_, err = testsupport.Shared(testsupport.MariaDB1011)
	assert.ErrorContains(t, err, "TXBOUND_MARIADB_DSN")
}

func TestActivityShowsOnlyTheCodeUnderTest(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		release := db.HoldLock(t, lockRow)
		assert.Zero(t, db.Sessions(t))
		assert.Zero(t, db.Transactions(t))

		connect(t, kind, db.DSN)
		conn := connect(t, kind, db.DSN, "BEGIN")
		done := inBackground(func() error { return run(t.Context(), conn, lockRow) })
		db.AwaitRunning(t, "FOR UPDATE")
		assert.Equal(t, 2, db.Sessions(t))
		assert.Equal(t, 1, db.Running(t, "FOR UPDATE"))
		assert.Zero(t, db.Running(t, "DELETE"))

		release()
		require.NoError(t, <-done)
		assert.Equal(t, 1, db.Transactions(t))
		require.NoError(t, run(t.Context(), conn, "ROLLBACK"))
		assert.Zero(t, db.Transactions(t))
		db.AwaitIdle(t)
	})
}

func TestLockProbesSeeTheRelease(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		assert.False(t, db.LockHeld(t, lockRow))
		release := db.HoldLock(t, lockRow)
		assert.True(t, db.LockHeld(t, lockRow))

		start := time.Now()
		time.AfterFunc(50*time.Millisecond, release)
		assert.GreaterOrEqual(t, db.AwaitLockFree(t, lockRow).Sub(start), 50*time.Millisecond)
		assert.False(t, db.LockHeld(t, lockRow))
	})
}

func TestPgBouncerSharesABackendAndRestarts(t *testing.T) {
	t.Parallel()
	db := testsupport.Postgres(t)
	bouncer := db.PgBouncer(t, "default_pool_size = 1")
	first := connect(t, db.Kind, bouncer.DSN, "SELECT 1")
	connect(t, db.Kind, bouncer.Proxy(t).DSN, "SELECT 1")
	assert.Equal(t, 1, db.Sessions(t))

	require.NoError(t, bouncer.Restart(t.Context()))
	require.Error(t, run(t.Context(), first, "SELECT 1"))
	connect(t, db.Kind, bouncer.DSN, "SELECT 1")
}

func BenchmarkFresh(b *testing.B) {
	for _, kind := range testsupport.Kinds() {
		b.Run(kind.String(), func(b *testing.B) {
			server, err := testsupport.Shared(kind)
			require.NoError(b, err)
			for b.Loop() {
				db, err := server.NewDatabase(b.Context())
				require.NoError(b, err)
				db.Exec(b, "CREATE TABLE items (id int PRIMARY KEY)")
				require.NoError(b, db.Close())
			}
		})
	}
}
