package sqlscan

// postgresStatement judges one statement. DO and CALL are safe whatever they
// run, because the server refuses their COMMIT inside a transaction block. So
// is CREATE RULE: the statements between its parentheses are split off and
// judged, but they can only be queries, DML or NOTIFY.
func (s *scanner) postgresStatement() (class, error) {
	if s.openBodies == 0 {
		s.noteSession()
	}
	for s.opensRoutineBody() {
		s.openBodies++
	}
	var buf keywordBuffer
	first := s.tok.upper(&buf)
	switch {
	case s.tok.endsStatement():
		return other, nil
	case s.isQuery(first) && s.openBodies == 0:
		return plain, nil
	case s.tok.is("CALL") && s.openBodies == 0:
		return call, nil
	case s.tok.is("END") && s.openBodies > 0:
		// The END of a CASE never starts a statement, so it needs no counting.
		s.openBodies--
		return other, nil
	}
	s.advance()
	return other, s.refuseControl(first)
}

// opensRoutineBody moves past CREATE FUNCTION ... BEGIN ATOMIC, to the body's
// first statement. Any other CREATE it skips whole.
func (s *scanner) opensRoutineBody() bool {
	if !s.accept("CREATE") {
		return false
	}
	_ = s.accept("OR") && s.accept("REPLACE")
	if !s.accept("FUNCTION") && !s.accept("PROCEDURE") {
		s.skipStatement()
		return false
	}
	// Neither word is reserved: in parentheses they can be a parameter and its type.
	for depth := 0; !s.tok.endsStatement(); {
		if depth == 0 && s.accept("BEGIN") {
			if s.accept("ATOMIC") {
				return true
			}
			continue
		}
		depth += s.tok.nesting()
		s.advance()
	}
	return false
}
