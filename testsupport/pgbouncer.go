package testsupport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// PgBouncer is a private PgBouncer in transaction mode in front of one database.
// It is safe for concurrent use.
type PgBouncer struct {
	// DSN leads to the database through PgBouncer, without TLS. Before version
	// 1.21 PgBouncer breaks pgx's default query mode, so choose another.
	DSN string

	endpoint endpoint

	mu     sync.Mutex
	daemon *daemon
}

// PgBouncer is [Database.NewPgBouncer] for a test: it is stopped at its cleanup.
func (d *Database) PgBouncer(t testing.TB, settings ...string) *PgBouncer {
	t.Helper()
	b, err := d.NewPgBouncer(context.Background(), settings...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Stop()) })
	return b
}

// NewPgBouncer starts the installed pgbouncer on a free loopback port. Each
// setting is a line of its configuration, such as "default_pool_size = 1". It is
// removed by [PgBouncer.Stop] or when this process ends.
func (d *Database) NewPgBouncer(ctx context.Context, settings ...string) (*PgBouncer, error) {
	if !d.Kind.IsPostgres() {
		return nil, fmt.Errorf("testsupport: PgBouncer needs PostgreSQL, not %v", d.Kind)
	}
	programs := findPrograms("pgbouncer")
	if len(programs) == 0 {
		return nil, errors.New("testsupport: pgbouncer is not installed")
	}
	daemon, err := newDaemon(os.TempDir(), unprivileged(programs[0]), "KILL")
	if err != nil {
		return nil, fmt.Errorf("testsupport: start PgBouncer: %w", err)
	}
	daemon.argv = []string{programs[0], "pgbouncer.ini"}
	b := &PgBouncer{daemon: daemon}
	if err := b.start(ctx, d.endpoint, settings); err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: start PgBouncer: %w", err), b.Stop())
	}
	return b, nil
}

func (b *PgBouncer) start(ctx context.Context, server endpoint, settings []string) error {
	addr, listenPort, err := freeAddr()
	if err != nil {
		return err
	}
	b.endpoint = server.at(addr)
	b.DSN = b.endpoint.dsn()

	host, port, err := net.SplitHostPort(server.addr)
	if err != nil {
		host, port = filepath.Dir(server.addr), strings.TrimPrefix(filepath.Ext(server.addr), ".")
	}
	authType := "md5"
	if server.password == "" {
		authType = "trust"
	}
	conf := fmt.Sprintf(`[databases]
%s = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = %s
auth_file = users.txt
pool_mode = transaction
max_client_conn = 1000
server_tls_sslmode = disable
server_login_retry = 0.1
log_connections = 0
log_disconnections = 0
%s
`, server.database, host, port, listenPort, authType, strings.Join(settings, "\n"))
	quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	users := quote(server.user) + " " + quote(server.password) + "\n"
	if err := errors.Join(b.daemon.writeFile("pgbouncer.ini", conf), b.daemon.writeFile("users.txt", users)); err != nil {
		return err
	}
	return b.daemon.start(ctx, b.endpoint)
}

// Addr returns PgBouncer's host:port, for [Proxy.Retarget].
func (b *PgBouncer) Addr() string { return b.endpoint.addr }

// Restart kills PgBouncer, which cuts all its connections, and starts it again on the same port.
func (b *PgBouncer) Restart(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.daemon.kill()
	if err := b.daemon.start(ctx, b.endpoint); err != nil {
		return fmt.Errorf("testsupport: restart PgBouncer: %w", err)
	}
	return nil
}

// Stop kills PgBouncer and deletes its files. A second call does nothing.
func (b *PgBouncer) Stop() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.daemon.remove()
}

// Proxy starts a proxy in front of PgBouncer, and closes it at the test's cleanup.
func (b *PgBouncer) Proxy(t testing.TB) *Proxy {
	t.Helper()
	return testProxy(t, b.endpoint)
}
