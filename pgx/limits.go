package pgxtx

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"time"
)

// The server's settings that bound a unit, all in milliseconds.
const (
	statementTimeout = "statement_timeout"
	lockTimeout      = "lock_timeout"
	txTimeout        = "transaction_timeout" // 17 and later
)

// backstops end the session, and so free its locks, when the client has frozen
// or is cut off: between statements, in the middle of a result, and anywhere.
var backstops = [...]string{"idle_in_transaction_session_timeout", "tcp_user_timeout", txTimeout}

const (
	// staleAfter is how long a statement_timeout is used before it is sent
	// again. It restarts with each statement, so it overshoots by its age.
	staleAfter = 3 * time.Millisecond

	// minLimit keeps a limit that is nearly spent from firing on the SET or
	// ROLLBACK that follows. It also rules out 0, which means no limit.
	minLimit = 4
)

// A server is what a connection was like before its first unit.
type server struct {
	limits map[string]int64 // 0 is no limit; a setting that the server lacks is absent
	muted  bool             // it sends no warnings
	pooled bool             // a pooler stands in between
}

const inspectSQL = `SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN
('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'tcp_user_timeout', 'transaction_timeout')
UNION ALL SELECT 'muted', (pg_catalog.current_setting('client_min_messages') = 'error')::int::text
UNION ALL SELECT 'pid', pg_catalog.pg_backend_pid()::text`

// inspect reads the connection's own limits, which SET LOCAL would otherwise
// loosen. It runs before BEGIN, since a SELECT would take the snapshot.
func (c *conn) inspect(ctx context.Context) error {
	result := c.pg.ExecParams(ctx, inspectSQL, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	limits := make(map[string]int64)
	for _, row := range result.Rows {
		n, err := strconv.ParseInt(string(row[1]), 10, 64)
		if err != nil {
			return fmt.Errorf("pgxtx: reading %s: %w", row[0], err)
		}
		limits[string(row[0])] = n
	}
	c.server = &server{limits: limits, muted: limits["muted"] == 1, pooled: limits["pid"] != int64(c.pg.PID())}
	return nil
}

// ceiling is the most that a setting may be given.
func (s *server) ceiling(setting string) int64 {
	if own := s.limits[setting]; own > 0 {
		return own
	}
	return math.MaxInt32
}

// limit is the value of a setting for d, rounded up so that it never fires early.
func (s *server) limit(setting string, d time.Duration) int64 {
	return min(max(int64((d+time.Millisecond-1)/time.Millisecond), minLimit), s.ceiling(setting))
}

// plan fills the flight with all that is owed to the server: BEGIN or RELEASE,
// the queued writes and, unless it is "", the setting that must hold for what comes next.
func (c *conn) plan(ctx context.Context, deadline time.Time, setting string) error {
	if c.server == nil {
		if err := c.inspect(ctx); err != nil {
			return err
		}
	}
	now := time.Now()
	queued := len(c.queue.writes) > 0
	if queued {
		c.prepared.closeEvicted(&c.flight)
	}
	if !c.begun {
		c.planBegin(now)
	}
	if queued || setting == statementTimeout {
		if !c.limitFor.Equal(deadline) || now.Sub(c.limitAt) > staleAfter {
			c.flight.set(statementTimeout, c.server.limit(statementTimeout, deadline.Sub(now)))
			c.limitFor, c.limitAt = deadline, now
		}
	}
	if c.toRelease != "" {
		c.flight.command("RELEASE SAVEPOINT ", c.toRelease)
		c.toRelease = ""
	}
	switch {
	case queued:
		c.planQueue(deadline, setting)
	case setting == lockTimeout:
		c.flight.set(lockTimeout, c.server.limit(lockTimeout, deadline.Sub(now)))
	}
	return nil
}

var isolations = map[sql.IsolationLevel]string{
	sql.LevelReadUncommitted: " ISOLATION LEVEL READ UNCOMMITTED",
	sql.LevelReadCommitted:   " ISOLATION LEVEL READ COMMITTED",
	sql.LevelRepeatableRead:  " ISOLATION LEVEL REPEATABLE READ",
	sql.LevelSerializable:    " ISOLATION LEVEL SERIALIZABLE",
}

func (c *conn) planBegin(now time.Time) {
	access := ""
	if c.tx.ReadOnly {
		access = " READ ONLY"
	}
	c.beganAt = now
	c.flight.command("BEGIN", isolations[c.tx.Isolation], access)

	patience := c.tx.Deadline.Sub(now) + c.tx.Grace
	for _, setting := range backstops {
		own, exists := c.server.limits[setting]
		limit := c.server.limit(setting, patience)
		if !exists || limit == own {
			continue
		}
		if setting == txTimeout && own > 0 {
			c.flight.set(setting, 0) // its timer, once running, ignores any other change
		}
		c.flight.set(setting, limit)
	}
}

// remainderSQL sets $1 to what is left of the $2 ms since BEGIN, and at most to
// $3. Statements sent together each need it, because only the server knows how
// long the earlier ones took. With nothing left the value is negative, and the
// error for that aborts the transaction.
const remainderSQL = `SELECT set_config($1::text, coalesce(nullif(least(ceil($2::float8 -
1000 * date_part('epoch', clock_timestamp() - transaction_timestamp())), $3::float8), 0), -1)::int8::text, true)`

// planRemainder has the server work out a setting for itself.
func (c *conn) planRemainder(setting string, deadline time.Time) {
	var name, total, ceiling [24]byte
	args := [][]byte{
		append(name[:0], setting...),
		strconv.AppendInt(total[:0], deadline.Sub(c.beganAt).Milliseconds()+1, 10),
		strconv.AppendInt(ceiling[:0], c.server.ceiling(setting), 10),
	}
	c.flight.buf = appendExecution(c.flight.buf, c.prepared.remainder(), nil, args)
	c.flight.steps = append(c.flight.steps, stepRemainder)
}
