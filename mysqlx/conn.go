package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"regexp"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/txn/engine"
)

// A conn implements engine.Conn, for one transaction on a session.
type conn struct {
	*session
	held *sql.Conn
	tx   engine.Tx

	begun bool // the session may differ from how it was lent
	probe probe
	bound *bound // the latest
	ended sync.Once
	stamp engine.Stamp // of the statement limits
}

// bound is a context with a statement's values and a session's life.
type bound struct {
	context.Context
	values context.Context
}

func (b *bound) Value(key any) any { return b.values.Value(key) }

// bind returns the context to give the driver. Calls in a row often share one.
func (c *conn) bind(ctx context.Context) context.Context {
	if c.bound == nil || c.bound.values != ctx {
		c.bound = &bound{c.life, ctx}
	}
	return c.bound
}

// run sends a statement of our own.
func (c *conn) run(ctx context.Context, query string) error {
	_, err := c.driverConn.ExecContext(c.bind(ctx), query, nil)
	return c.explain(err)
}

// maxLimitAge is how long the statement limits are used before they are renewed,
// which takes a round trip.
func (c *conn) maxLimitAge() time.Duration {
	switch {
	case c.server.mariadb: // the server works them out for each statement
		return math.MaxInt64
	case c.killer != nil: // they are only a backstop
		return 100 * time.Millisecond
	}
	return engine.MaxLimitAge
}

// readsDiagnostics matches SQL that asks about the statement before it, which
// must then not be one of ours.
var readsDiagnostics = regexp.MustCompile(`(?i)(row_count|found_rows)\s*\(|(show|\))\s+(warnings|errors)|@@(session\.)?(warning|error)_count|\bdiagnostics\b`)

// limit begins the transaction, or renews its limits, as query needs.
func (c *conn) limit(ctx context.Context, deadline time.Time, query string) error {
	now := time.Now()
	if !c.begun {
		c.begun, c.stamp = true, engine.Stamp{Deadline: deadline, At: now}
		return c.run(ctx, c.server.beginSQL(c.tx, deadline, now))
	}
	if c.stamp.Fresh(deadline, now, c.maxLimitAge()) || !deadline.After(c.stamp.Deadline) && readsDiagnostics.MatchString(query) {
		return nil
	}
	c.forgetLimits() // should this fail
	err := c.run(ctx, c.server.limitSQL(deadline.Sub(now)))
	if err == nil {
		c.stamp = engine.Stamp{Deadline: deadline, At: now}
	}
	return err
}

func (c *conn) forgetLimits() { c.stamp = engine.Stamp{} }

func (c *conn) Finish(ctx context.Context, err error) error {
	return c.checkProbe(ctx, c.explain(err))
}

// Flush has nothing to do: this adapter holds no writes back.
func (*conn) Flush(context.Context, time.Time) error { return nil }

func (c *conn) Savepoint(ctx context.Context, deadline time.Time, name string) error {
	if !c.begun {
		if err := c.limit(ctx, deadline, ""); err != nil {
			return err
		}
	}
	return c.run(ctx, "SAVEPOINT "+name)
}

// ReleaseSavepoint has nothing to do: the next savepoint of a name replaces the last.
func (*conn) ReleaseSavepoint(string) {}

func (c *conn) RollbackTo(ctx context.Context, name string) error {
	if err := c.settleProbe(ctx); err != nil {
		return err
	}
	return c.run(ctx, "ROLLBACK TO SAVEPOINT "+name)
}

func (c *conn) Rollback(ctx context.Context) error {
	if err := c.settleProbe(ctx); err != nil {
		return err // the connection is discarded, which rolls back the rest
	}
	if !c.begun {
		return nil
	}
	end, restore := c.server.endSQL(rollback, c.tx)
	if err := c.run(ctx, end); err != nil {
		return err
	}
	return c.restore(ctx, restore)
}

func (c *conn) Commit(ctx context.Context) (known bool, err error) {
	if !c.begun {
		return true, nil
	}
	end, restore := c.server.endSQL(commit, c.tx)
	if err = c.run(ctx, end); err == nil {
		_ = c.restore(ctx, restore) // a failure costs the connection, not the commit
		return true, nil
	}
	// Any other error, an operator's KILL for one, may have come after the commit.
	n := number(err)
	return isConflict(err) || n == errLockWaitTimeout || n == errReadOnlyServer || errors.Is(err, driver.ErrBadConn), err
}

func (c *conn) restore(ctx context.Context, sql string) (err error) {
	if sql != "" {
		err = c.run(ctx, sql)
	}
	c.begun = err != nil
	return err
}

func (c *conn) Cancel(ctx context.Context) error {
	if c.killer == nil {
		return nil
	}
	return c.killer.killQuery(ctx, c.token)
}

// Kill also tells the server, which would not notice a closed socket until the
// statement had ended.
func (c *conn) Kill() {
	c.ended.Do(func() {
		c.end()
		if c.killer != nil {
			c.killer.killConnection(c.token, c.tx.Grace)
		}
	})
}

func (c *conn) Begin(tx engine.Tx) { c.tx, c.probe, c.stamp = tx, probe{}, engine.Stamp{} }

func (*conn) LastUsed() time.Time { return time.Now() }

func (c *conn) Diagnose(err error) engine.Fault {
	switch {
	case isConflict(err):
		return engine.Conflict
	case c.life.Err() != nil || errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, driver.ErrBadConn):
		return engine.Lost
	}
	return engine.NoFault
}

func (c *conn) Idle() bool { return !c.begun && c.IsValid() }

func (c *conn) Release(reuse bool) (kept bool) {
	if kept = reuse && c.Idle(); !kept {
		c.Kill()
	}
	_ = c.held.Close()
	return kept
}
