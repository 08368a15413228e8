package mysqlx

import (
	"context"
	"database/sql/driver"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// A transaction's limits are set once, as it starts, because renewing them can take a
// round trip. Where they are too loose for a statement, its own text has a tighter
// one if it can, and KILL covers the rest. Only with no KILL are they renewed.

const startSQL = "START TRANSACTION"

// addLimits adds to the prelude what starts the transaction, or renews its limits, as
// query needs. START TRANSACTION is a statement of its own, where a proxy can see it.
// It also ends any transaction left open on the pool.
func (c *conn) addLimits(deadline time.Time, query string) error {
	f, now := &c.prelude, time.Now()
	maxAge := time.Duration(math.MaxInt64) // MariaDB works them out for each statement
	if c.pool.killer != nil {
		deadline = c.tx.Deadline
	} else if !c.server.mariadb {
		maxAge = engine.MaxLimitAge
	}
	switch {
	case c.state != open:
		if err := c.checkSettings(); err != nil {
			return err
		}
		f.text = c.appendExtras(c.server.appendSettings(f.text, c.tx, c.way == inTransaction, deadline, now))
		f.end()
		if c.state, c.dirty = ended, true; c.way == inTransaction {
			if c.state, f.starts = starting, true; c.tx.ReadOnly {
				f.add(startSQL, " READ ONLY")
			} else {
				f.add(startSQL)
			}
		}
	case c.stamp.Fresh(deadline, now, maxAge), !deadline.After(c.stamp.Deadline) && readsDiagnostics.MatchString(query):
		return nil
	default:
		f.add(c.server.renewSQL(deadline.Sub(now)))
	}
	c.changes.ownSets++
	c.stamp = engine.Stamp{Deadline: deadline, At: now}
	return nil
}

// startByDriver starts the transaction through a connector that can only prepare.
func (c *conn) startByDriver(ctx context.Context) error {
	if c.tx.ReadOnly {
		if err := c.set(ctx, "SET TRANSACTION READ ONLY"); err != nil {
			return err
		}
	}
	_, err := c.driverConn.BeginTx(c.bind(ctx), driver.TxOptions{})
	return err
}

// readsDiagnostics matches SQL that asks about the statement before it, which
// must then not be one of ours.
var readsDiagnostics = regexp.MustCompile(`(?i)(row_count|found_rows)\s*\(|(show|\))\s+(warnings|errors)|@@(session\.)?(warning|error)_count|\bdiagnostics\b`)

// limited returns query with the limit that its own text must have, if any. Text that
// is reused, as a prepared statement's is, can only refer to the transaction's.
func (c *conn) limited(st *engine.Statement, query string, info sqlscan.Info, reused bool) string {
	sv, deadline := c.server, st.Deadline()
	switch {
	case !info.Plain && (!info.Call || !sv.mariadb):
		return query
	case sv.mariadb && (reused || c.stamp.Deadline.Equal(deadline)):
		if c.stamp.Deadline.Equal(deadline) {
			st.Limited()
		}
		return c.texts.join(nil, sv.prefix, query)
	case sv.mariadb:
		st.Limited()
	case reused || c.stamp.Fresh(deadline, time.Now(), engine.CancelledLimitAge(time.Until(deadline))):
		return query
	}
	return c.withLimit(query, time.Until(deadline))
}

// withLimit writes a limit into a plain statement. On MySQL only a SELECT takes one.
func (c *conn) withLimit(query string, limit time.Duration) string {
	var buf [192]byte
	sv := c.server
	if sv.mariadb {
		b := append(buf[:0], "SET STATEMENT max_statement_time=IF(@@pseudo_slave_mode, 0, "...) // see addMariaDBLimits
		b = strconv.AppendFloat(b, float64(engine.Limit(limit+100*time.Microsecond, time.Microsecond, sv.ownLimit))/1e6, 'f', 6, 64)
		if b = append(b, ')'); c.way == bare {
			if b = appendLimits(b, sv.backstops[:1], limit+c.tx.Grace); c.tx.ReadOnly {
				b = append(append(append(b, ", "...), sv.readOnly...), "=1"...)
			}
		}
		return c.texts.join(b, " FOR ", query)
	}
	at := c.mode.AfterSelect(query)
	if at == 0 {
		return query
	}
	b := append(append(buf[:0], query[:at]...), " /*+ SET_VAR(max_execution_time="...)
	b = append(strconv.AppendInt(b, engine.Limit(limit, time.Millisecond, sv.ownLimit), 10), ')')
	// The server reads only one comment of hints, so ours joins the user's.
	rest, hinted := strings.CutPrefix(strings.TrimLeft(query[at:], " \t\r\n\v\f"), "/*+")
	if !hinted {
		return c.texts.join(b, " */", query[at:])
	}
	if hints, _, _ := strings.Cut(rest, "*/"); sqlscan.Mentions(hints, "max_execution_time") {
		return query
	}
	return c.texts.join(b, " ", rest)
}
