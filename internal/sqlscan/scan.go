// Package sqlscan finds SQL that would end a transaction, before it is sent.
//
// It is not a parser. It splits text into statements as the server's lexer
// would, and judges each by its first words. That is enough because text that
// the server cannot parse ends nothing.
//
// Text must be in an encoding whose bytes below 0x80 always mean ASCII, such as
// UTF-8 or Latin-1. In Shift JIS, Big5 and GBK half a character can look like a
// backslash. MariaDB's MSSQL mode, which quotes names in brackets, is not read either.
package sqlscan

import (
	"fmt"
	"strings"
)

// A Dialect says how a connection's server reads SQL. The zero value is
// PostgreSQL with its default settings.
type Dialect struct {
	// MySQL selects MySQL or MariaDB instead of PostgreSQL.
	MySQL bool
	// MariaDB, with MySQL, adds /*M! comments, SET STATEMENT ... FOR and
	// compound statements.
	MariaDB bool
	// Version is the MySQL or MariaDB version as executable comments write it,
	// such as 80400 or 101119. If it is zero, text with a versioned comment is Opaque.
	Version int
	// BackslashEscapes is whether a backslash escapes the next character of a
	// '...' string: on PostgreSQL with standard_conforming_strings off, and on
	// MySQL without NO_BACKSLASH_ESCAPES.
	BackslashEscapes bool
	// ANSIQuotes is whether MySQL reads "..." as an identifier.
	ANSIQuotes bool
}

// Info describes text that [Dialect.Scan] accepts.
type Info struct {
	// Residue is what the text may leave in a PostgreSQL session once its
	// transaction has ended. What a called function does cannot be seen.
	Residue Residue
	// Access says whether the text sets a PostgreSQL transaction's access mode.
	Access Access

	// Plain is set for exactly one statement that is a query or DML: SELECT,
	// INSERT, UPDATE, DELETE, REPLACE, MERGE, WITH, VALUES, TABLE, MySQL's DO, or
	// one that starts with a parenthesis. It is never set with Opaque, nor behind
	// SET STATEMENT, where a second such prefix would be lost.
	Plain bool
	// Call is set for exactly one statement that is CALL, not behind SET STATEMENT.
	Call bool
	// Opaque is set on MySQL when a statement may end the transaction in a way
	// that the text does not show: CALL, EXECUTE, compound statements, anything
	// not known to be harmless, and whatever follows a change of sql_mode or
	// character set. Such text may also change the session without showing it.
	Opaque bool
	// HidesErrors is set for MariaDB's DO, which reports success even after a
	// deadlock has rolled the transaction back.
	HidesErrors bool
	// Session is set on MySQL when a statement leaves a change in the session: USE,
	// SET of a system variable, PREPARE, or making or dropping a temporary table.
	Session bool
	// Mode is set, with Session, when it may also change how text or time is read:
	// SET of sql_mode, a character set, the connection's collation or timestamp.
	Mode bool
}

// Scan describes sql, or returns an error if any statement in it would end the
// transaction. The error names keywords only, so it is safe to log.
//
// Scan takes linear time and does not allocate unless it refuses. Of most queries
// and DML with no semicolon before their end, it lexes only the first word.
func (d Dialect) Scan(sql string) (Info, error) {
	s := scanner{lexer: lexer{Dialect: d, sql: trim(sql)}}
	statements, last := 0, other
	for s.advance(); s.tok.kind != endOfText; s.advance() {
		if s.tok.kind == semicolon {
			continue
		}
		var err error
		if d.MySQL {
			last, err = s.mysqlStatement()
		} else {
			last, err = s.postgresStatement()
		}
		if err != nil {
			return Info{}, err
		}
		statements++
		s.skipStatement()
	}
	s.info.Opaque = s.info.Opaque || s.unsure
	s.info.Plain = statements == 1 && last == plain && !s.info.Opaque
	s.info.Call = statements == 1 && last == call
	return s.info, nil
}

// trim drops a byte order mark, and the final semicolon so that the usual text
// has none to look for.
func trim(sql string) string {
	end := len(sql)
	for end > 0 && (sql[end-1] == ';' || isSpace(sql[end-1])) {
		end--
	}
	return strings.TrimPrefix(sql[:end], "\ufeff")
}

// A class is what Info needs to know of an accepted statement.
type class uint8

const (
	other class = iota
	plain
	call
)

// A scanner judges statements. Each method starts at the current token and
// never moves past the statement's semicolon.
type scanner struct {
	lexer
	info Info

	openBodies int // PostgreSQL: BEGIN ATOMIC bodies that await their END
	nextHint   int // PostgreSQL: where the text next seems to change the session
}

// isQuery reports whether the statement is a query or DML in every dialect.
func (s *scanner) isQuery(first []byte) bool {
	switch string(first) {
	case "SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "WITH", "VALUES", "TABLE":
		return true
	}
	return s.tok.isSymbol('(')
}

// refuseControl refuses the transaction control that the dialects share. It
// starts after the statement's first word.
func (s *scanner) refuseControl(first []byte) error {
	switch string(first) {
	case "COMMIT", "END", "ABORT":
		return endsTransaction(string(first))
	case "ROLLBACK":
		_ = s.accept("WORK") || s.accept("TRANSACTION")
		if !s.accept("TO") {
			return endsTransaction("ROLLBACK")
		}
	case "BEGIN":
		return beginsTransaction("BEGIN")
	case "START":
		if s.accept("TRANSACTION") {
			return beginsTransaction("START TRANSACTION")
		}
	case "PREPARE":
		// "transaction" is also a legal name for a prepared statement.
		if s.accept("TRANSACTION") && !s.tok.is("AS") && !s.tok.is("FROM") && !s.tok.isSymbol('(') {
			return endsTransaction("PREPARE TRANSACTION")
		}
	}
	return nil
}

const returnInstead = "return nil from the callback to commit, or an error to roll back"

func endsTransaction(keywords string) error {
	return fmt.Errorf("%s would end the unit's transaction: %s", keywords, returnInstead)
}

func beginsTransaction(keywords string) error {
	return fmt.Errorf("%s is not allowed in a unit, which is already a transaction: %s", keywords, returnInstead)
}

func commitsImplicitly(keywords string) error {
	return fmt.Errorf("%s would commit the unit's transaction implicitly: "+
		"run DDL and administrative statements outside the unit, on the autocommit handle or the pool", keywords)
}
