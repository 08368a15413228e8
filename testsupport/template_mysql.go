package testsupport

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// A recipe makes a copy of a MySQL or MariaDB database, which those servers
// cannot do by themselves. Its objects are in the order in which to create them.
type recipe []object

type object struct {
	kind, name string
	create     string // as the server shows it
	sqlMode    string // under which create is to be read
	collation  string // of the literals in create, if the server keeps that
	columns    string // those whose values are to be copied, if any
}

// Triggers come after the tables so that copying rows does not fire them.
const objectsSQL = `SELECT kind, name FROM (
SELECT 0 AS stage, 0 AS place, 'DATABASE' AS kind, DATABASE() AS name
UNION ALL SELECT CASE table_type WHEN 'SEQUENCE' THEN 1 WHEN 'VIEW' THEN 4 ELSE 2 END, 0,
	CASE table_type WHEN 'BASE TABLE' THEN 'TABLE' WHEN 'SYSTEM VERSIONED' THEN 'SYSTEM-VERSIONED TABLE' ELSE CONVERT(table_type USING utf8mb4) END,
	CONVERT(table_name USING utf8mb4) COLLATE utf8mb4_bin FROM information_schema.tables WHERE table_schema = DATABASE()
UNION ALL SELECT 3, 0, CONVERT(routine_type USING utf8mb4), routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()
UNION ALL SELECT 5, action_order, 'TRIGGER', trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()
UNION ALL SELECT 6, 0, 'EVENT', event_name FROM information_schema.events WHERE event_schema = DATABASE()
UNION SELECT 6, 0, 'GRANT TO', grantee FROM information_schema.schema_privileges WHERE table_schema = DATABASE()
UNION SELECT 6, 0, 'GRANT TO', grantee FROM information_schema.table_privileges WHERE table_schema = DATABASE()
UNION SELECT 6, 0, 'GRANT TO', grantee FROM information_schema.column_privileges WHERE table_schema = DATABASE()
) objects ORDER BY stage, place, name`

const storedColumnsSQL = `SELECT column_name AS name FROM information_schema.columns
WHERE table_schema = DATABASE() AND CAST(table_name AS BINARY) = CAST(? AS BINARY) AND COALESCE(generation_expression, '') = ''
ORDER BY ordinal_position`

// definitionColumn has each kind of object that can be copied, and where SHOW CREATE puts its text.
var definitionColumn = map[string]string{
	"DATABASE": "Create Database", "SEQUENCE": "Create Table", "TABLE": "Create Table", "VIEW": "Create View",
	"FUNCTION": "Create Function", "PROCEDURE": "Create Procedure", "TRIGGER": "SQL Original Statement",
}

// plainMode keeps a 0 in an auto-increment column, and refuses nothing that is already stored.
const plainMode = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"

func readRecipe(ctx context.Context, d *Database) (r recipe, err error) {
	err = d.onNewSession(ctx, func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, "SET sql_mode = ?", plainMode); err != nil {
			return err
		}
		listed, err := queryText(ctx, conn, objectsSQL)
		errs := []error{err}
		for _, row := range listed {
			o := object{kind: row["kind"], name: row["name"]}
			if err := o.read(ctx, conn); err != nil {
				errs = append(errs, fmt.Errorf("%s %s: %w", o.kind, o.name, err))
			}
			r = append(r, o)
		}
		return errors.Join(errs...)
	})
	return r, err
}

func (o *object) read(ctx context.Context, conn *sql.Conn) error {
	column, ok := definitionColumn[o.kind]
	if !ok {
		return errors.New("this cannot be copied; create it in the tests that need it")
	}
	shown, err := queryText(ctx, conn, "SHOW CREATE "+o.kind+" "+backquote(o.name))
	if err != nil {
		return err
	}
	o.create, o.collation = shown[0][column], shown[0]["collation_connection"]
	if o.sqlMode, ok = shown[0]["sql_mode"]; !ok {
		o.sqlMode = plainMode
	}
	switch o.kind {
	case "DATABASE":
		o.create = strings.Replace(o.create, "CREATE", "ALTER", 1)
	case "TABLE", "SEQUENCE":
		stored, err := queryText(ctx, conn, storedColumnsSQL, o.name)
		names := make([]string, len(stored))
		for i, row := range stored {
			names[i] = backquote(row["name"])
		}
		o.columns = strings.Join(names, ", ")
		return err
	}
	return nil
}

// follow fills the empty database d from the one named original.
func (r recipe) follow(ctx context.Context, original string, d *Database) error {
	return d.onNewSession(ctx, func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, "SET foreign_key_checks = 0, time_zone = '+00:00'"); err != nil {
			return err
		}
		// A view may need another, and MariaDB does not say which. So those that fail get another turn.
		for len(r) > 0 {
			var later recipe
			var errs []error
			for _, o := range r {
				if err := o.copy(ctx, conn, original, d.Name); err != nil {
					later, errs = append(later, o), append(errs, fmt.Errorf("%s %s: %w", o.kind, o.name, err))
					if o.kind != "VIEW" {
						return errs[len(errs)-1]
					}
				}
			}
			if len(later) == len(r) {
				return errors.Join(errs...)
			}
			r = later
		}
		return nil
	})
}

func (o object) copy(ctx context.Context, conn *sql.Conn, from, to string) error {
	if _, err := conn.ExecContext(ctx, "SET sql_mode = ?, collation_connection = COALESCE(NULLIF(?, ''), @@collation_connection)", o.sqlMode, o.collation); err != nil {
		return err
	}
	// The name is random, so wherever it appears it means the database.
	if _, err := conn.ExecContext(ctx, strings.ReplaceAll(o.create, from, to)); err != nil || o.columns == "" {
		return err
	}
	_, err := conn.ExecContext(ctx, fmt.Sprintf("INSERT INTO %[1]s (%[2]s) SELECT %[2]s FROM %[3]s.%[1]s", backquote(o.name), o.columns, backquote(from)))
	return err
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// queryText returns each row's values by the names of their columns.
func queryText(ctx context.Context, conn *sql.Conn, query string, args ...any) (all []map[string]string, err error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := map[string]string{}
		for i, name := range names {
			row[name] = values[i].String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
