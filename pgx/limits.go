package pgxtx

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// forgetLimits follows anything that may have changed the settings.
func (c *conn) forgetLimits() { c.statementLimit, c.lockLimit = engine.Stamp{}, engine.Stamp{} }

// buildPrelude fills the prelude with what must go first: BEGIN or RELEASE,
// the queued writes and, unless it is "", the setting that must hold for what
// comes next.
func (c *conn) buildPrelude(ctx context.Context, deadline time.Time, setting string) error {
	if err := c.initSession(ctx); err != nil {
		return err
	}
	queued := len(c.queue.writes) > 0
	if queued && c.state != txOpen && setting == lockTimeout {
		if err := c.readClock(ctx); err != nil {
			return err
		}
	}
	now := time.Now()
	if queued {
		c.prepared.closeEvicted(&c.prelude)
	}
	if c.state != txOpen {
		c.addBegin(deadline, now)
	}
	if queued || setting == statementTimeout {
		c.renew(statementTimeout, &c.statementLimit, deadline, now)
	}
	if c.toRelease != "" {
		c.prelude.command("RELEASE SAVEPOINT ", c.toRelease)
		c.toRelease = ""
	}
	switch {
	case queued:
		c.addQueue(deadline, setting)
	case setting == lockTimeout:
		c.renew(lockTimeout, &c.lockLimit, deadline, now)
	}
	return nil
}

func (c *conn) renew(setting string, last *engine.Stamp, deadline, now time.Time) {
	if !last.Fresh(deadline, now, engine.MaxLimitAge) {
		c.prelude.set(setting, c.server.limit(setting, deadline.Sub(now)))
		*last = engine.Stamp{Deadline: deadline, At: now}
	}
}

// addBegin adds BEGIN and the backstops.
func (c *conn) addBegin(deadline, now time.Time) {
	var isolation, level, access string
	if c.tx.Isolation != sql.LevelDefault {
		isolation, level = " ISOLATION LEVEL ", c.tx.Isolation.String()
	}
	if c.tx.ReadOnly {
		access = " READ ONLY"
	}
	c.beganAt = now
	if c.state == txHeld {
		c.prelude.command("ROLLBACK")
	}
	c.prelude.command("BEGIN", isolation, level, access)
	c.prelude.steps[len(c.prelude.steps)-1] = stepBegin

	s, left := c.server, c.tx.Deadline.Sub(now)
	// One prepared SELECT costs the server half as much as the SETs. It takes the
	// snapshot, so it may go only ahead of a statement that would do that anyway.
	if c.prepared.allLimits != nil && c.first.Plain && !s.is(deferrable) && s.limits[txTimeout] == 0 {
		values := append(make([]int64, 0, 5), s.limit(statementTimeout, deadline.Sub(now)), s.limit(lockTimeout, left))
		for _, setting := range s.backstops {
			values = append(values, s.limit(setting, left+c.tx.Grace))
		}
		c.prelude.call(stepCommand, c.prepared.allLimits, values...)
		c.statementLimit, c.lockLimit = engine.Stamp{Deadline: deadline, At: now}, engine.Stamp{Deadline: c.tx.Deadline, At: now}
		return
	}
	for _, setting := range s.backstops {
		own, limit := s.limits[setting], s.limit(setting, left+c.tx.Grace)
		if limit == own {
			continue
		}
		if setting == txTimeout && own > 0 {
			c.prelude.set(setting, 0) // its timer, once running, ignores any other change
		}
		c.prelude.set(setting, limit)
	}
}

// allLimitsSQL sets the statement limit, the lock limit and the backstops to its
// arguments, and returns no row.
func (s *server) allLimitsSQL() string {
	text := "SELECT WHERE pg_catalog.set_config('statement_timeout', $1, true) || pg_catalog.set_config('lock_timeout', $2, true)"
	for i, setting := range s.backstops {
		text += " || pg_catalog.set_config('" + setting + "', $" + strconv.Itoa(i+3) + ", true)"
	}
	return text + " IS NULL"
}

// remainderSQL gives a setting what is left of the $1 ms since BEGIN. Statements
// sent together each need it, because only the server knows how long the earlier
// ones took. With nothing left the value is negative, and the error for that
// aborts the transaction. The same goes for the time $2 on the server's clock.
func (s *server) remainderSQL(setting string) string {
	return fmt.Sprintf(`SELECT WHERE pg_catalog.set_config('%s', coalesce(nullif(least(
$1::int8 - (1000 * pg_catalog.date_part('epoch', pg_catalog.clock_timestamp() - pg_catalog.transaction_timestamp()))::int8,
$2::int8 - `+clockSQL+`, %d), 0), -1)::text, true) IS NULL`,
		setting, s.ceiling(setting))
}

// addRemainder has the server work out a setting for itself. The 2 ms cover the
// rounding here and there.
func (c *conn) addRemainder(setting string, deadline time.Time) {
	latest := int64(math.MaxInt64)
	if setting == lockTimeout && c.state != txOpen {
		// BEGIN travels with COMMIT, so time since BEGIN says nothing of a delay on the way.
		latest = c.server.clock.between(deadline, deadline.Add(c.tx.Grace))
	}
	c.prelude.call(stepRemainder, c.prepared.remainders[setting], deadline.Sub(c.beganAt).Milliseconds()+2, latest)
}
