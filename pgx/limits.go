package pgxtx

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/txn/engine"
)

// forgetLimits follows anything that may have changed the settings.
func (c *conn) forgetLimits() { c.statementLimit, c.lockLimit = engine.Stamp{}, engine.Stamp{} }

// buildPrelude fills the prelude with what must go first: BEGIN, savepoints,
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
	if c.savepoints.missed {
		return errMissedSavepoint
	}
	if c.state != txOpen {
		first := deadline
		if len(c.savepoints.toSet) > 0 {
			first = c.tx.Deadline // a savepoint's shorter limit must not fire before it is set
		}
		if err := c.addBegin(ctx, first); err != nil {
			c.prelude.reset()
			return err
		}
	} else if c.sentAt = time.Now(); queued {
		c.prepared.closeEvicted(&c.prelude)
	}
	c.savepoints.addTo(&c.prelude)
	switch {
	case queued:
		c.renew(statementTimeout, &c.statementLimit, deadline, engine.MaxLimitAge)
		c.addQueue(deadline, setting)
	case setting == lockTimeout:
		c.renew(lockTimeout, &c.lockLimit, deadline, engine.MaxLimitAge)
	case setting == statementTimeout:
		c.renew(statementTimeout, &c.statementLimit, deadline, engine.CancelledLimitAge(deadline.Sub(c.sentAt)))
	}
	if c.ending == commitBehind {
		c.renew(lockTimeout, &c.lockLimit, c.tx.Deadline, engine.MaxLimitAge)
	}
	return nil
}

func (c *conn) renew(setting string, last *engine.Stamp, deadline time.Time, maxAge time.Duration) {
	if !last.Fresh(deadline, c.sentAt, maxAge) {
		c.prelude.set(setting, c.server.limit(setting, deadline.Sub(c.sentAt)))
		*last = engine.Stamp{Deadline: deadline, At: c.sentAt}
	}
}

// addBegin starts the prelude with BEGIN, the backstops and the settings.
func (c *conn) addBegin(ctx context.Context, deadline time.Time) (err error) {
	if err := c.listSettings(); err != nil {
		return err
	}
	// A SELECT takes the snapshot, so it may go only ahead of a statement that would
	// do that anyway. One that is prepared costs the server half as much as the SETs.
	s, f := c.server, &c.prelude
	maySelect := c.first.Plain && !s.is(deferrable|balances)
	var setAll *pgconn.StatementDescription
	if maySelect && c.prepared.named && s.limits[txTimeout] == 0 {
		if setAll, err = c.prepareSetAll(ctx); err != nil {
			return err
		}
	}

	var isolation, level, access string
	if c.tx.Isolation != sql.LevelDefault {
		isolation, level = " ISOLATION LEVEL ", c.tx.Isolation.String()
	}
	if c.tx.ReadOnly {
		access = " READ ONLY"
	}
	now := time.Now()
	c.beganAt, c.sentAt = now, now
	if len(c.queue.writes) > 0 {
		c.prepared.closeEvicted(f)
	}
	if c.state == txHeld {
		f.command("ROLLBACK")
	}
	if s.is(balances) && isolation+access != "" { // pgpool2 drops every option from a serializable BEGIN
		f.commandAs(stepBegin, "BEGIN")
		f.command("SET TRANSACTION", isolation, level, access)
	} else {
		f.commandAs(stepBegin, "BEGIN", isolation, level, access)
	}

	left := c.tx.Deadline.Sub(now)
	if setAll != nil {
		values := append(make([]int64, 0, 5), s.limit(statementTimeout, deadline.Sub(now)), s.limit(lockTimeout, left))
		for _, setting := range s.backstops {
			values = append(values, s.limit(setting, left+c.tx.Grace))
		}
		f.call(stepCommand, setAll, c.settings, values...)
		c.statementLimit, c.lockLimit = engine.Stamp{Deadline: deadline, At: now}, engine.Stamp{Deadline: c.tx.Deadline, At: now}
		return nil
	}
	for _, setting := range s.backstops {
		own, limit := s.limits[setting], s.limit(setting, left+c.tx.Grace)
		if limit == own {
			continue
		}
		if setting == txTimeout && own > 0 {
			f.set(setting, 0) // its timer, once running, ignores any other change
		}
		f.set(setting, limit)
	}
	if maySelect && len(c.settings) > 0 {
		f.call(stepCommand, &pgconn.StatementDescription{SQL: setConfigSQL(nil, len(c.settings))}, c.settings)
		return nil
	}
	for _, setting := range c.settings {
		if err := f.setText(setting); err != nil {
			return err
		}
	}
	return nil
}

// setConfigSQL sets each of the named settings to an argument, and then as many
// more as there are pairs of a name and a value. It returns no row.
func setConfigSQL(names []string, pairs int) string {
	calls := make([]string, 0, len(names)+pairs)
	for i, name := range names {
		calls = append(calls, fmt.Sprintf("pg_catalog.set_config('%s', $%d, true)", name, i+1))
	}
	for i := range pairs {
		n := len(names) + 2*i
		calls = append(calls, fmt.Sprintf("pg_catalog.set_config($%d, $%d, true)", n+1, n+2))
	}
	return "SELECT WHERE " + strings.Join(calls, " || ") + " IS NULL"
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
	c.prelude.call(stepRemainder, c.prepared.remainders[setting], nil, deadline.Sub(c.beganAt).Milliseconds()+2, latest)
}
