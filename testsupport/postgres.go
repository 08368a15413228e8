package testsupport

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/txbound/txbound/internal/testcert"
)

// initdbFlags make the same cluster whatever the locale of the machine or image.
var initdbFlags = []string{"--no-sync", "--encoding=UTF8", "--locale=C"}

// postgresConf returns the settings as lines of postgresql.conf. There, unlike on
// the command line, ALTER SYSTEM can override them and a standby inherits them.
func postgresConf(opts Options) string {
	settings := map[string]string{
		"max_connections": "500",
		"timezone":        "UTC",
		"log_checkpoints": "off",
		"ssl":             "on",
		"ssl_cert_file":   "server.pem",
		"ssl_key_file":    "server.pem",
		// In the data folder, so that a crash leaves nothing outside it.
		"dynamic_shared_memory_type": "mmap",
	}
	if !opts.Durable {
		settings["fsync"] = "off"
		settings["full_page_writes"] = "off"
	}
	var conf strings.Builder
	// The last line wins, however the caller spells a name.
	for _, group := range []map[string]string{settings, opts.Settings} {
		for name, value := range group {
			fmt.Fprintf(&conf, "%s = '%s'\n", name, strings.ReplaceAll(value, "'", "''"))
		}
	}
	return conf.String()
}

func (s *Server) startPostgres(ctx context.Context, program string, opts Options) error {
	if err := s.preparePostgres(program, scratchDir(opts.Durable)); err != nil {
		return err
	}
	d := s.daemon
	if err := d.writeFile("password", s.endpoint.password); err != nil {
		return err
	}
	initdb := []string{filepath.Join(filepath.Dir(program), "initdb"), "--pgdata=data",
		"--username=" + s.endpoint.user, "--pwfile=password", "--auth=scram-sha-256"}
	if err := d.run(ctx, append(initdb, initdbFlags...)...); err != nil {
		return err
	}
	certificate, err := testcert.SelfSigned()
	if err != nil {
		return err
	}
	conf := "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n" + postgresConf(opts)
	if err := errors.Join(d.writeFile("data/server.pem", certificate), d.writeFile("data/postgresql.conf", conf)); err != nil {
		return err
	}
	return d.start(ctx, s.endpoint)
}

// preparePostgres gives s a port, a folder and a command line, but no data.
func (s *Server) preparePostgres(program, parent string) error {
	addr, port, err := freeAddr()
	if err != nil {
		return err
	}
	if s.daemon, err = newDaemon(parent, unprivileged(program), "QUIT"); err != nil {
		return err
	}
	s.endpoint.addr = addr
	s.daemon.argv = []string{program, "-D", s.daemon.path("data"), "-p", port}
	return nil
}

// stopPostgres also frees the server's System V memory segment, of which the
// kernel allows only so many. After a crash it is still named in the lock file.
func (s *Server) stopPostgres() {
	s.daemon.signal(syscall.SIGQUIT)
	lockFile, _ := os.ReadFile(s.daemon.path("data", "postmaster.pid")) // An orderly stop removes it.
	if lines := strings.Split(string(lockFile), "\n"); len(lines) > 6 {
		if keyAndID := strings.Fields(lines[6]); len(keyAndID) == 2 {
			_ = exec.Command("ipcrm", "-m", keyAndID[1]).Run() // At worst a few bytes stay until the next boot.
		}
	}
}

// cheapenLogin stores the password with one round of hashing in place of 4096.
// Under the race detector those would be most of a short test's time, and would
// starve a test that reconnects often. It waits for no standby that Settings name.
func (s *Server) cheapenLogin(ctx context.Context) error {
	mac := func(key []byte, message string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(message))
		return h.Sum(nil)
	}
	salt := rand.Text()
	salted := mac([]byte(s.endpoint.password), salt+"\x00\x00\x00\x01")
	stored := sha256.Sum256(mac(salted, "Client Key"))
	encode := base64.StdEncoding.EncodeToString
	return s.endpoint.withAdmin(func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, fmt.Sprintf(`SET LOCAL synchronous_commit = local;
			ALTER ROLE CURRENT_USER PASSWORD 'SCRAM-SHA-256$1:%s$%s:%s'`,
			encode([]byte(salt)), encode(stored[:]), encode(mac(salted, "Server Key"))))
		return err
	})
}

// Standby starts a streaming copy of a private PostgreSQL and returns once s
// waits for it at each commit. While the standby is crashed or stopped, commits
// on s hang. The caller stops it. Reach its databases with [Server.OpenDatabase].
func (s *Server) Standby(ctx context.Context) (*Server, error) {
	if !s.Kind.IsPostgres() {
		return nil, fmt.Errorf("testsupport: a standby needs PostgreSQL, not %v", s.Kind)
	}
	if err := s.checkOwned("replicate"); err != nil {
		return nil, err
	}
	standby := &Server{Kind: s.Kind, endpoint: s.endpoint}
	if err := standby.follow(ctx, s); err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: start standby: %w", err), standby.Stop())
	}
	return standby, nil
}

func (s *Server) follow(ctx context.Context, primary *Server) error {
	program := primary.daemon.argv[0]
	if err := s.preparePostgres(program, filepath.Dir(primary.daemon.dir)); err != nil {
		return err
	}
	if err := s.daemon.run(ctx, filepath.Join(filepath.Dir(program), "pg_basebackup"), "--pgdata=data",
		"--dbname="+primary.DSN(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"); err != nil {
		return err
	}
	if err := s.daemon.start(ctx, s.endpoint); err != nil {
		return err
	}
	return primary.endpoint.withAdmin(func(db *sql.DB) error {
		if err := setStandbyNames(ctx, db, "*"); err != nil {
			return err
		}
		return poll(ctx, 10*time.Millisecond, func(ctx context.Context) (inSync bool, err error) {
			err = db.QueryRowContext(ctx, "SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'").Scan(&inSync)
			return inSync, err
		})
	})
}

// Promote turns a standby into a primary that waits for no standby of its own,
// and returns once it takes writes.
func (s *Server) Promote(ctx context.Context) error {
	if err := s.checkOwned("promote"); err != nil {
		return err
	}
	err := s.endpoint.withAdmin(func(db *sql.DB) error {
		var promoted bool
		if err := db.QueryRowContext(ctx, "SELECT pg_promote()").Scan(&promoted); err != nil {
			return err
		}
		if !promoted {
			return errors.New("still in recovery after a minute")
		}
		return setStandbyNames(ctx, db, "")
	})
	if err != nil {
		return fmt.Errorf("testsupport: promote %v: %w", s.Kind, err)
	}
	return nil
}

func setStandbyNames(ctx context.Context, db *sql.DB, names string) error {
	if _, err := db.ExecContext(ctx, "ALTER SYSTEM SET synchronous_standby_names = '"+names+"'"); err != nil {
		return err
	}
	_, err := db.ExecContext(ctx, "SELECT pg_reload_conf()")
	return err
}
