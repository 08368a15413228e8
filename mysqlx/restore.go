package mysqlx

import (
	"context"
	"database/sql"
	"maps"
	"regexp"
	"strings"
	"time"
)

// restoreDelay is well below the shortest idle limit that a transaction can set, one second.
const restoreDelay = 100 * time.Millisecond

// Idle follows a transaction whose owner keeps the session. Usually the next one or
// Release follows at once, and replaces the limits. If not, they must be restored
// before the server takes the silence for a frozen client.
func (c *conn) Idle() bool {
	if c.state == ended && (c.changes.settings != "" || c.tx.Isolation != sql.LevelDefault) {
		c.restore() // the next transaction would not undo these
	}
	if c.inTransaction() || c.strayKill || !c.works() {
		return false
	}
	if c.state == ended {
		done := make(chan struct{})
		timer := time.AfterFunc(restoreDelay, func() {
			defer close(done)
			c.restore()
		})
		c.resume = func() {
			if !timer.Stop() {
				<-done
			}
		}
	}
	return true
}

// wake takes the session back from Idle. Each method that can follow Idle starts with it.
func (c *conn) wake() {
	if c.resume != nil {
		c.resume()
		c.resume = nil
	}
}

func (c *conn) LastUsed() time.Time {
	c.wake()
	return c.lastUsed
}

func (c *conn) Ping(ctx context.Context) error {
	c.wake()
	return c.session.Ping(ctx)
}

// restore gives the session its own settings back, or ends it.
func (c *conn) restore() {
	defer c.endAfter(c.tx.Grace).Stop()
	ctx := context.Background()
	if c.adoptSettings(ctx) != nil || c.set(ctx, c.restoreSQL(false)) != nil {
		c.end()
	}
	c.markRestored(false)
}

// markRestored follows the statement from appendRestore.
func (c *conn) markRestored(all bool) {
	c.state, c.undoExtras, c.dirty = restored, "", c.dirty && !all
}

var words = regexp.MustCompile(`\w+`)

// adoptSettings makes the limits that the transaction has SET into the session's own.
func (c *conn) adoptSettings(ctx context.Context) error {
	if c.changes.settings == "" {
		return nil
	}
	now, err := c.read(ctx, variablesSQL)
	if err != nil {
		return err
	}
	own := maps.Clone(c.server.variables)
	for _, name := range words.FindAllString(strings.ToLower(c.changes.settings), -1) {
		if name == "isolation" { // SET SESSION TRANSACTION ISOLATION LEVEL
			name = c.server.isolation
		}
		if value, ok := now[name]; ok && name != "autocommit" {
			own[name] = value
		}
	}
	c.server, c.changes.settings = newServer(own, c.target.lock), ""
	return nil
}

// Release does not keep the caller waiting for a round trip that cleans the session,
// unless that has named locks to free. This is the one goroutine that a unit may need.
func (c *conn) Release(reuse bool) (kept bool) {
	c.wake()
	c.dropHeld()
	c.prelude.reset()
	if c.inTransaction() {
		c.Kill()
	} else if !reuse || c.strayKill || !c.works() {
		c.end()
	}
	kept = c.life.Err() == nil && !c.changes.permanent
	if !kept || c.changes.locks || !c.dirty {
		c.cleanUp()
		_ = c.held.Close()
		return kept
	}
	c.pool.restoring.Add(1)
	c.restoring.Store(true)
	c.previous = c
	c.pool.background.Add(1)
	go func() {
		defer c.pool.background.Done()
		defer c.markBack()
		c.cleanUp()
		_ = c.held.Close()
	}()
	return kept
}

// markBack stops counting a restored session as on its way back. Its next user may
// get there first, and must, or the pool would seem to have one more than it has.
func (c *conn) markBack() {
	if c.restoring.Swap(false) {
		c.pool.restoring.Add(-1)
	}
}

// cleanUp makes the session as it was when it was lent, or ends it.
func (c *conn) cleanUp() {
	ch := &c.changes
	if c.life.Err() != nil {
		return
	}
	c.closeUnusedStatements()
	if !c.dirty && !ch.permanent {
		return
	}
	defer c.endAfter(c.tx.Grace).Stop()
	ctx := context.Background()
	if ch.permanent {
		if ch.locks { // the server would notice the closed connection only a moment later
			_ = c.run(ctx, "DO RELEASE_ALL_LOCKS()")
		}
		c.end()
	} else if c.set(ctx, c.restoreSQL(true)) != nil || ch.countersBefore != nil && !c.undoProcedures(ctx) {
		c.end()
	}
}

func (c *conn) restoreSQL(all bool) string {
	var buf [1024]byte
	return c.texts.join(c.appendRestore(buf[:0], all))
}

// appendRestore appends the statement that gives the session its own settings back and,
// with all set, its user variables and named locks. It turns autocommit on, which would
// commit a transaction that is still open.
func (c *conn) appendRestore(b []byte, all bool) []byte {
	ch, sv := &c.changes, c.server
	b = append(append(b, sv.restore...), sv.assignIsolation(c.tx, sv.variables[sv.isolation])...)
	if b = append(b, c.undoExtras...); !all {
		return b
	}
	for _, name := range ch.variables {
		b = append(b, ", @"+name+"="+c.saved[name]...)
	}
	// A function or trigger can take a lock unseen. Where we use named locks
	// ourselves, freeing them all each time costs nothing.
	if !c.poolLocks && (c.target.lock != "" || ch.locks || ch.countersBefore != nil && c.target.id == 0) {
		b = append(append(append(b, ", @txbound_lock=RELEASE_ALL_LOCKS()"...), sv.relock...), ", @txbound_lock=NULL"...)
	} else if c.target.lock != "" {
		b = append(b, ", @txbound_lock=NULL"...)
	}
	return b
}
