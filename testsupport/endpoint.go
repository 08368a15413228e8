package testsupport

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txbound/txbound/internal/mysqlurl"
)

// adminName marks the sessions of this package, so that counts can leave them out.
const adminName = "testsupport"

// endpoint is what it takes to log in to one database.
type endpoint struct {
	kind           Kind
	addr           string // host:port, or the path of a Unix socket
	user, password string
	database       string
}

func network(addr string) string {
	if strings.HasPrefix(addr, "/") {
		return "unix"
	}
	return "tcp"
}

// parseEndpoint takes either form of PostgreSQL connection string, a
// go-sql-driver DSN, or a mysql:// or mariadb:// URL.
func parseEndpoint(kind Kind, dsn string) (endpoint, error) {
	if kind.IsPostgres() {
		cfg, err := pgconn.ParseConfig(dsn)
		if err != nil {
			return endpoint{}, err
		}
		_, addr := pgconn.NetworkAddress(cfg.Host, cfg.Port)
		return endpoint{kind, addr, cfg.User, cfg.Password, cmp.Or(cfg.Database, "postgres")}, nil
	}
	cfg, err := mysqlurl.Parse(dsn)
	if err != nil {
		return endpoint{}, err
	}
	return endpoint{kind, cfg.Addr, cfg.User, cfg.Passwd, cfg.DBName}, nil
}

func (e endpoint) at(addr string) endpoint {
	e.addr = addr
	return e
}

func (e endpoint) dsn() string {
	if e.kind.IsPostgres() {
		return e.postgresURL("disable")
	}
	return e.mysqlConfig().FormatDSN()
}

// tlsDSN does not verify the certificate, which a private server signs itself.
func (e endpoint) tlsDSN() string {
	if e.kind.IsPostgres() {
		return e.postgresURL("require")
	}
	cfg := e.mysqlConfig()
	cfg.TLSConfig = "skip-verify"
	return cfg.FormatDSN()
}

func (e endpoint) postgresURL(sslmode string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(e.user, e.password), Path: "/" + e.database}
	query := url.Values{"sslmode": {sslmode}}
	if network(e.addr) == "unix" {
		query.Set("host", filepath.Dir(e.addr))
		query.Set("port", strings.TrimPrefix(filepath.Ext(e.addr), "."))
	} else {
		u.Host = e.addr
	}
	u.RawQuery = query.Encode()
	return u.String()
}

func (e endpoint) mysqlConfig() *mysql.Config {
	cfg := mysql.NewConfig()
	cfg.Net, cfg.Addr = network(e.addr), e.addr
	cfg.User, cfg.Passwd, cfg.DBName = e.user, e.password, e.database
	return cfg
}

// openAdmin opens a pool whose sessions are marked as this package's own and
// which recovers unnoticed from a server restart.
func (e endpoint) openAdmin() (*sql.DB, error) { return e.open(nil) }

// openControl is openAdmin for housekeeping, which must not wait for a standby that may be absent.
func (e endpoint) openControl() (*sql.DB, error) {
	return e.open(map[string]string{"synchronous_commit": "local"})
}

func (e endpoint) open(postgresParams map[string]string) (*sql.DB, error) {
	if e.kind.IsPostgres() {
		cfg, err := pgx.ParseConfig(e.dsn())
		if err != nil {
			return nil, err
		}
		cfg.RuntimeParams["application_name"] = adminName
		maps.Copy(cfg.RuntimeParams, postgresParams)
		always := func(context.Context, stdlib.ShouldPingParams) bool { return true }
		return stdlib.OpenDB(*cfg, stdlib.OptionShouldPing(always)), nil
	}
	cfg := e.mysqlConfig()
	cfg.MultiStatements, cfg.InterpolateParams, cfg.ParseTime = true, true, true
	cfg.Logger = &mysql.NopLogger{}
	// A named lock is the one mark that other sessions can read without performance_schema.
	cfg.Params = map[string]string{"@" + adminName: "GET_LOCK(CONCAT('" + adminName + "', CONNECTION_ID()), 0)"}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// withAdmin runs fn on a pool that it closes again, so that no goroutine stays behind.
func (e endpoint) withAdmin(fn func(*sql.DB) error) error {
	db, err := e.openAdmin()
	if err != nil {
		return err
	}
	defer db.Close()
	return fn(db)
}

// ping leaves its session unmarked, since PgBouncer would hand the mark on to its next client.
func (e endpoint) ping(ctx context.Context) error {
	db, err := e.open(map[string]string{"application_name": ""})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.PingContext(ctx)
}
