package conformance

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/testsupport"
)

// A dialect is the SQL and the error codes that differ between servers.
type dialect struct {
	numbered  bool   // placeholders are $1, $2
	sleepFunc string // takes seconds
	sessionID string // a query for the connection's id
	tables    string // a query for the database's table names

	// As code returns them.
	duplicateKey, deadlock, interrupted, readOnly string
}

func dialectOf(kind testsupport.Kind) dialect {
	if kind.IsPostgres() {
		return dialect{
			numbered: true, sleepFunc: "pg_sleep", sessionID: "SELECT pg_backend_pid()",
			tables:       "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace",
			duplicateKey: "23505", deadlock: "40P01", interrupted: "57014", readOnly: "25006",
		}
	}
	return dialect{
		sleepFunc: "SLEEP", sessionID: "SELECT CONNECTION_ID()", tables: "SHOW TABLES",
		duplicateKey: "1062", deadlock: "1213", interrupted: "1317", readOnly: "1792",
	}
}

// bind turns each ? into the server's placeholder.
func (d dialect) bind(query string) string {
	for n := 1; d.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// sleep is a query that takes that long.
func (d dialect) sleep(length time.Duration) string {
	return fmt.Sprintf("SELECT %s(%g)", d.sleepFunc, length.Seconds())
}

// lockCounter is a query that locks a row of counters.
func lockCounter(id int) string {
	return fmt.Sprintf("SELECT n FROM counters WHERE id = %d FOR UPDATE", id)
}

// code returns the SQLSTATE or MySQL error number that errors.As finds in err, or "".
func code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	if myErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return strconv.Itoa(int(myErr.Number))
	}
	return ""
}
