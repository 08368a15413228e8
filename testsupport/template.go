package testsupport

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Template runs migrations once on each server, and gives each test a copy of
// the result. It is safe for concurrent use.
//
// On PostgreSQL a copy has everything, the database's own settings and
// privileges included. On MySQL and MariaDB it has the character set, tables with
// their rows, indexes, constraints and next auto-increment values, views, triggers,
// procedures, functions and sequences, which skip their cached values as after a
// restart. Events, packages, system-versioned tables and privileges on the database
// or its tables are refused by name.
type Template struct {
	migrate func(context.Context, *Database) error

	mu        sync.Mutex
	originals map[string]func() (*original, error) // by the server's address
}

// An original is a migrated database. It keeps no connection, so that a Template
// leaves no goroutine between tests.
type original struct {
	server *Server
	name   string
	recipe recipe // MySQL and MariaDB only
}

// NewTemplate returns a Template for a variable of the test package. The first
// test that wants a copy calls migrate on an empty database. Any session that
// migrate leaves open there is ended.
func NewTemplate(migrate func(context.Context, *Database) error) *Template {
	return &Template{migrate: migrate, originals: map[string]func() (*original, error){}}
}

// Fresh returns a migrated database on the [Shared] server of that kind, and
// drops it at the test's cleanup. If the migrations failed, each test that calls
// Fresh fails with their error.
func (tp *Template) Fresh(t testing.TB, kind Kind) *Database {
	t.Helper()
	s, err := Shared(kind)
	require.NoError(t, err)
	o, err := tp.originalOn(s)
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	d, err := s.openDatabase(ctx, randomName(), o.name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	if s.Kind.IsPostgres() {
		// Admin stays unconnected until the settings are there for it.
		err = d.onNewSession(ctx, func(conn *sql.Conn) error {
			_, err := conn.ExecContext(ctx, fmt.Sprintf(copyDatabaseLevelSQL, o.name))
			return err
		})
	} else {
		err = o.recipe.follow(ctx, o.name, d)
	}
	require.NoError(t, err, "testsupport: copy the migrated database")
	return d
}

// Close drops the migrated databases. Call it from TestMain once the tests have
// run, or one stays on each server that is named in the environment.
func (tp *Template) Close() error {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	var errs []error
	for _, get := range tp.originals {
		if o, err := get(); err == nil {
			errs = append(errs, o.drop())
		}
	}
	clear(tp.originals)
	return errors.Join(errs...)
}

func (tp *Template) originalOn(s *Server) (*original, error) {
	tp.mu.Lock()
	get := tp.originals[s.Addr()]
	if get == nil {
		get = sync.OnceValues(func() (*original, error) { return tp.build(context.Background(), s) })
		tp.originals[s.Addr()] = get
	}
	tp.mu.Unlock()
	return get()
}

func (tp *Template) build(ctx context.Context, s *Server) (o *original, err error) {
	d, err := s.NewDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if err := tp.migrate(ctx, d); err != nil {
		return nil, fmt.Errorf("testsupport: migrate on %v: %w", s.Kind, err)
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	o = &original{server: s, name: d.Name}
	if s.Kind.IsPostgres() {
		// A database can be copied only while nobody is connected to it.
		_, err = d.control.ExecContext(ctx, `ALTER DATABASE "`+d.Name+`" ALLOW_CONNECTIONS false`)
	}
	if err = errors.Join(err, d.endSessions(ctx)); err == nil && !s.Kind.IsPostgres() {
		o.recipe, err = readRecipe(ctx, d)
	}
	if err != nil {
		return nil, fmt.Errorf("testsupport: make a template on %v: %w", s.Kind, err)
	}
	d.created = false // so that closing it does not drop it
	return o, nil
}

func (o *original) drop() error {
	d, err := o.server.OpenDatabase(context.Background(), o.name)
	if err != nil {
		return err
	}
	d.created = true
	return d.Close()
}

// onNewSession runs fn on a session that ends with it, so fn may change its settings.
func (d *Database) onNewSession(ctx context.Context, fn func(*sql.Conn) error) error {
	return d.endpoint.withAdmin(func(db *sql.DB) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return fn(conn)
	})
}

// copyDatabaseLevelSQL copies the two things that CREATE DATABASE leaves behind.
const copyDatabaseLevelSQL = `DO $$
DECLARE
	original pg_database := (SELECT d FROM pg_database d WHERE datname = '%s');
	copy     text := quote_ident(current_database());
	r        record;
	usual    text;
BEGIN
	IF original.datacl IS NOT NULL THEN
		EXECUTE 'REVOKE ALL ON DATABASE ' || copy || ' FROM PUBLIC';
	END IF;
	FOR r IN SELECT * FROM aclexplode(original.datacl) LOOP
		EXECUTE concat('GRANT ', r.privilege_type, ' ON DATABASE ', copy, ' TO ',
			coalesce(nullif(r.grantee, 0)::regrole::text, 'PUBLIC'), CASE WHEN r.is_grantable THEN ' WITH GRANT OPTION' END);
	END LOOP;
	FOR r IN SELECT setrole, split_part(item, '=', 1) AS name, substr(item, strpos(item, '=') + 1) AS value
		FROM pg_db_role_setting, unnest(setconfig) item WHERE setdatabase = original.oid LOOP
		-- Only FROM CURRENT keeps a list, such as a search_path, a list.
		usual := current_setting(r.name, true);
		PERFORM set_config(r.name, r.value, true);
		EXECUTE concat(CASE r.setrole WHEN 0 THEN 'ALTER' ELSE 'ALTER ROLE ' || r.setrole::regrole || ' IN' END,
			' DATABASE ', copy, ' SET ', quote_ident(r.name), ' FROM CURRENT');
		PERFORM set_config(r.name, usual, true);
	END LOOP;
END $$`
