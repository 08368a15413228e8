package sqlscan

// skipMySQLSpace also skips the marks around an executable comment, whose
// contents are then read as any other text.
func (l *lexer) skipMySQLSpace() {
	for {
		switch c := l.peek(0); {
		case isSpace(c):
			l.pos++
		case c == '#', c == '-' && l.peek(1) == '-' && (l.peek(2) <= ' ' || l.peek(2) == 0x7f):
			// Without a space or control character after it, -- is two minus signs.
			l.skipPast("\n")
		case c == '-' && l.peek(1) == '-' && l.peek(2) >= 0x80:
			// Whether that is a space depends on the character set, as 0xA0 is in Latin-1.
			l.unsure = true
			return
		case c == '/' && l.peek(1) == '*':
			l.pos += len("/*")
			l.enterMySQLComment()
		case c == '*' && l.peek(1) == '/' && l.executable:
			l.pos += len("*/")
			l.executable = false
		default:
			return
		}
	}
}

// enterMySQLComment starts after /*, and skips the comment unless the server
// would run it.
func (l *lexer) enterMySQLComment() {
	mariaOnly := l.MariaDB && l.peek(0) == 'M' && l.peek(1) == '!'
	if mariaOnly {
		l.pos++
	}
	if l.peek(0) != '!' {
		l.skipPast("*/")
		return
	}
	l.pos++
	version := l.commentVersion()
	// MariaDB leaves to MySQL the versions that came after the two parted.
	mysqlOnly := l.MariaDB && !mariaOnly && 50700 <= version && version <= 99999
	switch {
	case version > 0 && l.Version == 0:
		l.executable, l.unsure = true, true
	case version > l.Version || mysqlOnly:
		l.skipVersionedComment()
	default:
		l.executable = true
	}
}

// commentVersion moves past the five or six digits that may follow /*!, and
// returns their value, or 0.
func (l *lexer) commentVersion() int {
	version, n := 0, 0
	// MySQL takes a sixth digit only if white space follows it.
	for isDigit(l.peek(n)) && (n < 5 || n == 5 && (l.MariaDB || isSpace(l.peek(6)))) {
		version = version*10 + int(l.peek(n)-'0')
		n++
	}
	if n < 5 {
		return 0
	}
	l.pos += n
	return version
}

// skipVersionedComment skips a comment meant for another version. Unlike an
// ordinary comment it may hold others, one level deep.
func (l *lexer) skipVersionedComment() {
	for l.pos < len(l.sql) {
		switch c := l.sql[l.pos]; {
		case c == '/' && l.peek(1) == '*':
			l.pos += len("/*")
			l.skipPast("*/")
		case c == '*' && l.peek(1) == '/':
			l.pos += len("*/")
			return
		default:
			l.pos++
		}
	}
}

// mysqlToken moves past the token at pos.
func (l *lexer) mysqlToken() kind {
	switch c := l.sql[l.pos]; {
	case wordBytes[c]:
		l.skipWord()
		return word
	case c == '\'', c == '"' && !l.ANSIQuotes:
		l.skipQuoted(l.BackslashEscapes)
		return quoted
	case c == '`', c == '"':
		l.skipQuoted(false)
		return quoted
	}
	l.pos++
	return symbol
}
