package testsupport

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Database is one database on a real server. It is safe for concurrent use.
// Methods that take a test fail it on an error, so call those from the test's
// own goroutine.
type Database struct {
	// Kind is what its server is.
	Kind Kind

	// Name is the database's name on the server.
	Name string

	// DSN is in the form of pgx or go-sql-driver/mysql, with default parameters
	// and without TLS, so that a [Proxy] can read the traffic.
	DSN string

	// Admin is the second connection from which a test judges what happened.
	// Its sessions are left out of [Database.Sessions] and the like. Text with
	// no arguments may hold several statements.
	Admin *sql.DB

	server   *Server
	endpoint endpoint
	control  *sql.DB // outside the database, to create and drop it
	created  bool
	close    func() error
}

// Postgres returns a fresh database on whichever PostgreSQL 15 or later is at hand.
func Postgres(t testing.TB) *Database {
	t.Helper()
	return Fresh(t, AnyPostgres)
}

// MySQL returns a fresh database on MySQL 8.4 or later.
func MySQL(t testing.TB) *Database {
	t.Helper()
	return Fresh(t, MySQL84)
}

// MariaDB returns a fresh database on MariaDB 10.11 or later.
func MariaDB(t testing.TB) *Database {
	t.Helper()
	return Fresh(t, MariaDB1011)
}

// Fresh returns an empty database on the [Shared] server of that kind, and
// drops it at the test's cleanup. If there is no such server the test fails.
func Fresh(t testing.TB, kind Kind) *Database {
	t.Helper()
	s, err := Shared(kind)
	require.NoError(t, err)
	return s.Fresh(t)
}

// Fresh is [Server.NewDatabase] for a test: the database is dropped at its cleanup.
func (s *Server) Fresh(t testing.TB) *Database {
	t.Helper()
	d, err := s.NewDatabase(context.Background())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

// NewDatabase creates an empty database with a random name. The caller closes it.
func (s *Server) NewDatabase(ctx context.Context) (*Database, error) {
	return s.OpenDatabase(ctx, randomName())
}

func randomName() string { return "txbound_" + strings.ToLower(rand.Text()[:16]) }

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// OpenDatabase opens the named database, and creates it if the server has none.
// Use it to reach a database on a standby, or to give each server behind a
// [Proxy] one of the same name. The caller closes it.
func (s *Server) OpenDatabase(ctx context.Context, name string) (*Database, error) {
	// Nobody can be connected to template0, which would make copying it fail.
	return s.openDatabase(ctx, name, "template0")
}

// openDatabase ignores template except on PostgreSQL.
func (s *Server) openDatabase(ctx context.Context, name, template string) (*Database, error) {
	if !plainName.MatchString(name) {
		return nil, fmt.Errorf("testsupport: database name %q does not match %s", name, plainName)
	}
	direct := s.endpoint
	direct.database = name
	d := &Database{Kind: s.Kind, Name: name, server: s, endpoint: direct.at(s.Addr())}
	d.DSN = d.endpoint.dsn()
	d.close = sync.OnceValue(d.release)

	var err error
	if d.control, err = s.endpoint.openControl(); err != nil {
		return nil, fmt.Errorf("testsupport: %w", err)
	}
	if d.Admin, err = direct.openAdmin(); err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: %w", err), d.control.Close())
	}
	d.Admin.SetMaxIdleConns(8)
	if err := d.create(ctx, template); err != nil {
		return nil, errors.Join(fmt.Errorf("testsupport: create a database on %v at %s: %w", s.Kind, s.Addr(), err), d.Close())
	}
	return d, nil
}

func (d *Database) create(ctx context.Context, template string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	exists := "SELECT count(*) > 0 FROM information_schema.schemata WHERE schema_name = '" + d.Name + "'"
	create := "CREATE DATABASE `" + d.Name + "`"
	if d.Kind.IsPostgres() {
		exists = "SELECT count(*) > 0 FROM pg_database WHERE datname = '" + d.Name + "'"
		create = `CREATE DATABASE "` + d.Name + `" TEMPLATE "` + template + `" STRATEGY FILE_COPY`
	}
	var found bool
	if err := d.control.QueryRowContext(ctx, exists).Scan(&found); err != nil || found {
		return err
	}
	_, err := d.control.ExecContext(ctx, create)
	d.created = err == nil
	return err
}

// Close closes Admin. If the database was created rather than found, Close also
// ends its sessions and drops it, unless its server is down. A second call does nothing.
func (d *Database) Close() error { return d.close() }

func (d *Database) release() error {
	err := d.Admin.Close()
	if d.created && !d.server.isDown() {
		if dropErr := d.drop(); dropErr != nil {
			err = errors.Join(err, fmt.Errorf("testsupport: drop database %s: %w", d.Name, dropErr))
		}
	}
	return errors.Join(err, d.control.Close())
}

func (d *Database) drop() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	drop := "DROP DATABASE `" + d.Name + "`"
	if d.Kind.IsPostgres() {
		// FORCE alone would do, but it waits for the sessions in steps of 100 ms.
		drop = `DROP DATABASE "` + d.Name + `" WITH (FORCE)`
	}
	if err := d.endSessions(ctx); err != nil {
		return err
	}
	_, err := d.control.ExecContext(ctx, drop)
	return err
}

func (d *Database) endSessions(ctx context.Context) error {
	if d.Kind.IsPostgres() {
		return poll(ctx, time.Millisecond, func(ctx context.Context) (gone bool, err error) {
			err = d.control.QueryRowContext(ctx, `SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity
				WHERE datname = $1 AND backend_type = 'client backend'`, d.Name).Scan(&gone)
			return gone, err
		})
	}
	ids, err := queryIDs(ctx, d.control, "SELECT id FROM information_schema.processlist WHERE db = ?", d.Name)
	for _, id := range ids {
		_, _ = d.control.ExecContext(ctx, fmt.Sprint("KILL CONNECTION ", id)) // It may have left by itself.
	}
	return err
}

// Addr returns the address of the database's server, for [Proxy.Retarget].
func (d *Database) Addr() string { return d.endpoint.addr }

// TLSDSN is DSN with TLS required. The server's certificate is not verified.
func (d *Database) TLSDSN() string { return d.endpoint.tlsDSN() }

// Exec runs a statement on Admin.
func (d *Database) Exec(t testing.TB, query string, args ...any) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := d.Admin.ExecContext(ctx, query, args...)
	require.NoError(t, err, query)
}

// Int runs a query for a single integer on Admin.
func (d *Database) Int(t testing.TB, query string, args ...any) int {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var n int
	require.NoError(t, d.Admin.QueryRowContext(ctx, query, args...).Scan(&n), query)
	return n
}
