package sqlscan

import "errors"

// assignments judges the list after SET. After SET STATEMENT (prefix is true)
// the list ends at FOR, and it moves past that to the statement.
func (s *scanner) assignments(prefix bool) error {
	for global := false; ; {
		// A scope keyword holds for the rest of the list, until the next one.
		if g, ok := s.scope(); ok {
			global = g
			s.advance()
		}
		if err := s.target(global, prefix); err != nil {
			return err
		}
		s.skipValue(prefix)
		if !s.acceptSymbol(',') {
			s.accept("FOR")
			return nil
		}
	}
}

// scope reports whether the current token names a scope, and if so whether that
// is the server rather than the session.
func (s *scanner) scope() (global, ok bool) {
	global = s.tok.is("GLOBAL") || s.tok.is("PERSIST") || s.tok.is("PERSIST_ONLY")
	return global, global || s.tok.is("SESSION") || s.tok.is("LOCAL")
}

// target judges what one item of the list assigns to.
func (s *scanner) target(global, prefix bool) error {
	switch {
	case s.acceptSymbol('@'):
		if !s.acceptSymbol('@') {
			return nil // a user variable
		}
		// @@name is the session's, whatever scope keyword came before.
		var scoped bool
		if global, scoped = s.scope(); scoped {
			s.advance()
			s.acceptSymbol('.')
		}
	case s.tok.is("PASSWORD"):
		return commitsImplicitly("SET PASSWORD")
	case s.accept("DEFAULT"):
		if s.tok.is("ROLE") {
			return commitsImplicitly("SET DEFAULT ROLE")
		}
	case s.tok.is("NAMES"), s.tok.is("CHARSET"), s.tok.is("CHARACTER"), s.tok.is("CHAR"):
		s.info.Session, s.info.Mode = true, true
		return nil
	case s.tok.is("TRANSACTION"), s.tok.is("ISOLATION"), s.tok.is("READ"):
		s.info.Session = true // the characteristics of later transactions
		return nil
	}
	if global {
		s.info.Opaque = true
		return nil
	}
	s.info.Session = s.info.Session || !prefix
	return s.sessionVariable()
}

func (s *scanner) sessionVariable() error {
	name, ok := variableName(s.tok)
	if !ok {
		s.info.Opaque, s.info.Session, s.info.Mode = true, true, true
		return nil
	}
	var buf keywordBuffer
	switch string(name.upper(&buf)) {
	case "AUTOCOMMIT":
		return errors.New("SET autocommit can commit the unit's transaction: " + returnInstead)
	case "SQL_MODE", "COLLATION_CONNECTION", "CHARACTER_SET_CLIENT", "CHARACTER_SET_CONNECTION",
		"CHARACTER_SET_RESULTS", "CHARACTER_SET_DATABASE", "CHARACTER_SET_SERVER",
		"CHARACTER_SET_FILESYSTEM", "CHARACTER_SET_COLLATIONS", "TIMESTAMP":
		s.info.Session, s.info.Mode = true, true
	}
	s.advance()
	if !s.tok.isSymbol('=') && !s.tok.isSymbol(':') {
		s.info.Opaque = true // SET ROLE, SET RESOURCE GROUP, or a form yet to come
	}
	return nil
}

// variableName returns t without its quotes. It fails for a name with escapes,
// padding or accents, which the server may resolve to some other spelling.
func variableName(t token) (token, bool) {
	name := t.text
	if t.kind == quoted && len(name) > 2 {
		name = name[1 : len(name)-1]
	}
	for i := range len(name) {
		if !wordBytes[name[i]] || name[i] >= 0x80 {
			return token{}, false
		}
	}
	return token{word, name}, name != ""
}

// skipValue moves to the comma that ends an item, or in a prefix to FOR.
func (s *scanner) skipValue(prefix bool) {
	for depth := 0; !s.tok.endsStatement(); s.advance() {
		depth += s.tok.nesting()
		if depth == 0 && (s.tok.isSymbol(',') || prefix && s.tok.is("FOR")) {
			return
		}
		if prefix && hidesFor(s.tok) {
			s.info.Opaque = true
		}
	}
}

// hidesFor reports whether the server might find FOR inside t, as it does in
// 0.5FOR. A later FOR would then be the wrong one.
func hidesFor(t token) bool {
	for i := range len(t.text) - 2 {
		if (token{t.kind, t.text[i : i+3]}).is("FOR") {
			return true
		}
	}
	return false
}
