package testsupport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Options configures a private server. The zero value gives a fast one.
type Options struct {
	// Settings are the server's own, by name, such as "shared_buffers" or
	// "innodb_lock_wait_timeout". They override this package's choices.
	Settings map[string]string

	// Durable keeps the data on disk and flushes each commit. Without it,
	// commits survive [Server.Crash] but not a crash of the machine.
	Durable bool
}

// over returns o with its settings on top of base, which it takes.
func (o Options) over(base map[string]string) Options {
	maps.Copy(base, o.Settings)
	o.Settings = base
	return o
}

// Server is a running database server. It is safe for concurrent use.
type Server struct {
	// Kind is what the server is.
	Kind Kind

	endpoint endpoint
	front    string  // the balancer or pooler that clients connect to, if any
	node     *Server // the server behind front
	shared   bool    // others rely on it, so it is never stopped or crashed

	mu        sync.Mutex
	daemon    *daemon      // nil unless run from installed binaries
	terminate func() error // nil unless in a container
	down      bool
}

// password is the same for all private servers of a process, so that one DSN
// works on each server behind a proxy.
var password = sync.OnceValue(rand.Text)

// Start starts a private server from installed binaries on a free loopback
// port, or else in a container if the program imports testsupport/containers.
// It is removed by [Server.Stop] or when this process ends, however it ends.
// The ctx governs only the start.
func Start(ctx context.Context, kind Kind, opts Options) (*Server, error) {
	if err := kind.check(); err != nil {
		return nil, err
	}
	kind = kind.firstPostgres(Kind.installed)
	s := &Server{Kind: kind, endpoint: endpoint{kind: kind, user: "root", password: password()}}
	if kind.IsPostgres() {
		s.endpoint.user, s.endpoint.database = "postgres", "postgres"
	}

	var err error
	switch program := findServer(kind); {
	case program == "":
		err = s.startContainer(ctx, opts)
	case kind.IsPostgres():
		err = s.startPostgres(ctx, program, opts)
	default:
		err = s.startMySQL(ctx, program, opts)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: start %v: %w", kind, err), s.Stop())
	}
	return s, nil
}

// startForTests leaves real logins to [Start], whose callers may be timing them.
func startForTests(ctx context.Context, kind Kind, opts Options) (*Server, error) {
	s, err := Start(ctx, kind, opts)
	if err != nil || !kind.IsPostgres() {
		return s, err
	}
	if err := s.cheapenLogin(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: start %v: %w", kind, err), s.Stop())
	}
	return s, nil
}

// Private is [Start] for a test: the server is stopped at its cleanup, and a
// PostgreSQL login takes one round of hashing.
func Private(t testing.TB, kind Kind, opts Options) *Server {
	t.Helper()
	s, err := startForTests(context.Background(), kind, opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Stop()) })
	return s
}

var sharedServers sync.Map // Kind to func() (*Server, error)

// Shared returns the server of this kind that the whole process shares: the one
// named by [Kind.EnvVar], else a private one that is started on first use and
// tuned for many short tests. It lives as long as the process.
func Shared(kind Kind) (*Server, error) {
	if err := kind.check(); err != nil {
		return nil, err
	}
	if !kind.inEnvironment() {
		kind = kind.firstPostgres(Kind.inEnvironment).firstPostgres(Kind.installed)
	}
	if dsn := os.Getenv(kind.EnvVar()); dsn != "" {
		e, err := parseEndpoint(kind, dsn)
		if err != nil {
			return nil, fmt.Errorf("testsupport: %s: %w", kind.EnvVar(), err)
		}
		return &Server{Kind: kind, endpoint: e, shared: true}, nil
	}
	start, _ := sharedServers.LoadOrStore(kind, sync.OnceValues(func() (*Server, error) {
		return startShared(context.Background(), kind)
	}))
	return start.(func() (*Server, error))()
}

func startShared(ctx context.Context, kind Kind) (*Server, error) {
	var opts Options
	if kind.IsPostgres() {
		opts.Settings = map[string]string{"deadlock_timeout": "50ms", "jit": "off"}
	}
	s, err := startForTests(ctx, kind, opts)
	if err != nil {
		return nil, err
	}
	s.shared = true
	return s, nil
}

// behind returns s as its clients see it through a balancer or pooler at addr.
func (s *Server) behind(addr string) *Server {
	return &Server{Kind: s.Kind, endpoint: s.endpoint, front: addr, node: s, shared: true}
}

// Addr returns the server's host:port or socket path, for [Proxy.Retarget].
func (s *Server) Addr() string { return cmp.Or(s.front, s.endpoint.addr) }

// DSN returns an administrator's DSN without TLS, fit for [Kind.EnvVar].
func (s *Server) DSN() string { return s.endpoint.at(s.Addr()).dsn() }

// Stop stops a private server and deletes its data. It does nothing to a shared
// server, or when called again.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shared {
		return nil
	}
	s.down = true
	if terminate := s.terminate; terminate != nil {
		s.terminate = nil
		return terminate()
	}
	if s.daemon == nil {
		return nil
	}
	if s.Kind.IsPostgres() {
		s.stopPostgres()
	}
	return s.daemon.remove()
}

// Crash kills every process of the server with SIGKILL and waits until they are
// gone. The data stays for [Server.Restart]. Both need installed binaries.
//
// Rarely, MariaDB 10.11 killed amid concurrent writes cannot restart: it writes
// the last block of its redo log while sessions append to it, which can lose the
// end marker, and recovery then replays stale records. A log in /dev/shm is
// mapped, not written, and is safe. It goes there if [Options.Durable] is off
// and 4 GiB are free.
func (s *Server) Crash() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOwned("crash"); err != nil {
		return err
	}
	s.daemon.kill()
	s.down = true
	return nil
}

// Restart starts the server again on the same port and data, and waits until it
// has recovered. A server that is still running is crashed first.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOwned("restart"); err != nil {
		return err
	}
	s.daemon.kill()
	err := s.daemon.start(ctx, s.endpoint)
	if s.down = err != nil; s.down {
		return fmt.Errorf("testsupport: restart %v: %w", s.Kind, err)
	}
	return nil
}

func (s *Server) checkOwned(verb string) error {
	if s.shared || s.daemon == nil {
		return fmt.Errorf("testsupport: cannot %s this %v: that needs a server from Start, run from installed binaries", verb, s.Kind)
	}
	return nil
}

func (s *Server) isDown() bool {
	if s.node != nil {
		return s.node.isDown()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down
}
