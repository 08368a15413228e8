package sqlscan

func (l *lexer) skipPostgresSpace() {
	for {
		switch c := l.peek(0); {
		case isSpace(c):
			l.pos++
		case c == '-' && l.peek(1) == '-':
			l.skipPostgresLine()
		case c == '/' && l.peek(1) == '*':
			l.skipNestedComment()
		default:
			return
		}
	}
}

// skipPostgresLine moves to the end of the line, which a lone \r also marks.
func (l *lexer) skipPostgresLine() {
	i := l.pos
	for i < len(l.sql) && l.sql[i] != '\n' && l.sql[i] != '\r' {
		i++
	}
	l.pos = i
}

func (l *lexer) skipNestedComment() {
	l.pos += len("/*")
	for depth := 1; depth > 0 && l.pos < len(l.sql); l.pos++ {
		switch c := l.sql[l.pos]; {
		case c == '/' && l.peek(1) == '*':
			depth++
			l.pos++
		case c == '*' && l.peek(1) == '/':
			depth--
			l.pos++
		}
	}
}

// postgresToken moves past the token at pos. U&'...' and N'...' need no case of
// their own: they end where a plain string would.
func (l *lexer) postgresToken() kind {
	switch c := l.sql[l.pos]; {
	case c == '\'':
		l.skipPostgresString(l.BackslashEscapes)
	case c == '"':
		l.skipQuoted(false)
	case l.peek(1) == '\'' && (c|0x20 == 'e' || c|0x20 == 'b' || c|0x20 == 'x'):
		l.pos++
		l.skipPostgresString(c|0x20 == 'e')
	case isLetter(c):
		l.skipWord()
		return word
	case c == '$' && l.skipDollarQuoted():
	default:
		l.pos++
		return symbol
	}
	return quoted
}

// skipPostgresString moves past a string and its continuations: a quote on a
// later line carries on the string under the same rule for backslashes.
func (l *lexer) skipPostgresString(backslashEscapes bool) {
	l.skipQuoted(backslashEscapes)
	for end, newline := l.pos, false; ; {
		switch c := l.peek(0); {
		case isSpace(c):
			newline = newline || c == '\n' || c == '\r'
			l.pos++
		case c == '-' && l.peek(1) == '-':
			l.skipPostgresLine()
		case c == '\'' && newline:
			l.skipQuoted(backslashEscapes)
			end, newline = l.pos, false
		default:
			l.pos = end
			return
		}
	}
}

// skipDollarQuoted moves past $tag$...$tag$, if that is what the $ at pos opens.
func (l *lexer) skipDollarQuoted() bool {
	n := 1
	for isLetter(l.peek(n)) || n > 1 && isDigit(l.peek(n)) {
		n++
	}
	if l.peek(n) != '$' {
		return false
	}
	delimiter := l.sql[l.pos : l.pos+n+1]
	l.pos += len(delimiter)
	l.skipPast(delimiter)
	return true
}
