package sqlscan_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/testsupport"
)

// A server is one connection to a real server, in one of the dialects.
type server struct {
	sqlscan.Dialect
	index int // in dialects
	db    *testsupport.Database

	exec         func(ctx context.Context, text string) error // with multiple statements allowed
	begin, reset string
	trials       int
}

// onEveryServer runs test in each dialect of each real server.
func onEveryServer(t *testing.T, test func(*testing.T, *server)) {
	t.Helper()
	for _, c := range []struct {
		kind testsupport.Kind
		on   setup
	}{
		{testsupport.Postgres15, postgres},
		{testsupport.Postgres18, postgres},
		{testsupport.MySQL84, mysql8},
		{testsupport.MariaDB1011, maria},
	} {
		t.Run(fmt.Sprint(c.kind), func(t *testing.T) {
			t.Parallel()
			for i, d := range dialects {
				if !c.on.has(i) {
					continue
				}
				t.Run(fmt.Sprintf("backslash=%t,ansi=%t", d.BackslashEscapes, d.ANSIQuotes), func(t *testing.T) {
					s := &server{Dialect: d, index: i, db: testsupport.Fresh(t, c.kind)}
					if d.MySQL {
						s.connectMySQL(t)
					} else {
						s.connectPostgres(t)
					}
					require.NoError(t, s.exec(t.Context(), "CREATE TABLE t (n int); CREATE TABLE marker (n int)"))
					require.NoError(t, s.exec(t.Context(), s.reset))
					test(t, s)
				})
			}
		})
	}
}

func (s *server) connectPostgres(t *testing.T) {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), s.db.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close(context.Background())) })
	s.exec = func(ctx context.Context, text string) error { return conn.Exec(ctx, text).Close() }
	s.begin = "BEGIN"
	s.reset = fmt.Sprintf("ROLLBACK; DEALLOCATE ALL; DISCARD TEMP; SET standard_conforming_strings = %t", !s.BackslashEscapes)
	require.NoError(t, s.exec(t.Context(), "CREATE PROCEDURE idle() LANGUAGE sql AS ''; COMMIT"))
}

func (s *server) connectMySQL(t *testing.T) {
	t.Helper()
	cfg, err := mysql.ParseDSN(s.db.DSN)
	require.NoError(t, err)
	cfg.MultiStatements = true
	connector, err := mysql.NewConnector(cfg)
	require.NoError(t, err)
	pool := sql.OpenDB(connector)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	conn, err := pool.Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	s.exec = func(ctx context.Context, text string) error {
		_, err := conn.ExecContext(ctx, text)
		return err
	}

	var version string
	var major, minor, patch int
	require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT VERSION()").Scan(&version))
	_, err = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch)
	require.NoError(t, err)
	s.Version = major*10000 + minor*100 + patch

	var modes []string
	if !s.BackslashEscapes {
		modes = append(modes, "NO_BACKSLASH_ESCAPES")
	}
	if s.ANSIQuotes {
		modes = append(modes, "ANSI_QUOTES")
	}
	// Only from autocommit=0 does SET autocommit=1 commit.
	s.begin = "SET autocommit = 0"
	s.reset = fmt.Sprintf("ROLLBACK; UNLOCK TABLES; USE `%s`; SET NAMES utf8mb4, autocommit = 1, sql_mode = '%s'; "+
		"DROP TEMPORARY TABLE IF EXISTS tmp", s.db.Name, strings.Join(modes, ","))
	require.NoError(t, s.exec(t.Context(), "CREATE PROCEDURE committer() COMMIT"))
	if s.MariaDB {
		require.NoError(t, s.exec(t.Context(), "CREATE SEQUENCE seq"))
	}
}

// try sends text in an open transaction, and returns whether that ended the
// transaction and the server's error for it. A commit shows as a row that others
// can see, and a commit or a rollback as the loss of a savepoint.
func (s *server) try(t *testing.T, text string) (ended bool, err error) {
	t.Helper()
	s.trials++
	require.NoError(t, s.exec(t.Context(), fmt.Sprintf("%s; INSERT INTO marker VALUES (%d); SAVEPOINT probe", s.begin, s.trials)))
	err = s.exec(t.Context(), text)
	ended = s.exec(t.Context(), "ROLLBACK TO SAVEPOINT probe") != nil
	require.NoError(t, s.exec(t.Context(), s.reset), "after %q", text)
	if !ended {
		require.Zero(t, s.db.Int(t, fmt.Sprintf("SELECT count(*) FROM marker WHERE n = %d", s.trials)), "%q committed unseen", text)
	}
	return ended, err
}
