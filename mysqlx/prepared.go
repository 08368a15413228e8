package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// The plain driver prepares a statement anew for each call. A session keeps its
// statements, and reuses one only where the result is the same.

type preparedStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// maxPrepared is the most statements that a session keeps.
const maxPrepared = 100

// preparedShare is how many statements a session may keep, such that all the
// connections that the server allows could do the same and prepare one more.
func (sv *server) preparedShare() int {
	statements, _ := strconv.Atoi(sv.variables["max_prepared_stmt_count"])
	connections, _ := strconv.Atoi(sv.variables["max_connections"])
	return min(max(statements/max(connections, 1)-1, 1), maxPrepared)
}

// A kept is a statement that a session has prepared.
type kept struct {
	preparedStmt
	reusable bool // if not, it is kept only until it can be closed
}

var byParameter = regexp.MustCompile(`by\s*\?`)

// remembers reports whether the server may keep something from one run of query to
// the next: the type of a user variable or, on MariaDB, a pattern or the column to sort by.
func remembers(query string) bool {
	query = strings.ToLower(query)
	return strings.Contains(query, "@") || strings.Contains(query, "regexp_") || byParameter.MatchString(query)
}

// prepare prepares text, and keeps it under key.
func (s *session) prepare(ctx context.Context, key preparedKey, text string) (stmt kept, err error) {
	s.prepared.Remove(key) // which closes it, as replacing it would not
	if stmt.preparedStmt, err = s.prepareAnew(ctx, text); err == nil {
		stmt.reusable = !key.convertible && !remembers(key.query)
		s.prepared.Add(key, stmt)
	}
	return stmt, err
}

func (s *session) prepareAnew(ctx context.Context, text string) (preparedStmt, error) {
	stmt, err := s.driverConn.PrepareContext(ctx, text)
	if number(err) == errTooManyPrepared && s.prepared.Len() > 0 {
		s.prepared.Purge() // other programs have taken our share
		stmt, err = s.driverConn.PrepareContext(ctx, text)
	}
	if err != nil {
		return nil, err
	}
	full, ok := stmt.(preparedStmt)
	if !ok {
		_ = stmt.Close()
		return nil, errors.New("mysqlx: the connector's statements take no context")
	}
	return full, nil
}
