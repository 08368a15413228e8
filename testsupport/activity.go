package testsupport

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Activity is what the server says of a database's sessions, other than those of Admin.
type Activity struct {
	// Sessions counts the connections.
	Sessions int

	// Transactions counts the open transactions. MySQL and MariaDB show one
	// only once it has read or written an InnoDB table.
	Transactions int

	// Statements has the text of each statement that is running or waiting for a lock.
	Statements []string
}

// Running counts the statements that contain text, with or without the hint
// that gives a SELECT its limit on MySQL.
func (a Activity) Running(text string) int {
	n := 0
	for _, statement := range a.Statements {
		if contains(statement, text) {
			n++
		}
	}
	return n
}

var limitHint = regexp.MustCompile(`(?i) /\*\+ SET_VAR\(max_execution_time=\d+\) \*/`)

func contains(sql, text string) bool {
	return strings.Contains(sql, text) || strings.Contains(limitHint.ReplaceAllString(sql, ""), text)
}

// Each gives a session's id, whether it has a transaction, and its running statement or "".
const (
	postgresActivity = `SELECT pid, xact_start IS NOT NULL OR state LIKE 'idle in transaction%',
			CASE state WHEN 'active' THEN query ELSE '' END
		FROM pg_stat_activity
		WHERE datname = $1 AND backend_type = 'client backend' AND state IS NOT NULL AND application_name <> '` + adminName + `'`
	mysqlActivity = `SELECT id, false, COALESCE(info, '') FROM information_schema.processlist
		WHERE db = ? AND IS_USED_LOCK(CONCAT('` + adminName + `', id)) IS NULL`
)

// Activity asks the server what the database's sessions are doing now.
func (d *Database) Activity(ctx context.Context) (Activity, error) {
	a, err := d.activity(ctx)
	if err != nil {
		return Activity{}, fmt.Errorf("testsupport: read activity: %w", err)
	}
	return a, nil
}

func (d *Database) activity(ctx context.Context) (a Activity, err error) {
	query := postgresActivity
	var inTransaction []int64
	if !d.Kind.IsPostgres() {
		query = mysqlActivity
		if inTransaction, err = innodbSessions(ctx, d.control); err != nil {
			return a, err
		}
	}
	rows, err := d.control.QueryContext(ctx, query, d.Name)
	if err != nil {
		return a, err
	}
	defer rows.Close()
	for rows.Next() {
		var (
			id        int64
			open      bool
			statement string
		)
		if err := rows.Scan(&id, &open, &statement); err != nil {
			return a, err
		}
		a.Sessions++
		if open || slices.Contains(inTransaction, id) {
			a.Transactions++
		}
		if statement != "" {
			a.Statements = append(a.Statements, statement)
		}
	}
	return a, rows.Err()
}

var innodbThread = regexp.MustCompile(`(?m)^(?:MySQL|MariaDB) thread id (\d+)`)

// innodbSessions lists the sessions that have a transaction. The obvious source,
// information_schema.innodb_trx, is a cache that stays stale for as long as
// anyone reads it ten times a second.
func innodbSessions(ctx context.Context, db *sql.DB) ([]int64, error) {
	var engine, name, status string
	if err := db.QueryRowContext(ctx, "SHOW ENGINE INNODB STATUS").Scan(&engine, &name, &status); err != nil {
		return nil, err
	}
	var ids []int64
	for _, entry := range strings.Split(status, "\n---TRANSACTION ")[1:] {
		heading, _, _ := strings.Cut(entry, "\n")
		if match := innodbThread.FindStringSubmatch(entry); match != nil && strings.Contains(heading, "ACTIVE") {
			id, _ := strconv.ParseInt(match[1], 10, 64) // The pattern admits only digits.
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func queryIDs(ctx context.Context, db *sql.DB, query, database string) ([]int64, error) {
	rows, err := db.QueryContext(ctx, query, database)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var ids []int64
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

// Sessions counts the database's connections, other than those of Admin.
func (d *Database) Sessions(t testing.TB) int {
	t.Helper()
	return d.Await(t, nil).Sessions
}

// Transactions counts the open transactions, as [Activity] does.
func (d *Database) Transactions(t testing.TB) int {
	t.Helper()
	return d.Await(t, nil).Transactions
}

// Running counts the statements that contain text and are running or waiting for a lock.
func (d *Database) Running(t testing.TB, text string) int {
	t.Helper()
	return d.Await(t, nil).Running(text)
}

// AwaitRunning waits until a statement that contains text is running or waiting for a lock.
func (d *Database) AwaitRunning(t testing.TB, text string) {
	t.Helper()
	d.Await(t, func(a Activity) bool { return a.Running(text) > 0 })
}

// AwaitIdle waits until no statement is running and no transaction is open.
func (d *Database) AwaitIdle(t testing.TB) {
	t.Helper()
	d.Await(t, func(a Activity) bool { return a.Transactions == 0 && len(a.Statements) == 0 })
}

// Await returns the first activity that satisfies done, which may be nil to
// accept any. It fails the test if a minute brings none.
func (d *Database) Await(t testing.TB, done func(Activity) bool) Activity {
	t.Helper()
	var last Activity
	err := poll(context.Background(), 2*time.Millisecond, func(ctx context.Context) (bool, error) {
		a, err := d.Activity(ctx)
		if err != nil {
			return false, err
		}
		last = a
		return done == nil || done(a), nil
	})
	require.NoError(t, err, "last seen: %+v", last)
	return last
}
