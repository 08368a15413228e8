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
	sleepFunc string // the start of a call, whose last argument is seconds
	sessionID string // a query for the connection's id
	tables    string // a query for the database's table names

	asText        string // follows a placeholder whose type the server cannot infer
	cancelSession string // an operator's way to stop the statement of session %d
	lockTable     string // keeps even a prepare from the table "migrating"
	endlessRows   string // a query with far more to send than sockets can hold
	createAddItem string // makes add_item(id), a function that inserts into items and returns id

	statementLimit string // a query for its own time limit, in milliseconds
	setting        string // a query for the setting NAME
	settings       string // a query for all the settings that an adapter might change, as one text

	// Limits to start a session with: below and above those of an ample unit.
	// The strict ones end a wait for a lock after a second.
	strictLimits, looseLimits map[string]string

	ending     []string // would end the transaction
	lookAlikes []string // only seem to

	// As code returns them.
	duplicateKey, deadlock, interrupted, readOnly, lockTimeout, tooManyRows string
}

func dialectOf(kind testsupport.Kind) dialect {
	if kind.IsPostgres() {
		return postgresDialect
	}
	return mysqlDialect(kind)
}

var postgresDialect = dialect{
	numbered: true, sleepFunc: "pg_sleep(", sessionID: "SELECT pg_backend_pid()",
	tables: "SELECT relname::text FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace",

	asText:        "::text",
	cancelSession: "SELECT pg_cancel_backend(%d)",
	lockTable:     "LOCK TABLE migrating",
	endlessRows:   "SELECT generate_series(1, 1000000), repeat('x', 30000)",
	createAddItem: "CREATE FUNCTION add_item(int) RETURNS int LANGUAGE sql AS 'INSERT INTO items VALUES ($1) RETURNING id'",

	statementLimit: "SELECT (extract(epoch FROM current_setting('statement_timeout')::interval) * 1000)::int8",
	setting:        "SELECT setting FROM pg_settings WHERE name = 'NAME'",
	settings:       "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings WHERE name ~ 'timeout|transaction|client_conn'",

	strictLimits: map[string]string{"lock_timeout": "1000", "statement_timeout": "9000", "idle_in_transaction_session_timeout": "9000", "tcp_user_timeout": "9000"},
	looseLimits:  map[string]string{"lock_timeout": "91000", "statement_timeout": "92000", "idle_in_transaction_session_timeout": "93000", "tcp_user_timeout": "94000"},

	ending: []string{"END", "ABORT", "PREPARE TRANSACTION 'later'", `SELECT '\'; COMMIT; --'`, "SELECT 1 AS a$$; COMMIT; SELECT 1 AS b$$"},
	lookAlikes: []string{
		"SELECT $q$; COMMIT; $q$", `SELECT E'\'; COMMIT; '`, `SELECT 1 AS "; COMMIT"`, "SELECT 1 /* /* nested */ ; COMMIT; */",
		"DO $$ BEGIN PERFORM 1; END $$", "CREATE TABLE made (id int)",
	},

	duplicateKey: "23505", deadlock: "40P01", interrupted: "57014", readOnly: "25006", lockTimeout: "55P03", tooManyRows: "21000",
}

func mysqlDialect(kind testsupport.Kind) dialect {
	d := dialect{
		sleepFunc: "SLEEP(", sessionID: "SELECT CONNECTION_ID()", tables: "SHOW TABLES",

		cancelSession: "KILL QUERY %d",
		lockTable:     "LOCK TABLES migrating WRITE",
		endlessRows:   "WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 1000) SELECT i, REPEAT('x', 60000) FROM s",
		createAddItem: "CREATE FUNCTION add_item(item int) RETURNS int DETERMINISTIC BEGIN INSERT INTO items VALUES (item); RETURN item; END",

		setting: "SELECT CAST(@@NAME AS CHAR)",

		strictLimits: map[string]string{"innodb_lock_wait_timeout": "1", "lock_wait_timeout": "9", "net_write_timeout": "9", "wait_timeout": "9"},
		looseLimits:  map[string]string{"innodb_lock_wait_timeout": "91", "lock_wait_timeout": "92", "net_write_timeout": "93", "wait_timeout": "94"},

		ending: []string{
			"CREATE TABLE made (id int)", "DROP TABLE IF EXISTS missing", "TRUNCATE counters", "ANALYZE TABLE items",
			"LOCK TABLES items WRITE", "SET autocommit = 1", "/*! COMMIT */", "# first\nCOMMIT",
		},
		lookAlikes: []string{
			`SELECT '\'; COMMIT; '`, "SELECT 1 AS `; COMMIT`", "SELECT 1 # ; COMMIT", "SET @autocommit = 1",
			"CREATE TEMPORARY TABLE made (id int)", "DROP TEMPORARY TABLE made",
		},

		duplicateKey: "1062", deadlock: "1213", interrupted: "1317", readOnly: "1792", lockTimeout: "1205", tooManyRows: "1242",
	}
	own := "@@max_execution_time, @@transaction_isolation, @@transaction_read_only"
	if kind == testsupport.MariaDB1011 {
		own = "@@max_statement_time, @@idle_transaction_timeout, @@tx_isolation, @@tx_read_only, @@in_transaction"
		// MariaDB's SLEEPs share one mutex, and a KILL that meets one as it wakes
		// stalls the server for seconds. Waiting for the fixture's lock does not.
		d.sleepFunc = "GET_LOCK(DATABASE(), "
		d.statementLimit = "SELECT CAST(@@max_statement_time * 1000 AS SIGNED)"
		d.strictLimits["max_statement_time"], d.looseLimits["max_statement_time"] = "9", "95"
	} else {
		d.statementLimit = "SELECT @@max_execution_time"
		d.strictLimits["max_execution_time"], d.looseLimits["max_execution_time"] = "9000", "95000"
	}
	d.settings = "SELECT CONCAT_WS(' ', @@autocommit, @@innodb_lock_wait_timeout, @@lock_wait_timeout, @@net_write_timeout, @@wait_timeout, " + own + ")"
	return d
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
	return fmt.Sprintf("SELECT %s%g)", d.sleepFunc, length.Seconds())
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
