package testsupport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const pgpoolConf = `backend_clustering_mode = 'raw'
listen_addresses = '127.0.0.1'
port = %[1]s
pcp_listen_addresses = '127.0.0.1'
pcp_port = %[2]s
socket_dir = '%[3]s'
pcp_socket_dir = '%[3]s'
logdir = '%[3]s'
pid_file_name = '%[3]s/pid'
pool_passwd = '%[3]s/passwords'
backend_hostname0 = '%[4]s'
backend_port0 = %[5]s
backend_flag0 = 'ALWAYS_PRIMARY|DISALLOW_TO_FAILOVER'
failover_on_backend_error = off
failover_on_backend_shutdown = off
sr_check_period = 0
load_balance_mode = off
write_function_list = '.*'
check_temp_table = none
check_unlogged_table = off
enable_shared_relcache = off
num_init_children = 128
max_pool = 1
%[6]s
`

// Pgpool starts the installed pgpool2 on loopback in front of a PostgreSQL, and
// stops it at the test's cleanup. It runs in raw mode, and each setting is a
// further line of its configuration.
//
// It returns the server as an application sees it: the DSN and proxies of its
// databases lead through pgpool2, without TLS, and their Admin does not.
func (s *Server) Pgpool(t testing.TB, settings ...string) *Server {
	t.Helper()
	require.True(t, s.Kind.IsPostgres(), "testsupport: pgpool2 needs PostgreSQL, not %v", s.Kind)
	programs := findPrograms("pgpool")
	require.NotEmpty(t, programs, "testsupport: pgpool2 is not installed")
	host, port, err := net.SplitHostPort(s.Addr())
	require.NoError(t, err, "testsupport: pgpool2 needs a server on TCP")
	addr, listenPort, err := freeAddr()
	require.NoError(t, err)
	_, controlPort, err := freeAddr()
	require.NoError(t, err)

	// An orderly stop frees its System V memory and semaphores.
	d, err := newDaemon(os.TempDir(), account{}, "INT")
	require.NoError(t, err)
	t.Cleanup(func() {
		d.signal(os.Interrupt)
		require.NoError(t, d.remove())
	})
	d.argv = []string{programs[0], "-n", "-f", d.path("pgpool.conf"), "-F", d.path("pcp.conf")}
	require.NoError(t, errors.Join(
		d.writeFile("pgpool.conf", fmt.Sprintf(pgpoolConf, listenPort, controlPort, d.dir, host, port, strings.Join(settings, "\n"))),
		d.writeFile("passwords", s.endpoint.user+":TEXT"+s.endpoint.password+"\n"),
		d.writeFile("pcp.conf", ""),
	))
	require.NoError(t, d.start(context.Background(), s.endpoint.at(addr)))
	return s.behind(addr)
}
