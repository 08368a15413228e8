package testsupport_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

const generous = 30 * time.Second

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}

// folderOf returns the temporary folder of a private server.
func folderOf(t *testing.T, db *testsupport.Database) string {
	t.Helper()
	query := "SELECT @@datadir"
	if db.Kind.IsPostgres() {
		query = "SHOW data_directory"
	}
	var data string
	require.NoError(t, db.Admin.QueryRow(query).Scan(&data))
	require.DirExists(t, data)
	return filepath.Dir(filepath.Clean(data))
}

func TestCrashKeepsOnlyWhatWasCommitted(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		server := testsupport.Private(t, kind, testsupport.Options{Settings: map[string]string{"max_connections": "77"}})
		db := withItems(t, server.Fresh(t))
		conn := connect(t, kind, db.DSN, "BEGIN", "INSERT INTO items VALUES (2)")

		require.NoError(t, server.Crash())
		assert.False(t, listening(server.Addr()))
		require.Error(t, run(t.Context(), conn, "COMMIT"))
		require.NoError(t, server.Restart(t.Context()))
		assert.Equal(t, 1, countItems(t, db))
		setting := "SELECT @@max_connections"
		if kind.IsPostgres() {
			setting = "SHOW max_connections"
		}
		assert.Equal(t, 77, db.Int(t, setting))

		folder := folderOf(t, db)
		require.NoError(t, server.Stop())
		assert.False(t, listening(server.Addr()))
		assert.NoDirExists(t, folder)
		assert.ErrorContains(t, server.Restart(t.Context()), "stopped for good")
	})
}

func TestFailoverToAStandby(t *testing.T) {
	t.Parallel()
	primary := testsupport.Private(t, testsupport.Postgres18, testsupport.Options{})
	db := withItems(t, primary.Fresh(t))
	standby, err := primary.Standby(t.Context())
	require.NoError(t, err)
	defer func() { require.NoError(t, standby.Stop()) }()
	assert.Equal(t, 1, db.Int(t, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'"))
	proxy := db.Proxy(t)
	connect(t, db.Kind, proxy.DSN, "INSERT INTO items VALUES (2)")

	require.NoError(t, primary.Crash())
	require.NoError(t, standby.Promote(t.Context()))
	proxy.Retarget(standby.Addr())
	connect(t, db.Kind, proxy.DSN, "INSERT INTO items VALUES (3)")

	promoted, err := standby.OpenDatabase(t.Context(), db.Name)
	require.NoError(t, err)
	defer func() { require.NoError(t, promoted.Close()) }()
	assert.Equal(t, 3, countItems(t, promoted))
}

func TestDurableServerFlushes(t *testing.T) {
	t.Parallel()
	db := testsupport.Private(t, testsupport.AnyPostgres, testsupport.Options{Durable: true}).Fresh(t)
	assert.Equal(t, 1, db.Int(t, "SELECT current_setting('fsync')::bool::int"))
}

// At 4096 rounds under the race detector, reconnecting can take all of a busy
// machine, so that units time out and lose yet more connections.
func TestLoginsInTestsAreCheap(t *testing.T) {
	t.Parallel()
	server := testsupport.Private(t, testsupport.AnyPostgres, testsupport.Options{})
	assert.Equal(t, 1, server.Fresh(t).Int(t,
		`SELECT substring(rolpassword FROM '^SCRAM-SHA-256\$(\d+):')::int FROM pg_authid WHERE rolname = current_user`))
}

func TestServerGoesWithAKilledProcess(t *testing.T) {
	const childVar = "TESTSUPPORT_CHILD"
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		if os.Getenv(childVar) != "" {
			db := testsupport.Private(t, kind, testsupport.Options{}).Fresh(t)
			fmt.Printf("%s %q\n", db.Addr(), folderOf(t, db))
			_, _ = io.Copy(io.Discard, os.Stdin)
			return
		}
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
		child.Env = append(os.Environ(), childVar+"=1")
		stdin, err := child.StdinPipe()
		require.NoError(t, err)
		defer stdin.Close()
		stdout, err := child.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		var addr, folder string
		_, err = fmt.Fscanf(bufio.NewReader(stdout), "%s %q", &addr, &folder)
		require.NoError(t, err)
		require.True(t, listening(addr))

		require.NoError(t, child.Process.Kill())
		require.Error(t, child.Wait())
		assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.NoDirExists(t, folder) }, generous, 10*time.Millisecond)
		assert.False(t, listening(addr))
	})
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	_, err := testsupport.Start(t.Context(), 0, testsupport.Options{})
	assert.ErrorContains(t, err, "unknown server kind")
	_, err = testsupport.Start(t.Context(), testsupport.MariaDB1011, testsupport.Options{Settings: map[string]string{"no_such_setting": "1"}})
	assert.ErrorContains(t, err, "unknown variable 'no_such_setting=1'")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = testsupport.Start(ended, testsupport.Postgres15, testsupport.Options{})
	assert.ErrorIs(t, err, context.Canceled)

	shared, err := testsupport.Shared(testsupport.MariaDB1011)
	require.NoError(t, err)
	assert.ErrorContains(t, shared.Crash(), "needs a server from Start")
	_, err = shared.Standby(t.Context())
	assert.ErrorContains(t, err, "needs PostgreSQL")
	_, err = shared.OpenDatabase(t.Context(), "not plain")
	assert.ErrorContains(t, err, "database name")
	require.NoError(t, shared.Stop())
	_, err = shared.Fresh(t).NewPgBouncer(t.Context())
	assert.ErrorContains(t, err, "needs PostgreSQL")
}

func BenchmarkStart(b *testing.B) {
	for _, kind := range testsupport.Kinds() {
		b.Run(kind.String(), func(b *testing.B) {
			for b.Loop() {
				server, err := testsupport.Start(b.Context(), kind, testsupport.Options{})
				require.NoError(b, err)
				require.NoError(b, server.Stop())
			}
		})
	}
}
