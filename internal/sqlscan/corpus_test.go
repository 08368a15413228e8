package sqlscan_test

import "github.com/txbound/txbound/internal/sqlscan"

// A setup is a set of dialects, one bit for each entry of dialects.
type setup uint16

const (
	pgDefault setup = 1 << iota
	pgBackslash
	mysqlDefault
	mysqlNoBackslash
	mysqlANSI
	mariaDefault
	mariaNoBackslash
	mariaANSI

	postgres    = pgDefault | pgBackslash
	mysql8      = mysqlDefault | mysqlNoBackslash | mysqlANSI
	maria       = mariaDefault | mariaNoBackslash | mariaANSI
	family      = mysql8 | maria
	everywhere  = postgres | family
	ansi        = mysqlANSI | mariaANSI
	noBackslash = pgDefault | mysqlNoBackslash | mariaNoBackslash
)

var dialects = []sqlscan.Dialect{
	{},
	{BackslashEscapes: true},
	{MySQL: true, Version: 80400, BackslashEscapes: true},
	{MySQL: true, Version: 80400},
	{MySQL: true, Version: 80400, BackslashEscapes: true, ANSIQuotes: true},
	{MySQL: true, MariaDB: true, Version: 101119, BackslashEscapes: true},
	{MySQL: true, MariaDB: true, Version: 101119},
	{MySQL: true, MariaDB: true, Version: 101119, BackslashEscapes: true, ANSIQuotes: true},
}

func (s setup) has(dialect int) bool { return s&(1<<dialect) != 0 }

// A refusal is text that Scan must refuse, with the keywords that it must name.
type refusal struct {
	on       setup
	keywords string
	sql      string
}

// A sample is text that Scan must accept, with what it must say of it.
type sample struct {
	on   setup
	info sqlscan.Info
	sql  string
}

var (
	other      = sqlscan.Info{}
	plain      = sqlscan.Info{Plain: true}
	opaque     = sqlscan.Info{Opaque: true}
	session    = sqlscan.Info{Session: true}
	mode       = sqlscan.Info{Session: true, Mode: true}
	opaqueMode = sqlscan.Info{Opaque: true, Session: true, Mode: true}
)

// enders really end a transaction: the differential test sees each do so.
var enders = []refusal{
	{everywhere, "COMMIT", "COMMIT"},
	{everywhere, "COMMIT", " \t\r\n\fcOmMiT work ;; "},
	{everywhere, "COMMIT", "SELECT 1; commit and chain; SELECT 2"},
	{everywhere, "COMMIT", "/* a */ -- b\r\nCOMMIT-- c"},
	{everywhere, "COMMIT", "SELECT ';', 'it''s';/**/COMMIT"},
	{everywhere, "ROLLBACK", "rollback"},
	{everywhere, "ROLLBACK", "ROLLBACK WORK AND CHAIN"},
	{everywhere, "ROLLBACK", "ROLLBACK /* TO sp */"},
	{noBackslash, "COMMIT", `SELECT 'a\'; COMMIT; -- '`},
	{everywhere &^ noBackslash, "COMMIT", `SELECT 'a\''; COMMIT; -- '`},
	{postgres | ansi, "COMMIT", `SELECT 1 AS "a\"; COMMIT; -- "`},

	{postgres, "END", "end transaction"},
	{postgres, "ABORT", "Abort"},
	{postgres, "ROLLBACK", "ROLLBACK TRANSACTION"},
	{postgres, "COMMIT", ";;COMMIT"},
	{postgres, "COMMIT", "--x\rCOMMIT"},
	{postgres, "COMMIT", "SELECT 1 --'\r; COMMIT"},
	{postgres, "COMMIT", "SELECT 1 # 2; COMMIT"},
	{postgres, "COMMIT", "/* /* */ ' */ COMMIT"},
	{postgres, "COMMIT", "SELECT 1 AS a$b$; COMMIT; SELECT 1 AS c$b$"},
	{postgres, "COMMIT", "SELECT 1 AS é$$; COMMIT; --$$"},
	{postgres, "COMMIT", "SELECT $a$ $$ ' $a$; COMMIT"},
	{postgres, "COMMIT", `SELECT E'\\'; COMMIT; --'`},
	{postgres, "COMMIT", "SELECT E'a' -- b\n '\\''; COMMIT; --'"},
	{postgres, "COMMIT", `CREATE TABLE IF NOT EXISTS t (b bit DEFAULT b'\'); COMMIT; --'`},
	{pgDefault, "COMMIT", `SELECT name'a\'; COMMIT; --'`},
	{pgDefault, "COMMIT", `SELECT U&'a\' UESCAPE '!'; COMMIT; --'`},
	{postgres, "END", "SELECT begin atomic FROM (SELECT 1 AS begin) s; END"},
	{postgres, "END", "CREATE DOMAIN pg_temp.atomic int; CREATE FUNCTION pg_temp.f(begin atomic) RETURNS int RETURN 1; END"},
	{postgres, "END", "CREATE PROCEDURE pg_temp.f() BEGIN ATOMIC END; END"},
	{postgres, "END", "CREATE PROCEDURE pg_temp.f() BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END; END"},

	{family, "BEGIN", "BEGIN"},
	{family, "BEGIN", "begin work"},
	{family, "START TRANSACTION", "START/**/TRANSACTION READ ONLY"},
	{family, "COMMIT", "# '\nCOMMIT"},
	{family, "COMMIT", "SELECT 1--1; COMMIT"},
	{family, "COMMIT", "SELECT 1 --\x7f'\n; COMMIT"},
	{family, "COMMIT", "/* /* */ COMMIT"},
	{family, "COMMIT", "SELECT 1 AS `a\\`; COMMIT; -- `"},
	{family, "COMMIT", "SELECT 2*/* ' */3; COMMIT"},
	{family, "COMMIT", "/*!COMMIT*/"},
	{family, "COMMIT", "/*!50000COMMIT*/"},
	{family, "COMMIT", "/*! /* ' */ COMMIT */"},
	{family, "COMMIT", "SELECT /*! 2 */*3; COMMIT"},
	{family, "COMMIT", "SELECT /*! '*/' */; COMMIT"},
	{family, "COMMIT", "/*!99999 /* */ ' */ COMMIT"},
	{family, "ROLLBACK", "ROLLBACK /*!99999 TO sp */"},
	{family, "COMMIT", "SELECT /*+ QB_NAME(`*/ 1; COMMIT; -- `) */ 1"},
	{mysql8, "COMMIT", "/*! SELECT 1; SELECT 2*/*'*/3; COMMIT"},
	{mysql8, "COMMIT", "/*!80400 COMMIT */"},
	{mysql8, "COMMIT", "/*!080400 COMMIT */"},
	{mysql8, "COMMIT", "/*M! SELECT ' */ COMMIT"},
	{maria, "COMMIT", "/*M! COMMIT */"},
	{maria, "COMMIT", "/*M!80000 COMMIT */"},
	{maria, "COMMIT", "/*!101100COMMIT */"},
	{maria, "COMMIT", "/*!50700 SELECT ' */ COMMIT"},
	{maria, "COMMIT", "SET STATEMENT max_statement_time=(5), sql_mode='' FOR COMMIT"},
	{maria, "DROP TABLE", "SET STATEMENT max_statement_time=5 FOR SET STATEMENT sql_notes=0 FOR DROP TABLE IF EXISTS absent"},
	{maria, "COMMIT", "BEGIN NOT ATOMIC COMMIT; END"},
	{maria, "COMMIT", "IF 1 THEN DO 1; COMMIT; END IF"},
	{maria, "BEGIN", "BEGIN NOT ATOMIC DO 1; END; BEGIN"},
	{family, "COMMIT", "SET NAMES utf8mb4; COMMIT"},

	{family, "CREATE TABLE", "CREATE TABLE t (n int)"},
	{family, "CREATE TABLE", "CREATE /*!99999 TEMPORARY */ TABLE t (n int)"},
	{family, "CREATE VIEW", "CREATE OR REPLACE VIEW v AS SELECT * FROM absent"},
	{family, "CREATE INDEX", "CREATE INDEX i ON absent (n)"},
	{family, "ALTER TABLE", "CREATE TEMPORARY TABLE tmp (n int); ALTER TABLE tmp ADD m int"},
	{maria, "CREATE SEQUENCE", "CREATE TEMPORARY SEQUENCE tmp"},
	{family, "DROP TABLE", "drop table if exists absent"},
	{family, "RENAME TABLE", "RENAME TABLE absent TO missing"},
	{family, "TRUNCATE", "TRUNCATE absent"},
	{family, "LOCK TABLES", "LOCK TABLES t READ"},
	{family, "ANALYZE TABLE", "ANALYZE TABLE absent"},
	{family, "ANALYZE TABLES", "ANALYZE LOCAL TABLES absent"},
	{family, "ANALYZE TABLE", "ANALYZE NO_WRITE_TO_BINLOG TABLE absent"},
	{family, "CHECK TABLE", "CHECK TABLE absent"},
	{family, "OPTIMIZE TABLE", "OPTIMIZE TABLE absent"},
	{family, "REPAIR TABLE", "REPAIR TABLE absent"},
	{mysql8, "CACHE INDEX", "CACHE INDEX absent IN default"},
	{mysql8, "LOAD INDEX", "LOAD INDEX INTO CACHE absent"},
	{family, "FLUSH TABLES", "FLUSH TABLES t"},
	{family, "REVOKE", "REVOKE SELECT ON t FROM sqlscan_nobody"},
	{family, "SET DEFAULT ROLE", "SET DEFAULT ROLE NONE /*!80000 TO sqlscan_nobody */ /*M! FOR sqlscan_nobody */"},

	{family, "SET autocommit", "SET autocommit=1"},
	{family, "SET autocommit", "set AutoCommit := on"},
	{family, "SET autocommit", "SET SESSION autocommit = DEFAULT"},
	{family, "SET autocommit", "SET LOCAL `autocommit` = 1"},
	{family, "SET autocommit", "SET@@autocommit=1"},
	{family, "SET autocommit", "SET @@`autocommit`=1"},
	{family, "SET autocommit", "SET @@SESSION.autocommit=1"},
	{family, "SET autocommit", "SET @@local . /**/ `autocommit`=1"},
	{family, "SET autocommit", "SET @a = IF(1, ',', 2), autocommit = 1"},
	{family, "SET autocommit", "SET NAMES utf8mb4, autocommit = 1"},
	{family, "SET autocommit", "SET @a = 1 /*!50000 , autocommit = 1 */"},
	{ansi, "SET autocommit", `SET "autocommit" = 1`},
	{maria, "SET autocommit", "SET @@session.'autocommit' = 1"},
	{maria, "SET autocommit", "SET STATEMENT sql_notes=0 FOR SET autocommit=1"},
}

// unsent are refused too, but are not tried on a server: they would disturb its
// other users, or they end a transaction only in some other state or version.
var unsent = []refusal{
	{everywhere, "COMMIT", "\ufeffCOMMIT"},
	{everywhere, "COMMIT", "\vCOMMIT"},
	{everywhere, "END", "END"},
	{everywhere, "ABORT", "ABORT"},
	{everywhere, "PREPARE TRANSACTION", "PREPARE TRANSACTION 'secret'"},
	{postgres, "PREPARE TRANSACTION", "prepare transaction $$secret$$"},
	{postgres, "PREPARE TRANSACTION", "PREPARE TRANSACTION U&'secret'"},
	{postgres, "COMMIT", "COMMIT PREPARED 'secret'"},
	{postgres, "ROLLBACK", "ROLLBACK PREPARED 'secret'"},
	{postgres, "BEGIN", "BEGIN ISOLATION LEVEL SERIALIZABLE"},
	{postgres, "START TRANSACTION", "START TRANSACTION"},
	{family, "XA START", "XA START 'secret'"},
	{family, "XA COMMIT", "XA COMMIT 'secret' ONE PHASE"},
	{family, "UNLOCK TABLES", "UNLOCK TABLES"},
	{family, "GRANT", "GRANT secret TO secret"},
	{family, "CREATE USER", "CREATE USER secret IDENTIFIED BY 'secret'"},
	{family, "SET PASSWORD", "SET PASSWORD = 'secret'"},
	{family, "SET PASSWORD", "SET @a = 1, PASSWORD FOR secret = 'secret'"},
	{family, "SET autocommit", "SET autocommit = 0"},
	{family, "SET autocommit", "SET GLOBAL sql_notes = 1, @@autocommit = 1"},
	{family, "SET autocommit", "SET GLOBAL sql_notes = 1, SESSION sql_notes = 1, autocommit = 1"},
	{family, "SET autocommit", "SET @@global.sql_notes = 1, autocommit = 1"},
	{family, "INSTALL", "INSTALL PLUGIN secret SONAME 'secret'"},
	{family, "UNINSTALL", "UNINSTALL PLUGIN secret"},
	{family, "IMPORT TABLE", "IMPORT TABLE FROM 'secret'"},
	{family, "RESET MASTER", "RESET MASTER"},
	{family, "START REPLICA", "START REPLICA"},
	{family, "STOP SLAVE", "STOP SLAVE"},
	{family, "CHANGE", "CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD = 'secret'"},
	{family, "SHUTDOWN", "SHUTDOWN"},
	{maria, "CACHE INDEX", "CACHE INDEX t IN default"},
	{maria, "LOAD INDEX", "LOAD INDEX INTO CACHE t"},
	{maria, "BACKUP", "BACKUP STAGE START"},
}

// lookAlikes are harmless: the differential test sees each run without an error
// and leave the transaction open.
var lookAlikes = []sample{
	{everywhere, plain, "SELECT 1"},
	{everywhere, plain, "-- name: One :one\nselect 1 ;\n"},
	{everywhere, plain, "SELECT 1; -- COMMIT"},
	{everywhere, plain, "(SELECT 1) UNION (SELECT 2)"},
	{everywhere, plain, "WITH c AS (SELECT 1 AS n) SELECT n FROM c"},
	{everywhere, plain, "INSERT INTO t VALUES (1)"},
	{everywhere, plain, "UPDATE t SET n = 2"},
	{everywhere, plain, "DELETE FROM t"},
	{postgres | maria, plain, "VALUES (1)"},
	{postgres | mysql8, plain, "TABLE t"},
	{everywhere, plain, `SELECT '; COMMIT', 'it''s; END', 1 AS "a"";COMMIT" /* ; COMMIT */`},
	{everywhere, plain, "SELECT CASE WHEN 1 = 1 THEN ';'\nEND AS committed"},
	{everywhere, other, "SELECT 1; SELECT 2"},
	{everywhere, other, "SAVEPOINT sp; ROLLBACK TO sp; rollback work to savepoint sp; RELEASE SAVEPOINT sp"},
	{everywhere, other, "EXPLAIN SELECT 1"},
	{everywhere, other, "/* COMMIT */"},
	{postgres, other, "CREATE TEMPORARY TABLE tmp (n int)"},
	{family, session, "CREATE TEMPORARY TABLE tmp (n int)"},
	{everywhere &^ noBackslash, plain, `SELECT 'a\'; COMMIT; -- '`},

	{postgres, other, ""},
	{postgres, plain, ";SELECT 1;;"},
	{postgres, plain, "MERGE INTO t USING (SELECT 1) s ON false WHEN NOT MATCHED THEN DO NOTHING"},
	{postgres, sqlscan.Info{Call: true}, "CALL idle()"},
	{postgres, other, "CALL idle(); CALL idle()"},
	{postgres, other, "SAVEPOINT sp; ROLLBACK TRANSACTION TO sp"},
	{postgres, other, "PREPARE transaction AS SELECT 1"},
	{postgres, other, "PREPARE transaction (int) AS SELECT $1; SELECT 1"},
	{postgres, plain, `SELECT e'\'; COMMIT; --'`},
	{postgres, plain, "SELECT E'a'\n'\\'; COMMIT; --'"},
	{postgres, plain, "SELECT E'a' -- b\r -- c\n 'd'\r'\\'; COMMIT; --'"},
	{pgDefault, plain, `SELECT U&'\0041; COMMIT' AS U&"; END"`},
	{postgres, plain, "SELECT $$; COMMIT$$, $é1$ $$; END; $É1$; $é1$"},
	{postgres, plain, "SELECT /* /* */ ; COMMIT; /*/ */ */ 1"},
	{postgres, plain, "SELECT 1--; COMMIT"},
	{postgres, plain, "/*! COMMIT; */ SELECT 1"},
	{postgres, other, "DO $$ BEGIN PERFORM 1; END; $$"},
	{postgres, other, "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE WHEN true THEN 2 END; END"},
	{postgres, other, "create or replace procedure f(begin int) begin /**/ atomic ; select 1;; end; select 1"},
	{postgres, other, "CREATE RULE r AS ON UPDATE TO t DO ALSO (SELECT 1; NOTIFY c; SELECT 2)"},
	{postgres, other, "CREATE TABLE u (n int); TRUNCATE u; LOCK TABLE u; ANALYZE u; DROP TABLE u"},

	{family, plain, "REPLACE INTO t VALUES (1)"},
	{family, plain, "DO TRUNCATE(1.5, 0)"},
	{family, plain, "SELECT @@autocommit AS `a``; COMMIT` # ; COMMIT"},
	{family, plain, "SELECT 1 -- a\r; COMMIT"},
	{family, plain, "SELECT 1 --\t; COMMIT"},
	{mysqlDefault | mariaDefault, plain, `SELECT "a\"; COMMIT; -- "`},
	{family, plain, "/*! SELECT 1 */"},
	{family, plain, "SELECT /*+ a; COMMIT */ 1"},
	{family, plain, "/*!99999 COMMIT; */ /*!999999 COMMIT; */ /*m! COMMIT; */ SELECT 1"},
	{family, plain, "/*!99999 /* */ COMMIT; */ SELECT 1"},
	{mysql8, plain, "/*M! COMMIT; */ SELECT 1"},
	{maria, plain, "/*!80000 COMMIT; */ /*M!999999 COMMIT; */ SELECT 1"},
	{family, other, "SAVEPOINT sp; ROLLBACK /*!50000 TO sp */"},
	{family, session, "CREATE /*!32302 TEMPORARY */ TABLE tmp SELECT 1 AS n; DROP TEMPORARY TABLES tmp"},
	{mysql8, session, "CREATE TEMPORARY TABLE tmp LIKE t"},
	{maria, session, "DROP TEMPORARY SEQUENCE IF EXISTS tmp"},
	{maria, session, "CREATE OR REPLACE TEMPORARY TABLE tmp (n int)"},
	{family, session, "PREPARE transaction FROM 'COMMIT'; DROP PREPARE transaction"},
	{family, session, "PREPARE s FROM 'DROP TABLE t'; DEALLOCATE PREPARE s"},
	{family, other, "SHOW CREATE TABLE t; DESC t; DESCRIBE t; HELP 'absent'"},
	{family, other, "SIGNAL SQLSTATE '01000'; GET DIAGNOSTICS @n = NUMBER"},
	{family, other, "SET @autocommit = 1, @`sql_mode` = IF(1, @@autocommit, @@autocommit), @password := 2"},
	{family, session, "SET sql_notes = 1, @@session.time_zone := '+00:00'"},
	{family, session, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE"},
	{maria, other, "ANALYZE SELECT 1"},
	{maria, other, "ANALYZE FORMAT=JSON DELETE FROM t"},
	{maria, other, "SET STATEMENT max_statement_time = 5 FOR SELECT n FROM t FOR UPDATE"},
	{family, session, "USE information_schema"},
	{family, mode, "SET sql_mode = ''"},
	{family, mode, "SET @a = 1, @@SESSION.`SQL_MODE` = ''"},
	{family, mode, "SET NAMES latin1"},
	{family, mode, "SET CHARACTER SET latin1"},
	{family, mode, "SET CHAR SET latin1"},
	{family, mode, "SET CHARSET latin1"},
	{family, mode, "SET character_set_client = latin1"},
	{family, mode, "SET collation_connection = latin1_bin;"},
	{family, session, "USE information_schema; SELECT 1"},
}

// doubtful may or may not end a transaction, and Scan must say so.
var doubtful = []sample{
	{family, sqlscan.Info{Call: true, Opaque: true}, "CALL committer()"},
	{family, opaque, "DO 1; CALL committer()"},
	{family, sqlscan.Info{Opaque: true, Session: true}, "PREPARE s FROM 'COMMIT'; EXECUTE s"},
	{family, opaque, "CHECKSUM TABLE t"},
	{family, sqlscan.Info{Opaque: true, Session: true}, "SET ROLE NONE"},
	{family, opaque, "XA RECOVER"},
	{family, opaque, "UNLOCK INSTANCE"},
	{family, opaque, "RESET PERSIST IF EXISTS absent"},
	{family, opaque, "SET GLOBAL absent = 1, autocommit = 1"},
	{family, opaque, "SET @@global.absent = 1, @@global.autocommit = 1"},
	{family, opaque, "COMMITTED"},
	{family, opaque, "'COMMIT'"},
	{family, opaqueMode, "SET äutocommit = 1"},
	{family, opaqueMode, "SET `autocommit ` = 1"},
	{family, opaqueMode, `SET @@session.'auto\commit' = 1`},
	{family &^ noBackslash, opaqueMode, `SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT 'a\'; COMMIT; -- '`},
	{family, opaqueMode, "SET NAMES latin1; SELECT 1"},
	{mysql8, opaque, "ANALYZE SELECT 1"},
	{family, opaque, "SELECT 1 --\xa0'\n; COMMIT"},
	{mysql8, opaque, "CREATE TEMPORARY TABLE tmp (n int) START TRANSACTION"},
	{maria, opaque, "CREATE TEMPORARY TABLE tmp LIKE seq"},
	{maria, opaque, "CREATE TEMPORARY TABLE tmp (n int) SEQUENCE=1"},
	{maria, opaque, "EXECUTE IMMEDIATE 'COMMIT'"},
	{maria, opaque, "BEGIN NOT ATOMIC BEGIN DO 1; END; END"},
	{maria, opaque, "IF 1 THEN COMMIT; END IF"},
	{maria, opaque, "FOR i IN 1..2 DO COMMIT; END FOR"},
	{maria, opaque, "SET STATEMENT max_statement_time = 5 FOR CALL committer()"},
	{maria, opaque, "SET STATEMENT max_statement_time = 5.0FOR CREATE TABLE t SELECT 1 FOR UPDATE"},
}
