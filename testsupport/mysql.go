package testsupport

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/txbound/txbound/internal/testcert"
)

// mysqlFlags returns the settings for MySQL or MariaDB as command-line flags.
// Each server ignores the "loose" ones that only the other knows.
func mysqlFlags(opts Options) []string {
	settings := map[string]string{
		"max_connections":    "500",
		"performance_schema": "OFF",
		"skip_name_resolve":  "ON",
		// A few servers at once would use up the kernel's allowance for this.
		"innodb_use_native_aio": "OFF",
	}
	flags := []string{"--loose-mysqlx=OFF", "--character-set-server=utf8mb4"}
	if opts.Settings["log_bin"] == "" {
		flags = append(flags, "--skip-log-bin")
	}
	if !opts.Durable {
		settings["sync_binlog"] = "0"
		settings["innodb_flush_log_at_trx_commit"] = "2"
		settings["innodb_doublewrite"] = "OFF"
		flags = append(flags, "--loose-innodb-flush-method=fsync") // Memory file systems may refuse O_DIRECT.
	}
	maps.Copy(settings, opts.Settings)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		flags = append(flags, "--"+name+"="+settings[name])
	}
	return flags
}

func (s *Server) startMySQL(ctx context.Context, program string, opts Options) error {
	addr, port, err := freeAddr()
	if err != nil {
		return err
	}
	d, err := newDaemon(scratchDir(opts.Durable), account{}, "KILL")
	if err != nil {
		return err
	}
	s.daemon, s.endpoint.addr = d, addr

	base := []string{"--no-defaults", "--datadir=" + d.path("data"), "--tmpdir=" + d.dir}
	if os.Geteuid() == 0 {
		base = append(base, "--user=root")
	}
	if err := s.fillMySQLData(ctx, program, base); err != nil {
		return err
	}
	certificate, err := testcert.SelfSigned()
	if err != nil {
		return err
	}
	// The accounts that come without a password are gone before the server listens.
	accounts := fmt.Sprintf(`CREATE USER IF NOT EXISTS root@'%%' IDENTIFIED BY '%s';
GRANT ALL ON *.* TO root@'%%' WITH GRANT OPTION;
DROP USER IF EXISTS root@localhost, root@'127.0.0.1', root@'::1';
`, s.endpoint.password)
	if s.Kind == MariaDB1011 {
		accounts = "FLUSH PRIVILEGES;\n" + accounts
	}
	if opts.Settings["wsrep_on"] == "ON" {
		accounts = "SET wsrep_on = OFF;\n" + accounts // Each node of a Galera cluster makes its own.
		if os.Geteuid() == 0 {
			d.env = []string{"BASH_ENV=" + d.path("rsync.sh")}
			if err := d.writeFile("rsync.sh", rsyncAsRoot); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(d.writeFile("server.pem", certificate), d.writeFile("accounts.sql", accounts)); err != nil {
		return err
	}
	d.argv = slices.Concat([]string{program}, base, []string{
		"--bind-address=127.0.0.1", "--port=" + port, "--socket=" + d.path("socket"), "--pid-file=" + d.path("pid"),
		"--ssl-cert=" + d.path("server.pem"), "--ssl-key=" + d.path("server.pem"), "--init-file=" + d.path("accounts.sql"),
	}, mysqlFlags(opts))
	return d.start(ctx, s.endpoint)
}

// fillMySQLData gives the server a new data folder. Making one takes seconds,
// so the first is kept in the cache and later ones are copies.
func (s *Server) fillMySQLData(ctx context.Context, program string, base []string) error {
	data := s.daemon.path("data")
	version := sha256.Sum256([]byte(versionOf(program)))
	cached := filepath.Join(cacheDir(), fmt.Sprintf("data-%v-%x", s.Kind, version[:6]))
	if _, err := os.Stat(cached); err == nil {
		return os.CopyFS(data, os.DirFS(cached))
	}

	argv := slices.Concat([]string{program}, base, []string{"--initialize-insecure", "--innodb-redo-log-capacity=8M"})
	if s.Kind == MariaDB1011 {
		prefix := filepath.Dir(filepath.Dir(program))
		argv = slices.Concat([]string{filepath.Join(prefix, "bin", "mariadb-install-db")}, base,
			[]string{"--basedir=" + prefix, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve", "--innodb-log-file-size=8M"})
	}
	if err := s.daemon.run(ctx, append(argv, "--innodb-use-native-aio=OFF", "--loose-innodb-flush-method=fsync")...); err != nil {
		return err
	}
	// Without this file, each copy of MySQL takes a server_uuid of its own.
	if err := os.RemoveAll(filepath.Join(data, "auto.cnf")); err != nil {
		return err
	}
	keepCopy(data, cached)
	return nil
}

// keepCopy copies a folder so that it appears whole or not at all. A failure
// (a read-only cache, another process being first) only costs time later.
func keepCopy(from, to string) {
	if os.MkdirAll(filepath.Dir(to), 0o755) != nil {
		return
	}
	partial, err := os.MkdirTemp(filepath.Dir(to), "partial-")
	if err != nil {
		return
	}
	if os.CopyFS(partial, os.DirFS(from)) != nil || os.Rename(partial, to) != nil {
		_ = os.RemoveAll(partial)
	}
}
