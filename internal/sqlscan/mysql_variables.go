package sqlscan

import "strings"

// AssignedVariables returns the MySQL user variables that sql may assign, in lower
// case and without the @. It returns false if a name is not a plain one. The info
// is what [Dialect.Scan] gave for sql.
//
// A query or DML assigns only with := or INTO. In any other text, every variable
// that is mentioned counts.
func (d Dialect) AssignedVariables(sql string, info Info) (names []string, ok bool) {
	if strings.IndexByte(sql, '@') < 0 {
		return nil, true
	}
	l := lexer{Dialect: d, sql: sql}
	into := false // the tokens since INTO have all been variables and commas
	for l.advance(); l.tok.kind != endOfText; {
		if !l.tok.isSymbol('@') {
			// The server finds INTO in 1.INTO and 1e0INTO too.
			into = l.tok.kind == word && (token{word, l.tok.text[max(len(l.tok.text)-4, 0):]}).is("INTO") || into && l.tok.isSymbol(',')
			l.advance()
			continue
		}
		if l.advance(); l.acceptSymbol('@') { // a system variable
			continue
		}
		name, plain := variableName(l.tok)
		end := l.pos
		for l.advance(); l.tok.isSymbol('.') || l.tok.kind == word && l.pos-len(l.tok.text) == end && !plain; l.advance() {
			plain, end = false, l.pos // a dot is part of the name
		}
		if !info.Plain || into || l.tok.isSymbol(':') {
			if !plain {
				return nil, false
			}
			names = append(names, strings.ToLower(name.text))
		}
	}
	return names, true
}

// Mentions reports whether sql contains part in any letter case, even in a string or
// a comment. Part must be in lower case and have an underscore, which makes it quick to find.
func Mentions(sql, part string) bool {
	offset := strings.IndexByte(part, '_')
	for from := offset; from < len(sql); from++ {
		i := strings.IndexByte(sql[from:], '_')
		if i < 0 {
			break
		}
		from += i
		if rest := sql[from-offset:]; len(rest) >= len(part) && strings.EqualFold(rest[:len(part)], part) {
			return true
		}
	}
	return false
}
