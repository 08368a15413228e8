package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// A conn implements engine.Conn, for one loan of a session.
type conn struct {
	*session
	released chan struct{} // closed by Release
	returned chan struct{} // closed once the pool has the session again
	killed   sync.Once
	changes  changes
	resume   func() // set by Idle

	tx    engine.Tx
	state state
	stamp engine.Stamp // of the statement limits
	probe probe

	lastContext *driverContext          // the latest
	oneShot     driver.Stmt             // prepared for the current statement only
	sleeping    atomic.Pointer[sleeper] // the current statement, if it calls SLEEP() on MariaDB
}

// A state says how far a session is from how it was lent.
type state uint8

const (
	restored state = iota // it has its own settings
	starting              // a transaction was asked for, and may be open
	open                  // the transaction has started
	ended                 // the transaction is over, but its settings are left
)

// A driverContext has a statement's values, and ends only when the session does.
type driverContext struct {
	context.Context
	values context.Context
}

func (b *driverContext) Value(key any) any { return b.values.Value(key) }

// bind returns the context to give the driver. Calls in a row often share one.
func (c *conn) bind(ctx context.Context) context.Context {
	if c.lastContext == nil || c.lastContext.values != ctx {
		c.lastContext = &driverContext{c.life, ctx}
	}
	return c.lastContext
}

// run sends a statement of our own.
func (c *conn) run(ctx context.Context, query string) error {
	return c.used(c.exec(c.bind(ctx), query))
}

// set is run for a SET statement. These are counted, to tell them from a procedure's.
func (c *conn) set(ctx context.Context, query string) error {
	c.changes.ownSets++
	return c.run(ctx, query)
}

// read sends a query of our own; see readPairs.
func (c *conn) read(ctx context.Context, query string) (map[string]string, error) {
	pairs, err := c.readPairs(c.bind(ctx), query)
	return pairs, c.used(err)
}

func (c *conn) Begin(tx engine.Tx) {
	c.wake()
	c.tx, c.probe = tx, probe{}
}

// start opens the transaction. START TRANSACTION goes in a statement of its own,
// where a proxy can see it. It also ends any transaction left open on the pool.
func (c *conn) start(ctx context.Context, deadline time.Time) error {
	if err := c.refresh(ctx); err != nil {
		return err
	}
	now := time.Now()
	c.state, c.stamp = starting, engine.Stamp{Deadline: deadline, At: now}
	if err := c.set(ctx, c.server.settingsSQL(c.tx, deadline, now)); err != nil {
		return err
	}
	query := "START TRANSACTION"
	if c.tx.ReadOnly {
		query += " READ ONLY"
	}
	err := c.run(ctx, query)
	if number(err) == errNotPreparable { // the connector can only prepare, so its own Begin must do
		if err = nil; c.tx.ReadOnly {
			err = c.set(ctx, "SET TRANSACTION READ ONLY")
		}
		if err == nil {
			_, err = c.BeginTx(c.bind(ctx), driver.TxOptions{})
		}
	}
	if err == nil {
		c.state = open
	}
	return err
}

// refresh reads the session's settings again, if a statement may have changed them.
func (c *conn) refresh(ctx context.Context) error {
	if !c.stale {
		return nil
	}
	vars, err := c.read(ctx, variablesSQL)
	if err != nil {
		return err
	}
	if c.state == restored { // otherwise the limits are the transaction's
		if err := checkServer(vars); err != nil {
			c.end()
			return err
		}
		c.server = newServer(vars, c.target.lock)
	}
	c.mode, c.stale = newMode(vars), false
	c.stamp = engine.Stamp{} // MariaDB's limits go by the session's timestamp
	return nil
}

// maxLimitAge is how long the statement limits are used before they are renewed,
// which takes a round trip.
func (c *conn) maxLimitAge() time.Duration {
	switch {
	case c.server.mariadb: // the server works them out for each statement
		return math.MaxInt64
	case c.pool.killer != nil: // they are only a backstop
		return 100 * time.Millisecond
	}
	return engine.MaxLimitAge
}

// readsDiagnostics matches SQL that asks about the statement before it, which
// must then not be one of ours.
var readsDiagnostics = regexp.MustCompile(`(?i)(row_count|found_rows)\s*\(|(show|\))\s+(warnings|errors)|@@(session\.)?(warning|error)_count|\bdiagnostics\b`)

// limit starts the transaction, or renews its limits, as query needs.
func (c *conn) limit(ctx context.Context, deadline time.Time, query string) error {
	if c.state != open {
		return c.start(ctx, deadline)
	}
	now := time.Now()
	if c.stamp.Fresh(deadline, now, c.maxLimitAge()) || !deadline.After(c.stamp.Deadline) && readsDiagnostics.MatchString(query) {
		return nil
	}
	c.stamp = engine.Stamp{} // should this fail
	err := c.set(ctx, c.server.renewSQL(deadline.Sub(now)))
	if err == nil {
		c.stamp = engine.Stamp{Deadline: deadline, At: now}
	}
	return err
}

// Flush has nothing to do: this adapter holds no writes back.
func (*conn) Flush(context.Context, time.Time) error { return nil }

func (c *conn) Savepoint(ctx context.Context, deadline time.Time, name string) error {
	if c.state != open {
		if err := c.start(ctx, deadline); err != nil {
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

func (c *conn) inTransaction() bool { return c.state == starting || c.state == open }

// endTransaction sends COMMIT or ROLLBACK, if there is anything to end.
func (c *conn) endTransaction(ctx context.Context, verb string) error {
	if !c.inTransaction() {
		return nil
	}
	if c.changes.permanent { // which could be to completion_type
		verb += " AND NO CHAIN NO RELEASE"
	}
	err := c.run(ctx, verb)
	if err == nil {
		c.state = ended
	}
	return err
}

func (c *conn) Rollback(ctx context.Context) error {
	if err := c.settleProbe(ctx); err != nil {
		return err // the connection is discarded, which rolls back the rest
	}
	return c.endTransaction(ctx, "ROLLBACK")
}

func (c *conn) Commit(ctx context.Context) (known bool, err error) {
	switch err = c.endTransaction(ctx, "COMMIT"); number(err) {
	case errDeadlock, errRecordChanged, errLockWaitTimeout, errNodeNotReady, errOptionPrevents, errReadOnlyMode:
		return true, err // the server gives these before the point of no return
	case errCommitRefused:
		if doubt := c.checkStillInGroup(ctx); doubt != nil {
			return false, fmt.Errorf("%w; %s", err, doubt.Error())
		}
		return true, err
	}
	// Any other error may have come after the commit: an operator's KILL, a proxy's
	// lost backend, or a cluster that has lost its majority. But a driver returns
	// ErrBadConn only if the server cannot have acted.
	return err == nil || errors.Is(err, driver.ErrBadConn), err
}

const memberStateSQL = "SELECT 'state', member_state FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid"

// checkStillInGroup returns nil if errCommitRefused came from certification. A
// member that drops out of its group gives the same error to each COMMIT that is
// waiting, although the other members may have accepted it.
func (c *conn) checkStillInGroup(ctx context.Context) error {
	if !c.server.clustered() {
		return nil
	}
	member, err := c.read(ctx, memberStateSQL)
	if err != nil {
		return fmt.Errorf("reading whether the server is still in its group: %w", err)
	}
	if member["state"] != "ONLINE" {
		return errors.New("the server has left its group")
	}
	return nil
}

func (c *conn) Cancel(ctx context.Context) error {
	if c.pool.killer == nil {
		return nil
	}
	kill := func() error { return c.pool.killer.kill(ctx, "KILL QUERY", c.target) }
	if s := c.sleeping.Load(); s != nil {
		return c.pool.sleepers.interrupt(ctx, s, kill)
	}
	return kill()
}

// Kill also tells the server, which would not notice a closed socket until the
// statement had ended.
func (c *conn) Kill() {
	c.killed.Do(func() {
		c.end()
		if c.pool.killer != nil {
			c.pool.killer.followUp(c.target, c.tx.Grace)
		}
	})
}
