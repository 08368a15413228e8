package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/testsupport"
)

// observers is enough for a lock probe and a blocker for each pooled connection.
const observers = 2*contender.PoolSize + 4

// A site is a server with the benchmark's schema on it.
type site struct {
	contender.Server
	kind           testsupport.Kind
	version        string
	maxConnections int
	db             *sql.DB // the benchmark's own connections, which never go through the proxy
	books          books
	cleanUp        []func() error
}

var postgresDSN = regexp.MustCompile(`^(postgres(ql)?://|\s*\w+\s*=)`)

// kindOf hides the drivers' errors, which can quote a password.
func kindOf(dsn string) (testsupport.Kind, error) {
	if postgresDSN.MatchString(dsn) {
		if _, err := pgxpool.ParseConfig(dsn); err == nil {
			return testsupport.AnyPostgres, nil
		}
	} else if config, err := mysql.ParseDSN(dsn); err == nil && (strings.HasPrefix(config.Net, "tcp") || config.Net == "unix") {
		return testsupport.MySQL84, nil
	}
	return 0, errors.New("the DSN is not valid: write postgres://user:password@host/db or user:password@tcp(host:3306)/")
}

// open starts a private server unless there is a dsn, and makes the schema.
// The caller closes s, also after an error.
func (s *site) open(ctx context.Context, dsn string, scale int) error {
	s.Server = contender.Server{Postgres: s.kind.IsPostgres(), DSN: dsn, Schema: "txbound_bench_" + strings.ToLower(rand.Text()[:12])}
	if dsn == "" {
		if err := s.startServer(ctx); err != nil {
			return err
		}
	}
	if err := s.connect(ctx); err != nil {
		return fmt.Errorf("connecting: %w", err)
	}

	// If this were cancelled, nobody would know whether there is a schema to drop.
	if err := s.finish("CREATE SCHEMA " + s.Schema); err != nil {
		return err
	}
	drop := "DROP SCHEMA " + s.Schema
	if s.Postgres {
		drop += " CASCADE"
	}
	s.cleanUp = append(s.cleanUp, func() error { return s.finish(drop) })
	return s.createTables(ctx, scale)
}

func (s *site) finish(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if _, err := s.db.ExecContext(ctx, statement); err != nil {
		return fmt.Errorf("%s: %w", statement, err)
	}
	return nil
}

func (s *site) startServer(ctx context.Context) error {
	settings := map[string]string{"innodb_buffer_pool_size": "512M"}
	if s.Postgres {
		settings = map[string]string{"synchronous_commit": "off", "shared_buffers": "512MB"}
	}
	settings["max_connections"] = "400" // so that every contender's pool can stay open
	server, err := testsupport.Start(ctx, s.kind, testsupport.Options{Settings: settings})
	if err != nil {
		return err
	}
	s.cleanUp = append(s.cleanUp, server.Stop)
	database, err := server.NewDatabase(ctx)
	if err != nil {
		return err
	}
	s.cleanUp = append(s.cleanUp, database.Close)
	if s.DSN = database.DSN; s.Postgres {
		s.DSN = database.TLSDSN()
	}
	return nil
}

func (s *site) connect(ctx context.Context) error {
	about := "SELECT version(), @@max_connections"
	if s.Postgres {
		about = "SELECT 'PostgreSQL ' || current_setting('server_version'), current_setting('max_connections')::int"
		config, err := pgxpool.ParseConfig(s.DSN)
		if err != nil {
			return err
		}
		// A ping would make a lock probe late.
		s.db = stdlib.OpenDB(*config.ConnConfig, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
	} else {
		config, err := mysql.ParseDSN(s.DSN)
		if err != nil {
			return err
		}
		config.InterpolateParams, config.Logger = true, &mysql.NopLogger{} // One round trip for each probe.
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return err
		}
		s.db = sql.OpenDB(connector)
	}
	s.cleanUp = append(s.cleanUp, s.db.Close)
	s.db.SetMaxOpenConns(observers)
	s.db.SetMaxIdleConns(observers)

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := s.db.QueryRowContext(ctx, about).Scan(&s.version, &s.maxConnections); err != nil {
		return err
	}
	if strings.Contains(s.version, "MariaDB") {
		s.kind = testsupport.MariaDB1011
	}
	return nil
}

// hasRoomFor reports whether so many pools can stay open together, and leave
// half of the server to its other clients.
func (s *site) hasRoomFor(pools, clients int) bool {
	return observers+pools*min(clients, contender.PoolSize) <= s.maxConnections/2
}

// query puts the schema in place of each @, and the server's own placeholders.
func (s *site) query(text string) string {
	return s.Dialect(strings.ReplaceAll(text, "@", s.Schema+"."))
}

func (s *site) close() (err error) {
	for _, step := range slices.Backward(s.cleanUp) {
		err = errors.Join(err, step())
	}
	return err
}
