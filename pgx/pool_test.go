package pgxtx_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// refuser answers every login with an error, and returns its DSN.
func refuser(t *testing.T, code, message string) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	done := make(chan struct{})
	t.Cleanup(func() { _ = listener.Close(); <-done })
	go func() {
		defer close(done)
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if len(readMessage(client, 4)) == 8 { // a request for TLS
				_, _ = client.Write([]byte("N"))
			} else {
				_, _ = client.Write(encode(&pgproto3.ErrorResponse{Severity: "FATAL", Code: code, Message: message}))
			}
			_ = client.Close()
		}
	}()
	return fmt.Sprintf("postgres://me@%s/shop?", listener.Addr())
}

func TestMistakeInTheConfigurationIsToldFromAnOutage(t *testing.T) {
	t.Parallel()
	server := testsupport.Postgres(t)
	gone := server.Proxy(t)
	gone.Close()
	bouncer := server.PgBouncer(t).DSN
	for dsn, mistake := range map[string]bool{
		server.DSN + "&password=wrong":                                      true,
		server.DSN + "&dbname=missing":                                      true,
		server.DSN + "&no_such_setting=1":                                   true,
		server.DSN + "&sslmode=verify-full":                                 true,
		server.DSN + "&sslmode=verify-ca&sslrootcert=" + certificateFile(t): true,
		bouncer + "&dbname=missing":                                         true,
		bouncer + "&no_such_setting=1":                                      true,
		refuser(t, "28000", "no pg_hba.conf entry"):                         true,
		refuser(t, "57P03", "starting up") + "sslmode=require":              true,
		refuser(t, "57P03", "starting up"):                                  false,
		refuser(t, "53300", "too many clients"):                             false,
		refuser(t, "08P01", "no more connections allowed"):                  false,
		gone.DSN: false,
	} {
		_, opening := pgxtx.Open(t.Context(), dsn, txn.Config{})
		pool, err := pgxpool.New(t.Context(), dsn)
		require.NoError(t, err)
		db, err := pgxtx.New(pool, txn.Config{})
		require.NoError(t, err)
		_, running := db.Autocommit(time.Second).Exec(t.Context(), "SELECT 1")
		db.Close()
		for _, err := range []error{opening, running} {
			assert.Equal(t, mistake, errors.Is(err, txn.ErrConfig), "%v", err)
			assert.Equal(t, !mistake, errors.Is(err, txn.ErrUnavailable), "%v", err)
		}
	}
}

func TestSessionEndedWhileIdleCostsNoUnit(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		for _, dsn := range []string{f.server.DSN, f.server.TLSDSN()} {
			auto := f.connect(dsn).Autocommit(time.Minute)
			var pid int
			require.NoError(t, auto.QueryRow(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
			f.server.Exec(t, "SELECT pg_terminate_backend($1, 60000)", pid)
			_, err := auto.Exec(t.Context(), "SELECT 1")
			require.NoError(t, err)
		}
	})
}

func TestPoolThatWeDidNotConfigureStillDropsWhatIsLongUnused(t *testing.T) {
	t.Parallel()
	f := open(t, route{kind: defaultRoute.kind, mode: defaultRoute.mode, unconfigured: true}, func(c *pgxpool.Config) {
		c.ShouldPing, c.MaxConnIdleTime = nil, 500*time.Millisecond
	})
	time.Sleep(time.Second)
	require.NoError(t, f.Autocommit(time.Minute).Queue(t.Context(), insert, 1, "a"))
	assert.EqualValues(t, 2, f.Pool().Stat().NewConnsCount())
}

func TestSessionThatTurnsReadOnlyFailsOneUnit(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	write := func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }

	err := f.run(long, func(ctx context.Context) error {
		return errors.Join(f.exec(ctx, "SET TRANSACTION READ ONLY"), write(ctx))
	})
	require.ErrorContains(t, err, "25006")
	require.NotErrorIs(t, err, txn.ErrUnavailable, "the unit itself asked for it")

	// As after a failover, the open connection refuses writes and a new one takes them.
	_, err = f.Pool().Exec(t.Context(), "SET default_transaction_read_only = on")
	require.NoError(t, err)
	require.ErrorIs(t, f.run(long, write), txn.ErrUnavailable)
	require.NoError(t, f.run(long, write))

	f.DB = f.connect(f.server.DSN + "&default_transaction_read_only=on")
	err = f.run(long, write)
	require.ErrorContains(t, err, "25006")
	require.NotErrorIs(t, err, txn.ErrUnavailable, "this pool has never reached a primary")
}

func TestOutdatedPlanIsRetried(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		read := func(ctx context.Context) error { return f.exec(ctx, "SELECT * FROM t WHERE id = $1", 1) }
		require.NoError(t, f.run(long, read))
		f.server.Exec(t, "ALTER TABLE t ADD COLUMN extra int")
		require.NoError(t, f.run(txn.Spec{Timeout: time.Minute, Attempts: 2}, read))
	})
}
