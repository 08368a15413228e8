package pgxtx

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// The server's settings that bound a unit, all in milliseconds.
const (
	statementTimeout = "statement_timeout"
	lockTimeout      = "lock_timeout"
	txTimeout        = "transaction_timeout" // 17 and later
)

// backstops end the session, and so free its locks, when the client has frozen
// or is cut off: between statements, in the middle of a result, and anywhere.
// The first applies only while it is less than the last, which an error disarms.
var backstops = [...]string{"idle_in_transaction_session_timeout", "tcp_user_timeout", txTimeout}

// A server is what a connection was like before its first unit.
type server struct {
	limits     map[string]int64 // 0 is no limit
	backstops  []string         // those that it has
	muted      bool             // it sends no warnings
	deferrable bool             // taking a snapshot may wait
	pooled     bool             // a pooler stands in between
}

const inspectSQL = `SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN
('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'tcp_user_timeout', 'transaction_timeout')
UNION ALL VALUES ('pid', pg_catalog.pg_backend_pid()::text),
('muted', (pg_catalog.current_setting('client_min_messages') = 'error')::int::text),
('deferrable', pg_catalog.current_setting('default_transaction_deferrable')::bool::int::text)`

// inspect reads the connection's own limits, which SET LOCAL would otherwise
// loosen. It runs before BEGIN, since a SELECT would take the snapshot.
func (c *conn) inspect(ctx context.Context) error {
	result := c.pg.ExecParams(ctx, inspectSQL, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	found := make(map[string]int64)
	for _, row := range result.Rows {
		n, err := strconv.ParseInt(string(row[1]), 10, 64)
		if err != nil {
			return fmt.Errorf("pgxtx: reading %s: %w", row[0], err)
		}
		found[string(row[0])] = n
	}
	c.server = &server{limits: found, muted: found["muted"] == 1, deferrable: found["deferrable"] == 1, pooled: found["pid"] != int64(c.pg.PID())}
	for _, setting := range backstops {
		if _, ok := found[setting]; ok {
			c.server.backstops = append(c.server.backstops, setting)
		}
	}
	return nil
}

// ceiling is the most that a setting may be given.
func (s *server) ceiling(setting string) int64 {
	if own := s.limits[setting]; own > 0 {
		return own
	}
	return math.MaxInt32
}

// limit is the value of a setting for d.
func (s *server) limit(setting string, d time.Duration) int64 {
	if setting == txTimeout {
		d += time.Millisecond // see backstops
	}
	return engine.Limit(d, time.Millisecond, s.ceiling(setting))
}
