package conformancetest

import (
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/testsupport/conformance"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // or it prints each connection that a case cuts
	goleak.VerifyTestMain(m)
}

// The targets are a covering set: each server, query mode, kind of pool, DSN
// option and route is in at least one, but not in every combination.
func TestConformance(t *testing.T) {
	const (
		pg15, pg18       = testsupport.Postgres15, testsupport.Postgres18
		mysql84, mariadb = testsupport.MySQL84, testsupport.MariaDB1011
	)
	conformance.Run(t,
		postgres{kind: pg18, mode: pgx.QueryExecModeCacheStatement}.target("pg18-open"),
		postgres{kind: pg15, mode: pgx.QueryExecModeCacheStatement, unconfigured: true}.target("pg15-new"),
		postgres{kind: pg15, mode: pgx.QueryExecModeSimpleProtocol, tls: true}.target("pg15-simple-tls"),
		postgres{kind: pg18, mode: pgx.QueryExecModeCacheStatement, throughSQL: true}.target("pg18-sql"),
		postgres{kind: pg15, mode: pgx.QueryExecModeCacheDescribe, pgbouncer: true}.target("pg15-cachedescribe-bouncer"),
		postgres{kind: pg18, mode: pgx.QueryExecModeDescribeExec, pgbouncer: true}.target("pg18-describeexec-bouncer"),
		postgres{kind: pg18, mode: pgx.QueryExecModeExec, pgbouncer: true, unconfigured: true}.target("pg18-exec-new-bouncer"),
		postgres{kind: pg15, mode: pgx.QueryExecModeSimpleProtocol, pgbouncer: true}.target("pg15-simple-bouncer"),

		mySQL{kind: mysql84}.target("mysql-default"),
		mySQL{kind: mysql84, interpolate: true, tls: true}.target("mysql-interpolate-tls"),
		mySQL{kind: mysql84, multi: true, throughSQL: true}.target("mysql-multi-sql"),
		mySQL{kind: mysql84, interpolate: true, multi: true}.target("mysql-interpolate-multi"),
		mySQL{kind: mariadb}.target("mariadb-default"),
		mySQL{kind: mariadb, interpolate: true, multi: true}.target("mariadb-interpolate-multi"),
		mySQL{kind: mariadb, tls: true, throughSQL: true}.target("mariadb-tls-sql"),
	)
}
