package sqlscan

import "strings"

// A Residue is what SQL may leave in a PostgreSQL session. A greater one is worse.
type Residue uint8

const (
	// NoResidue means that the session stays as it was.
	NoResidue Residue = iota
	// Locks are advisory locks that outlive the transaction.
	Locks
	// Resettable is a setting, a role, a temporary object, a listener or a held cursor.
	Resettable
	// Permanent is a change to the prepared statements, among which are the
	// driver's own, or a loaded library.
	Permanent
)

// An Access is a change to a PostgreSQL transaction's access mode.
type Access uint8

const (
	// SameAccess means no change.
	SameAccess Access = iota
	// ToReadOnly means that the text makes the transaction read-only.
	ToReadOnly
	// ToReadWrite means that the text may make it read-write.
	ToReadWrite
)

// noteSession records what the statement at the current token does to the
// session. It reads a copy of the lexer, so the scanner does not move.
func (s *scanner) noteSession() {
	start := s.pos - len(s.tok.text)
	if s.nextHint <= start {
		s.nextHint = start + findHint(s.sql[start:])
	}
	var buf keywordBuffer
	if s.nextHint == len(s.sql) && s.isQuery(s.tok.upper(&buf)) {
		return
	}
	r := sessionReader{lexer: s.lexer, residue: s.info.Residue, access: s.info.Access}
	r.statement()
	s.info.Residue, s.info.Access = r.residue, r.access
}

// findHint returns the position of the first thing in sql that may be part of a
// word which sessionReader looks for in a query, or else its length. It is much
// faster than the lexer.
func findHint(sql string) int {
	const (
		temp         = 't'<<24 | 'e'<<16 | 'm'<<8 | 'p'
		setConfig    = 't'<<24 | ('_'|0x20)<<16 | 'c'<<8 | 'o'
		advisoryLock = 'y'<<24 | ('_'|0x20)<<16 | 'l'<<8 | 'o'
		pgSettings   = 'g'<<24 | ('_'|0x20)<<16 | 's'<<8 | 'e'
	)
	var last uint32 // four bytes, in lower case
	for i := range len(sql) {
		last = last<<8 | uint32(sql[i]|0x20)
		if last == temp || last == setConfig || last == advisoryLock || last == pgSettings {
			return i
		}
	}
	return len(sql)
}

// A sessionReader reads statements for their effect on the session.
type sessionReader struct {
	lexer
	residue Residue
	access  Access
	inBlock bool // the text is the body of a DO
}

func (r *sessionReader) leaves(residue Residue) { r.residue = max(r.residue, residue) }

// statement reads to the end of the statement. In the body of a DO it also stops
// where PL/pgSQL may start another.
func (r *sessionReader) statement() {
	var buf keywordBuffer
	first := r.tok
	switch string(first.upper(&buf)) {
	case "SET", "RESET":
		r.advance()
		r.set(first.is("RESET"))
	case "LISTEN", "UNLISTEN", "DISCARD":
		r.leaves(Resettable)
	case "PREPARE", "DEALLOCATE", "LOAD":
		r.leaves(Permanent)
	case "EXECUTE": // of a prepared statement or, in a DO, of any text
		r.leaves(Resettable)
	}

	temporary, dropped := false, false
	var before, previous token
	var calls configCalls
	for ; !r.tok.endsStatement(); before, previous = previous, r.next() {
		r.readCall(&calls, previous)
		switch string(name(r.tok).upper(&buf)) {
		case "PG_ADVISORY_LOCK", "PG_ADVISORY_LOCK_SHARED", "PG_TRY_ADVISORY_LOCK", "PG_TRY_ADVISORY_LOCK_SHARED":
			r.leaves(Locks)
		case "PG_SETTINGS":
			if previous.is("UPDATE") || first.is("UPDATE") && previous.isSymbol('.') {
				r.leaves(Resettable)
			}
		case "TEMP", "TEMPORARY", "PG_TEMP":
			temporary = temporary || previous.is("CREATE") || previous.is("REPLACE") || previous.is("LOCAL") || previous.is("GLOBAL") ||
				previous.is("INTO") && !before.is("INSERT") && !before.is("MERGE") || first.is("CREATE") && name(r.tok).is("PG_TEMP")
		case "DROP":
			dropped = dropped || before.is("ON") && previous.is("COMMIT")
		case "HOLD":
			if first.is("DECLARE") && previous.is("WITH") {
				r.leaves(Resettable)
			}
		case "BEGIN", "THEN", "ELSE", "LOOP":
			if r.inBlock && calls.open == 0 && !temporary {
				return
			}
		}
		if first.is("DO") && r.tok.kind == quoted && !r.inBlock {
			r.block(unquote(r.tok.text))
		}
	}
	if temporary && !dropped {
		r.leaves(Resettable)
	}
}

// next advances, and returns the token that it has left.
func (r *sessionReader) next() token {
	t := r.tok
	r.advance()
	return t
}

// block reads the body of a DO.
func (r *sessionReader) block(body string) {
	inner := sessionReader{lexer: lexer{Dialect: r.Dialect, sql: body}, residue: r.residue, access: r.access, inBlock: true}
	for inner.advance(); inner.tok.kind != endOfText; inner.advance() {
		inner.statement()
	}
	r.residue, r.access = inner.residue, inner.access
}

// set reads what follows SET or RESET.
func (r *sessionReader) set(reset bool) {
	scope := r.tok
	if scope.is("LOCAL") || scope.is("SESSION") {
		r.advance()
	}
	switch {
	case r.tok.is("TRANSACTION") && r.peek(0) != '.':
		for !r.tok.endsStatement() {
			if r.next().is("READ") {
				r.setsAccess(r.tok.is("ONLY"), r.tok.is("WRITE"))
			}
		}
	case name(r.tok).is(readOnlySetting):
		r.advance()
		_ = r.accept("TO") || r.acceptSymbol('=')
		r.setsAccess(true, reset || !isTrue(r.tok))
	case r.tok.is("CONSTRAINTS") && r.peek(0) != '.':
	case !scope.is("LOCAL") || r.tok.isSymbol('.'):
		r.leaves(Resettable)
	}
}

const readOnlySetting = "transaction_read_only"

func (r *sessionReader) setsAccess(readOnly, readWrite bool) {
	if readWrite {
		r.access = ToReadWrite
	} else if readOnly {
		r.access = max(r.access, ToReadOnly)
	}
}

// configCalls follows the parentheses of a statement, to find where each call of
// set_config ends.
type configCalls struct {
	depth    int
	open     uint64 // a bit for each depth at which a call is open
	argument token  // the only token since the last comma, if there is just one
}

// readCall looks at the current token for a call of set_config. A call leaves
// nothing behind only if its last argument is a constant that means true.
func (r *sessionReader) readCall(c *configCalls, previous token) {
	switch {
	case r.tok.isSymbol('('):
		if c.depth++; name(previous).is("set_config") {
			c.open |= 1 << c.depth
			if c.depth >= 64 {
				r.leaves(Resettable)
			}
		}
	case r.tok.isSymbol(')'):
		if c.open&(1<<c.depth) != 0 && !isTrue(c.argument) {
			r.leaves(Resettable)
		}
		c.open &^= 1 << c.depth
		c.depth = max(c.depth-1, 0)
	case previous.isSymbol('(') && c.open&(1<<c.depth) != 0 && r.tok.kind == quoted:
		r.setsAccess(false, strings.EqualFold(unquote(r.tok.text), readOnlySetting))
	}
	if c.argument = (token{}); previous.isSymbol(',') {
		c.argument = r.tok
	}
}

func isTrue(t token) bool {
	if t.kind == quoted && t.text[0] == '\'' {
		t = token{word, unquote(t.text)}
		return t.is("t") || t.is("true") || t.is("on") || t.is("yes") || t.is("1")
	}
	return t.is("true") || t.is("on") || t.isSymbol('1')
}

// name returns a quoted name as a word, and any other token as it is.
func name(t token) token {
	if t.kind == quoted && t.text[0] == '"' {
		return token{word, unquote(t.text)}
	}
	return t
}

// unquote returns what stands between the delimiters of a quoted token.
func unquote(text string) string {
	if text[0] == '$' {
		delimiter := text[:strings.IndexByte(text[1:], '$')+2]
		return strings.TrimSuffix(text[len(delimiter):], delimiter)
	}
	open := strings.IndexAny(text, `'"`)
	return strings.TrimSuffix(text[open+1:], text[open:open+1])
}
