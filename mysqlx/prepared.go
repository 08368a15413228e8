package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"hash/maphash"
	"strconv"
	"strings"
	"time"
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

// A preparedKey names a kept statement. MySQL gives a parameter the type of an
// argument that does not fit it, and casts later arguments to that type: after
// 5, "007" would be stored as 7. So each list of kinds has a statement of its own.
type preparedKey struct {
	query string
	kinds uint64 // a hash
}

var kindSeed = maphash.MakeSeed()

func keyOf(query string, args []driver.NamedValue) preparedKey {
	var h maphash.Hash
	h.SetSeed(kindSeed)
	for _, arg := range args {
		_ = h.WriteByte(kindOf(arg.Value))
	}
	return preparedKey{query, h.Sum64()}
}

func kindOf(v driver.Value) byte {
	switch v := v.(type) {
	case int64, bool:
		return 'i'
	case uint64:
		return 'u'
	case float64:
		return 'f'
	case time.Time:
		return 't'
	case string:
		return shapeOf(v)
	case []byte:
		return shapeOf(v)
	}
	return 0
}

// shapeOf tells apart the numbers and times that text can spell, since a fraction
// or a time of day widens a parameter too. Other text has the kind of NULL, 0.
func shapeOf[T string | []byte](text T) (shape byte) {
	const marks, mostDigits, longest = "-+ .:eE", 18, 67 // of a BIGINT for sure; of a DECIMAL
	if len(text) > longest {
		return 0
	}
	for i := range len(text) {
		if c := text[i]; c < '0' || c > '9' {
			mark := strings.IndexByte(marks, c)
			if mark < 0 || i == 0 && c > '.' {
				return 0
			}
			shape |= 0x80 | 1<<mark
		}
	}
	if shape == 0 && len(text) > mostDigits {
		return 0x80
	}
	return shape
}

// reusable reports whether a kept statement may serve. Preparing also fixes the
// type of each user variable in the text.
func reusable(query string) bool { return !strings.Contains(query, "@") }

// prepare prepares text, and keeps it under key.
func (s *session) prepare(ctx context.Context, key preparedKey, text string) (preparedStmt, error) {
	s.prepared.Remove(key) // which closes it, as replacing it would not
	stmt, err := s.prepareAnew(ctx, text)
	if err == nil {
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
