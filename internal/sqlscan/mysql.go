package sqlscan

import "strings"

// mysqlStatement judges one statement, with whatever MariaDB lets precede it.
func (s *scanner) mysqlStatement() (class, error) {
	s.info.Opaque = s.info.Opaque || s.info.Mode // Dialect may be out of date
	for prefixed := false; ; prefixed = true {
		switch {
		case s.accept("SET"):
			if !s.MariaDB || !s.accept("STATEMENT") {
				return other, s.assignments(false)
			}
			if err := s.assignments(true); err != nil {
				return other, err
			}
		case s.MariaDB && s.accept("BEGIN"):
			if s.tok.endsStatement() || s.tok.is("WORK") {
				return other, beginsTransaction("BEGIN")
			}
			// A block. Its other statements are split off and judged in their turn.
			_ = s.accept("NOT") && s.accept("ATOMIC")
			s.info.Opaque = true
		default:
			c, err := s.mysqlCommand()
			if prefixed {
				c = other
			}
			return c, err
		}
	}
}

// mysqlCommand judges a statement other than SET. Queries and DML are safe
// whatever they call: the server refuses a commit in a function or trigger.
func (s *scanner) mysqlCommand() (class, error) {
	var buf keywordBuffer
	first := s.tok.upper(&buf)
	switch {
	case s.tok.is("DO"):
		s.info.HidesErrors = s.info.HidesErrors || s.MariaDB
		return plain, nil
	case s.isQuery(first):
		return plain, nil
	case s.tok.is("CALL"):
		s.info.Opaque = true
		return call, nil
	case s.tok.kind != word:
		s.info.Opaque = true
		return other, nil
	case s.tok.is("END") && s.MariaDB && s.info.Opaque:
		// It closes a compound statement, whose start made the text Opaque.
		return other, nil
	}
	s.advance()
	if err := s.refuseControl(first); err != nil {
		return other, err
	}
	switch s.effect(first) {
	case commits:
		return other, commitsImplicitly(string(first) + s.object())
	case unknown:
		s.info.Opaque = true
	case changesSession:
		s.info.Session = true
	case harmless:
	}
	return other, nil
}

// An effect is what a statement does to the open transaction.
type effect uint8

const (
	unknown effect = iota
	harmless
	changesSession
	commits
)

// effect starts after the first word of a statement that refuseControl let pass.
func (s *scanner) effect(first []byte) effect {
	switch string(first) {
	case "SAVEPOINT", "RELEASE", "ROLLBACK", "SHOW", "EXPLAIN", "DESCRIBE", "DESC", "HELP",
		"GET", "SIGNAL":
		return harmless
	case "USE", "PREPARE", "DEALLOCATE":
		return changesSession
	case "ALTER", "RENAME", "TRUNCATE", "IMPORT", "GRANT", "REVOKE", "INSTALL", "UNINSTALL",
		"CACHE", "CHECK", "FLUSH", "OPTIMIZE", "REPAIR", "BACKUP", "SHUTDOWN",
		"CHANGE", "START", "STOP":
		return commits
	case "CREATE":
		return s.effectOfCreate()
	case "DROP":
		if s.tok.is("TEMPORARY") || s.tok.is("PREPARE") { // DROP PREPARE is DEALLOCATE PREPARE
			return changesSession
		}
		return commits
	case "ANALYZE":
		_ = s.accept("NO_WRITE_TO_BINLOG") || s.accept("LOCAL")
		if s.atTable() {
			return commits
		}
		if s.MariaDB { // ANALYZE SELECT, which runs a query or DML and reports on it
			return harmless
		}
	case "LOCK", "UNLOCK":
		return commitsIf(s.atTable())
	case "LOAD":
		if s.tok.is("DATA") || s.tok.is("XML") { // these commit only on NDB tables
			return harmless
		}
		return commitsIf(s.tok.is("INDEX"))
	case "RESET":
		return commitsIf(!s.tok.is("PERSIST"))
	case "XA":
		return commitsIf(!s.tok.is("RECOVER"))
	}
	return unknown
}

func (s *scanner) effectOfCreate() effect {
	_ = s.accept("OR") && s.accept("REPLACE")
	if !s.accept("TEMPORARY") || !s.atTable() {
		return commits // even MariaDB's CREATE TEMPORARY SEQUENCE
	}
	for ; !s.tok.endsStatement(); s.advance() {
		// MariaDB also commits for a table that is a sequence, or is LIKE one.
		// MySQL ends the transaction as it rejects a START TRANSACTION clause.
		if s.MariaDB && (s.tok.is("SEQUENCE") || s.tok.is("LIKE")) || !s.MariaDB && s.tok.is("TRANSACTION") {
			return unknown
		}
	}
	return changesSession
}

func commitsIf(known bool) effect {
	if known {
		return commits
	}
	return unknown
}

func (s *scanner) atTable() bool { return s.tok.is("TABLE") || s.tok.is("TABLES") }

// object returns the current word for an error message, after a space, if it
// is a keyword. Any other word could be the user's data.
func (s *scanner) object() string {
	switch w := strings.ToUpper(s.tok.text); w {
	case "TABLE", "TABLES", "INDEX", "VIEW", "DATABASE", "SCHEMA", "SEQUENCE", "TRIGGER", "EVENT",
		"FUNCTION", "PROCEDURE", "USER", "ROLE", "REPLICA", "SLAVE", "MASTER",
		"START", "END", "PREPARE", "COMMIT", "ROLLBACK":
		return " " + w
	}
	return ""
}
