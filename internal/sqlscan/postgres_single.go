package sqlscan

// IsPostgresRead reports whether a statement that is [Info.Plain] shows no write,
// nor FOR UPDATE. It may still call a function that writes.
func (d Dialect) IsPostgresRead(sql string) bool {
	l := lexer{Dialect: d, sql: trim(sql)}
	for l.advance(); l.tok.kind != endOfText; l.advance() {
		// INSERT and MERGE have an INTO, as does a SELECT that makes a table.
		if l.tok.is("INTO") || l.tok.is("DELETE") || l.tok.is("UPDATE") {
			return false
		}
	}
	return true
}

// RefusesTransaction reports whether sql is exactly one statement, and of a kind
// that PostgreSQL runs only outside a transaction.
func (d Dialect) RefusesTransaction(sql string) bool {
	l := lexer{Dialect: d, sql: trim(sql)}
	l.advance()
	refuses := false
	switch {
	case l.accept("VACUUM"):
		refuses = true
	case l.accept("CREATE") || l.accept("DROP"):
		l.accept("UNIQUE")
		refuses = l.accept("DATABASE") || l.accept("TABLESPACE") || l.accept("INDEX") && l.accept("CONCURRENTLY")
	case l.accept("REINDEX"):
		refuses = l.reaches("CONCURRENTLY", "SCHEMA", "DATABASE", "SYSTEM")
	case l.accept("ALTER"):
		refuses = l.accept("SYSTEM") || l.accept("TABLE") && l.reaches("DETACH") && l.reaches("CONCURRENTLY")
	}
	for l.skipStatement(); l.tok.kind == semicolon; {
		l.advance()
	}
	return refuses && l.tok.kind == endOfText
}

// reaches moves past the first of the keywords in the statement, if it has one.
func (l *lexer) reaches(keywords ...string) bool {
	for ; !l.tok.endsStatement(); l.advance() {
		for _, keyword := range keywords {
			if l.accept(keyword) {
				return true
			}
		}
	}
	return false
}
