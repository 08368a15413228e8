package testsupport

import (
	"fmt"
	"os"
)

// Kind names a database server and its version.
type Kind int

// The kinds of server. The MySQL and MariaDB kinds also accept later versions.
const (
	Postgres15 Kind = iota + 1
	Postgres18
	MySQL84
	MariaDB1011

	// AnyPostgres asks for whichever PostgreSQL 15 or later is at hand. If that
	// is Postgres15 or Postgres18, the Server and its databases say so.
	AnyPostgres
)

var kinds = map[Kind]struct{ name, envVar, image string }{
	Postgres15:  {"postgres15", "TXBOUND_POSTGRES15_DSN", "postgres:15"},
	Postgres18:  {"postgres18", "TXBOUND_POSTGRES18_DSN", "postgres:18"},
	MySQL84:     {"mysql84", "TXBOUND_MYSQL_DSN", "mysql:8.4"},
	MariaDB1011: {"mariadb1011", "TXBOUND_MARIADB_DSN", "mariadb:10.11"},
	AnyPostgres: {"postgres", "TXBOUND_POSTGRES_DSN", "postgres:18"},
}

// Kinds returns the four versioned kinds, for tests that run on each.
func Kinds() []Kind {
	return []Kind{Postgres15, Postgres18, MySQL84, MariaDB1011}
}

// String returns a name fit for a subtest, such as "postgres15".
func (k Kind) String() string {
	if info, ok := kinds[k]; ok {
		return info.name
	}
	return fmt.Sprintf("Kind(%d)", int(k))
}

// IsPostgres reports whether k is a PostgreSQL, as opposed to MySQL or MariaDB.
func (k Kind) IsPostgres() bool {
	return k == Postgres15 || k == Postgres18 || k == AnyPostgres
}

// EnvVar returns the environment variable that names an existing server of
// this kind for [Shared] and [Fresh].
func (k Kind) EnvVar() string { return kinds[k].envVar }

func (k Kind) check() error {
	if _, ok := kinds[k]; !ok {
		return fmt.Errorf("testsupport: unknown server kind %v", k)
	}
	return nil
}

// firstPostgres narrows AnyPostgres to the first versioned kind that is
// available, so that both names share one server.
func (k Kind) firstPostgres(available func(Kind) bool) Kind {
	if k != AnyPostgres {
		return k
	}
	for _, versioned := range []Kind{Postgres15, Postgres18} {
		if available(versioned) {
			return versioned
		}
	}
	return k
}

func (k Kind) inEnvironment() bool { return os.Getenv(k.EnvVar()) != "" }

func (k Kind) installed() bool { return findServer(k) != "" }
