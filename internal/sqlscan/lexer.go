package sqlscan

import "strings"

type kind uint8

const (
	endOfText kind = iota
	semicolon
	word   // a keyword or a bare name
	quoted // a string or a quoted name, with its quotes
	symbol // any other single byte
)

type token struct {
	kind kind
	text string
}

// is reports whether t is the given ASCII keyword, in any case.
func (t token) is(keyword string) bool {
	// Equal lengths keep EqualFold from matching letters such as the Kelvin sign.
	return t.kind == word && len(t.text) == len(keyword) && strings.EqualFold(t.text, keyword)
}

func (t token) isSymbol(c byte) bool { return t.kind == symbol && t.text[0] == c }

func (t token) endsStatement() bool { return t.kind == semicolon || t.kind == endOfText }

// nesting returns the change that t makes to the depth of parentheses.
func (t token) nesting() int {
	switch {
	case t.isSymbol('('):
		return 1
	case t.isSymbol(')'):
		return -1
	}
	return 0
}

// A keywordBuffer has room for the longest word that the scanner knows.
type keywordBuffer [32]byte

// upper returns t in upper case, for a switch that does not allocate. It is
// empty unless t is a word that could be a keyword.
func (t token) upper(buf *keywordBuffer) []byte {
	if t.kind != word || len(t.text) > len(buf) {
		return nil
	}
	for i := range len(t.text) {
		c := t.text[i]
		if 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		buf[i] = c
	}
	return buf[:len(t.text)]
}

// A lexer yields tokens, without white space and comments. A string or comment
// that is never closed runs to the end of the text.
type lexer struct {
	Dialect
	sql string
	pos int   // of the first byte after tok
	tok token // the current token

	executable bool // MySQL: inside /*! ... */
	unsure     bool // MySQL: met text that may or may not be a comment
}

// advance moves to the next token.
func (l *lexer) advance() {
	if l.MySQL {
		l.skipMySQLSpace()
	} else {
		l.skipPostgresSpace()
	}
	start, k := l.pos, endOfText
	switch {
	case start == len(l.sql):
	case l.sql[start] == ';':
		// MySQL starts its lexer afresh for each statement, even inside a comment.
		l.pos, l.executable, k = start+1, false, semicolon
	case l.MySQL:
		k = l.mysqlToken()
	default:
		k = l.postgresToken()
	}
	l.tok = token{k, l.sql[start:l.pos]}
}

// accept moves past the current token if it is the given keyword.
func (l *lexer) accept(keyword string) bool {
	if !l.tok.is(keyword) {
		return false
	}
	l.advance()
	return true
}

// acceptSymbol moves past the current token if it is the given symbol.
func (l *lexer) acceptSymbol(c byte) bool {
	if !l.tok.isSymbol(c) {
		return false
	}
	l.advance()
	return true
}

// skipStatement moves to the end of the statement. It reads tokens only as far
// as there is a semicolon that they could hide.
func (l *lexer) skipStatement() {
	for !l.tok.endsStatement() {
		i := strings.IndexByte(l.sql[l.pos:], ';')
		if i < 0 {
			l.pos, l.tok = len(l.sql), token{}
			return
		}
		for next := l.pos + i; l.pos <= next; {
			l.advance()
		}
	}
}

// peek returns the byte n places after pos, or 0 past the end.
func (l *lexer) peek(n int) byte {
	if l.pos+n < len(l.sql) {
		return l.sql[l.pos+n]
	}
	return 0
}

// skipPast moves past the next occurrence of closer.
func (l *lexer) skipPast(closer string) {
	if i := strings.Index(l.sql[l.pos:], closer); i >= 0 {
		l.pos += i + len(closer)
	} else {
		l.pos = len(l.sql)
	}
}

func (l *lexer) skipWord() {
	i := l.pos
	for i < len(l.sql) && wordBytes[l.sql[i]] {
		i++
	}
	l.pos = i
}

// skipQuoted moves past the quoted text that opens at pos. A doubled quote
// stands for itself.
func (l *lexer) skipQuoted(backslashEscapes bool) {
	quote := l.sql[l.pos]
	for i := l.pos + 1; i < len(l.sql); i++ {
		switch c := l.sql[i]; {
		case c == '\\' && backslashEscapes:
			i++
		case c != quote:
		case i+1 < len(l.sql) && l.sql[i+1] == quote:
			i++
		default:
			l.pos = i + 1
			return
		}
	}
	l.pos = len(l.sql)
}

func isSpace(c byte) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// isLetter is true of every byte outside ASCII, as it is in the servers' lexers.
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }

// wordBytes holds the bytes that continue a word.
var wordBytes = func() (set [256]bool) {
	for i := range set {
		c := byte(i)
		set[c] = isLetter(c) || isDigit(c) || c == '$'
	}
	return set
}()
