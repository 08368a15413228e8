package testsupport_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

func ExampleTemplate() {
	// In a real test package this is a variable, and TestMain closes it after m.Run.
	migrated := testsupport.NewTemplate(func(ctx context.Context, db *testsupport.Database) error {
		// A migration tool would take db.DSN or db.Admin.
		_, err := db.Admin.ExecContext(ctx, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
		return err
	})
	defer migrated.Close()

	_ = func(t *testing.T) {
		t.Parallel()
		db := migrated.Fresh(t, testsupport.AnyPostgres) // this test's own copy
		db.Exec(t, "DELETE FROM items")
	}
}

// templateOf runs statements on one session, in which {db} is the database's name.
func templateOf(t *testing.T, statements ...string) *testsupport.Template {
	template := testsupport.NewTemplate(func(ctx context.Context, db *testsupport.Database) error {
		db.Admin.SetMaxOpenConns(1)
		for _, statement := range statements {
			if _, err := db.Admin.ExecContext(ctx, strings.ReplaceAll(statement, "{db}", db.Name)); err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
		}
		return nil
	})
	t.Cleanup(func() { assert.NoError(t, template.Close()) })
	return template
}

func databaseExists(t *testing.T, kind testsupport.Kind, name string) bool {
	query := "SELECT count(*) FROM information_schema.schemata WHERE schema_name = ?"
	if kind.IsPostgres() {
		query = "SELECT count(*) FROM pg_database WHERE datname = $1"
	}
	return testsupport.Fresh(t, kind).Int(t, query, name) > 0
}

func TestTemplateMigratesOnceAndGivesEachTestItsOwnCopy(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		var runs atomic.Int32
		var original string
		template := testsupport.NewTemplate(func(_ context.Context, db *testsupport.Database) error {
			runs.Add(1)
			original = withItems(t, db).Name
			connect(t, kind, db.DSN, "BEGIN", lockRow) // a tool that leaves its session open
			return nil
		})
		var names [4]string
		var tests sync.WaitGroup
		for i := range names {
			tests.Go(func() {
				t.Run("copy", func(t *testing.T) {
					db := template.Fresh(t, kind)
					names[i] = db.Name
					db.Exec(t, "INSERT INTO items VALUES (2)")
					assert.Equal(t, 2, countItems(t, db))
				})
			})
		}
		tests.Wait()
		assert.EqualValues(t, 1, runs.Load())
		assert.False(t, databaseExists(t, kind, names[0]), "a copy goes with its test")
		assert.True(t, databaseExists(t, kind, original))
		require.NoError(t, template.Close())
		assert.False(t, databaseExists(t, kind, original))
	})
}

// A doomedTest keeps what Fresh reports, where a real test would fail.
type doomedTest struct {
	testing.TB
	said string
}

func (d *doomedTest) Errorf(format string, args ...any) { d.said += fmt.Sprintf(format, args...) }
func (d *doomedTest) FailNow()                          { runtime.Goexit() }

func failureOf(t *testing.T, template *testsupport.Template, kind testsupport.Kind) string {
	doomed := &doomedTest{TB: t}
	var test sync.WaitGroup
	test.Go(func() {
		template.Fresh(doomed, kind)
		t.Error("Fresh did not stop the test")
	})
	test.Wait()
	return doomed.said
}

func TestFailedMigrationFailsEachTestWithItsCause(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		var tried []string
		template := testsupport.NewTemplate(func(_ context.Context, db *testsupport.Database) error {
			tried = append(tried, db.Name)
			return errors.New("step 7 is wrong")
		})
		for range 2 {
			assert.Contains(t, failureOf(t, template, kind), "step 7 is wrong")
		}
		require.Len(t, tried, 1)
		assert.False(t, databaseExists(t, kind, tried[0]))
		assert.NoError(t, template.Close())
	})
}

func TestCopyHasAllThatTheMigrationsMade(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		if kind.IsPostgres() {
			checkPostgresCopy(t, kind)
		} else {
			checkMySQLCopy(t, kind)
		}
	})
}

func checkPostgresCopy(t *testing.T, kind testsupport.Kind) {
	db := templateOf(t,
		`CREATE SCHEMA "a, b"; CREATE TABLE "a, b".items (id serial); INSERT INTO "a, b".items DEFAULT VALUES`,
		`ALTER DATABASE {db} SET search_path = "a, b", public`,
		`ALTER ROLE CURRENT_USER IN DATABASE {db} SET app.motto = 'x=''y'''`,
		`REVOKE TEMPORARY ON DATABASE {db} FROM PUBLIC; GRANT CREATE ON DATABASE {db} TO pg_monitor`,
	).Fresh(t, kind)
	assert.Equal(t, 2, db.Int(t, "INSERT INTO items DEFAULT VALUES RETURNING id"))
	for _, fact := range []string{
		`current_setting('app.motto') = 'x=''y'''`,
		`has_database_privilege('pg_monitor', current_database(), 'CREATE')`,
		`has_database_privilege('public', current_database(), 'CONNECT')`,
		`NOT has_database_privilege('public', current_database(), 'TEMPORARY')`,
	} {
		assert.Equal(t, 1, db.Int(t, "SELECT ("+fact+")::int"), fact)
	}
}

func checkMySQLCopy(t *testing.T, kind testsupport.Kind) {
	migrations := []string{
		"ALTER DATABASE {db} CHARACTER SET latin1 COLLATE latin1_bin",
		"SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'",
		"CREATE TABLE parents (id int AUTO_INCREMENT PRIMARY KEY, name varchar(9) UNIQUE, n int CHECK (n > 0))",
		"INSERT INTO parents VALUES (0, 'zero', 1), (1, 'one', 1), (41, 'gone', 1); DELETE FROM parents WHERE id = 41",
		"CREATE TABLE `chil``dren?` (parent int, hidden int INVISIBLE DEFAULT 3, twice int AS (hidden * 2) STORED, born date DEFAULT (CURRENT_DATE)," +
			" FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE)",
		"INSERT INTO `chil``dren?` (parent, hidden, born) VALUES (1, 7, '0000-00-00')",
		"CREATE TABLE log (id int AUTO_INCREMENT PRIMARY KEY, what char(1))",
		"CREATE FUNCTION triple(n int) RETURNS int DETERMINISTIC RETURN n * 3",
		"CREATE VIEW b AS SELECT triple(id) AS id FROM {db}.parents; CREATE VIEW a AS SELECT max(id) AS id FROM b",
		"CREATE TRIGGER y AFTER INSERT ON parents FOR EACH ROW BEGIN INSERT INTO {db}.log (what) VALUES ('y'); END",
		"CREATE TRIGGER x AFTER INSERT ON parents FOR EACH ROW INSERT INTO log (what) VALUES ('x')",
		"CREATE TRIGGER z AFTER INSERT ON parents FOR EACH ROW PRECEDES y INSERT INTO log (what) VALUES ('z')",
		"SET sql_mode = 'ANSI'",
		`CREATE PROCEDURE note() BEGIN INSERT INTO "log" ("what") VALUES ('' || 'p'); END`,
	}
	if kind == testsupport.MariaDB1011 {
		migrations = append(migrations, "CREATE SEQUENCE tickets NOCACHE; DO NEXTVAL(tickets); CREATE TABLE queue (ticket int DEFAULT NEXTVAL(tickets))")
	}
	template := templateOf(t, migrations...)

	for range 2 { // what is done to the first copy must not reach the original
		db := template.Fresh(t, kind)
		holds := func(fact string) { assert.Equal(t, 1, db.Int(t, "SELECT "+fact), fact) }
		holds("@@collation_database = 'latin1_bin'")
		holds("GROUP_CONCAT(id, name ORDER BY id) = '0zero,1one' FROM parents")
		holds("twice = 14 AND hidden = 7 AND YEAR(born) = 0 FROM `chil``dren?`")
		holds("count(*) = 0 FROM log")

		db.Exec(t, "INSERT INTO parents (name) VALUES ('next'); CALL note()")
		holds("id = 3 * 42 FROM a")
		holds("GROUP_CONCAT(what ORDER BY id) = 'z,y,x,p' FROM log")
		for _, refused := range []string{"parents (name) VALUES ('one')", "parents (n) VALUES (0)", "`chil``dren?` (parent) VALUES (9)"} {
			_, err := db.Admin.ExecContext(t.Context(), "INSERT INTO "+refused)
			assert.Error(t, err, refused)
		}
		db.Exec(t, "DELETE FROM parents")
		holds("count(*) = 0 FROM `chil``dren?`")
		if kind == testsupport.MariaDB1011 {
			db.Exec(t, "INSERT INTO queue VALUES ()")
			holds("ticket = 2 FROM queue")
		}
	}
}

func TestWhatCannotBeCopiedIsRefusedByName(t *testing.T) {
	t.Parallel()
	const event = "CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY DO DO 1"
	assert.Contains(t, failureOf(t, templateOf(t, event), testsupport.MySQL84), "EVENT nightly: this cannot be copied")
	said := failureOf(t, templateOf(t, event, "CREATE TABLE prices (n int) WITH SYSTEM VERSIONING"), testsupport.MariaDB1011)
	assert.Contains(t, said, "EVENT nightly")
	assert.Contains(t, said, "SYSTEM-VERSIONED TABLE prices")
}
