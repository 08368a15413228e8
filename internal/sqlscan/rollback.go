package sqlscan

// RollsBackTo reports whether sql is exactly one statement, and that is ROLLBACK TO.
func (d Dialect) RollsBackTo(sql string) bool {
	l := lexer{Dialect: d, sql: trim(sql)}
	if l.advance(); !l.accept("ROLLBACK") {
		return false
	}
	_ = l.accept("WORK") || l.accept("TRANSACTION")
	found := l.accept("TO")
	for l.skipStatement(); l.tok.kind == semicolon; {
		l.advance()
	}
	return found && l.tok.kind == endOfText && !l.unsure
}
