package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// A conn implements engine.Conn, for one loan of a session.
type conn struct {
	*session
	held       *sql.Conn   // keeps the pool from lending the session to anyone else
	asking     noConnect   // the context that it was taken with
	dirty      bool        // Release has something to undo
	strayKill  bool        // a KILL that was not acknowledged may still arrive
	undoExtras string      // the assignments that undo those of appendExtras
	restoring  atomic.Bool // pool.restoring counts it
	killed     sync.Once
	changes    changes
	resume     func() // set by Idle

	tx         engine.Tx
	state      state
	stamp      engine.Stamp // of the statement limits
	probe      probe
	way        way
	answer     answer   // set unless way is inTransaction
	savepoints []string // those that have yet to be sent

	contexts      []driverContext // the latest is last; they are allocated several at a time
	firstContexts [8]driverContext
	oneShot       driver.Stmt             // prepared for the current statement only
	sleeping      atomic.Pointer[sleeper] // the current statement, if it calls SLEEP() on MariaDB
	sparedUntil   atomic.Int64            // the end of a prelude's headStart, counted from processStart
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
	if n := len(c.contexts); n == 0 || c.contexts[n-1].values != ctx {
		if n == cap(c.contexts) {
			c.contexts = make([]driverContext, 0, 2*len(c.firstContexts))
		}
		c.contexts = append(c.contexts, driverContext{c.forDriver, ctx})
	}
	return &c.contexts[len(c.contexts)-1]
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
	c.tx, c.probe, c.way, c.answer = tx, probe{}, inTransaction, answer{}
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

// Savepoint sends the queued writes, so that they fail the unit that queued them.
// The savepoint itself waits for the next statement, if it can share a trip with that.
func (c *conn) Savepoint(ctx context.Context, deadline time.Time, name string) error {
	if err := c.refresh(ctx); err != nil {
		return err
	}
	if c.canShareTrips() {
		err := c.Flush(ctx, deadline)
		if err == nil {
			c.savepoints = append(c.savepoints, name)
		}
		return err
	}
	if c.state != open {
		if err := c.sendOwed(ctx, deadline, ""); err != nil {
			return err
		}
	}
	return c.run(ctx, "SAVEPOINT "+name)
}

// ReleaseSavepoint never has anything to send: the next savepoint of a name replaces the last.
func (c *conn) ReleaseSavepoint(name string) { c.forgetSavepoint(name) }

// forgetSavepoint drops a savepoint and those after it, if it has yet to be sent.
func (c *conn) forgetSavepoint(name string) (unsent bool) {
	for i, held := range slices.Backward(c.savepoints) {
		if held == name {
			c.savepoints = c.savepoints[:i]
			return true
		}
	}
	return false
}

func (c *conn) RollbackTo(ctx context.Context, name string) error {
	c.queue.reset()
	if c.works() && c.forgetSavepoint(name) {
		return nil
	}
	c.dropHeld()
	if err := c.settleProbe(ctx); err != nil {
		return err
	}
	return c.run(ctx, "ROLLBACK TO SAVEPOINT "+name)
}

func (c *conn) inTransaction() bool { return c.state == starting || c.state == open }

func (c *conn) Cancel(ctx context.Context) error {
	if c.pool.killer == nil || c.isSpared() { // the engine asks again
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
