package sqlscan

import "strings"

// Closed returns one MySQL statement without its final semicolon, and counts its
// placeholders. It returns false unless another statement can safely follow, after a
// line break and a semicolon: every quote and comment must end, and the driver, which
// fills the placeholders in, must find the same ones as the server would.
func (d Dialect) Closed(sql string) (body string, placeholders int, ok bool) {
	// A zero byte ends a line comment, and the driver skips executable comments.
	if strings.IndexByte(sql, 0) >= 0 || strings.Contains(sql, "/*!") || strings.Contains(sql, "/*M!") {
		return "", 0, false
	}
	l := lexer{Dialect: d, sql: sql}
	end := 0 // of the latest token
	for l.advance(); !l.tok.endsStatement(); l.advance() {
		switch end = l.pos; {
		case l.tok.isSymbol('?'):
			placeholders++
		case l.tok.kind == quoted && !d.closes(l.tok.text):
			return "", 0, false
		}
	}
	body = sql[:l.pos-len(l.tok.text)]
	if rest := body[end:]; strings.Contains(rest, "/*") { // it may never end
		tail := lexer{Dialect: d, sql: rest + "\n;"}
		if tail.advance(); tail.tok.kind != semicolon {
			return "", 0, false
		}
	}
	if l.tok.kind == semicolon && trim(sql[l.pos:]) != "" {
		return "", 0, false
	}
	return body, placeholders, end > 0 && !l.unsure
}

// closes reports whether a quoted token ends with its own quote, for the driver too.
func (d Dialect) closes(text string) bool {
	quote := text[0]
	if quote == '"' && d.ANSIQuotes && strings.IndexByte(text, '\\') >= 0 {
		return false // the driver would take it for a string, with an escape
	}
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '\\' && quote != '`' && d.BackslashEscapes:
			i++
		case text[i] == quote:
			if i++; i == len(text) {
				return true
			}
		}
	}
	return false
}

// WritesWithoutRows reports whether a plain MySQL statement is DML that returns no rows.
func (d Dialect) WritesWithoutRows(sql string) bool {
	l := lexer{Dialect: d, sql: sql}
	l.advance()
	return (l.tok.is("INSERT") || l.tok.is("UPDATE") || l.tok.is("DELETE") || l.tok.is("REPLACE")) &&
		(!d.MariaDB || !ContainsWord(sql, "returning"))
}

// AfterSelect returns the offset just past the SELECT that starts the outermost query
// of a plain MySQL statement, where optimizer hints go. It returns 0 if there is none.
func (d Dialect) AfterSelect(sql string) int {
	l := lexer{Dialect: d, sql: sql}
	l.advance()
	if l.accept("WITH") {
		// The query is the first word after a closing parenthesis, other than AS.
		for depth, closed := 0, false; !l.tok.endsStatement(); l.advance() {
			if closed && !l.tok.is("AS") && !l.tok.isSymbol(',') {
				break
			}
			depth += l.tok.nesting()
			closed = depth == 0 && l.tok.isSymbol(')')
		}
	}
	for l.acceptSymbol('(') {
	}
	if !l.tok.is("SELECT") || l.executable {
		return 0
	}
	return l.pos
}

// LocksRows reports whether a MySQL query has FOR UPDATE, FOR SHARE or LOCK IN SHARE MODE.
func (d Dialect) LocksRows(sql string) bool {
	if !ContainsWord(sql, "update") && !ContainsWord(sql, "share") {
		return false
	}
	l := lexer{Dialect: d, sql: sql}
	for l.advance(); l.tok.kind != endOfText; {
		if !l.accept("FOR") && !l.accept("IN") {
			l.advance()
		} else if l.tok.is("UPDATE") || l.tok.is("SHARE") {
			return true
		}
	}
	return false
}

// ChangesSchema reports whether MySQL text starts with DDL, or with another statement
// that commits implicitly and leaves nothing in the session. If so, it also reports
// whether more follows a semicolon, as in a routine's body or a script.
func (d Dialect) ChangesSchema(sql string) (is, more bool) {
	l := lexer{Dialect: d, sql: trim(sql)}
	l.advance()
	var buf keywordBuffer
	switch string(l.tok.upper(&buf)) {
	case "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "GRANT", "REVOKE", "ANALYZE", "OPTIMIZE", "REPAIR", "CHECK":
	default:
		return false, false
	}
	for l.skipStatement(); l.tok.kind == semicolon; {
		l.advance()
	}
	return true, l.tok.kind != endOfText || l.unsure
}

// MaintainsTables reports whether MySQL text starts with ANALYZE, OPTIMIZE, REPAIR or CHECK.
func (d Dialect) MaintainsTables(sql string) bool {
	l := lexer{Dialect: d, sql: trim(sql)}
	l.advance()
	return l.tok.is("ANALYZE") || l.tok.is("OPTIMIZE") || l.tok.is("REPAIR") || l.tok.is("CHECK")
}

// ContainsWord reports whether sql contains word in any letter case, even inside
// another word, a string or a comment. The word must be in lower case.
func ContainsWord(sql, word string) bool {
	for i := range len(sql) - len(word) + 1 {
		if sql[i]|0x20 == word[0] && strings.EqualFold(sql[i:i+len(word)], word) {
			return true
		}
	}
	return false
}
