package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

// verb returns COMMIT or ROLLBACK as the session needs it.
func (c *conn) verb(bare string) string {
	if c.changes.permanent { // which could be to completion_type
		return bare + " AND NO CHAIN NO RELEASE"
	}
	return bare
}

func (c *conn) Rollback(ctx context.Context) error {
	c.dropHeld()
	if err := c.settleProbe(ctx); err != nil || !c.inTransaction() {
		return err // after an error the connection is discarded, which rolls back the rest
	}
	err := c.run(ctx, c.verb("ROLLBACK"))
	if err == nil {
		c.state = ended
	}
	return err
}

// dropHeld forgets the writes and savepoints that have not been sent.
func (c *conn) dropHeld() {
	c.queue.reset()
	c.savepoints = c.savepoints[:0]
}

// Commit sends the queued writes, COMMIT and, if it can share their trip, what restores the session.
func (c *conn) Commit(ctx context.Context) (known bool, err error) {
	if c.way != inTransaction {
		return c.answer.known, c.answer.err
	}
	f, fence := &c.prelude, func() {}
	c.savepoints = c.savepoints[:0] // nothing will roll back to them
	if len(c.queue.writes) > 0 {
		if err := c.addLimits(c.tx.Deadline, ""); err != nil {
			return true, err
		}
		c.addWrites(true)
		c.addStep(true)
		f.add(c.server.unlockWrites)
		fence = c.stopWritesAtDeadline()
	} else if !c.inTransaction() {
		return true, nil
	}
	f.add(c.verb("COMMIT"))
	f.restores = c.addRestore()
	err = c.sendPrelude(ctx)
	fence()
	restores := f.restores
	short, err := c.finishPrelude(ctx, err)
	if err == nil {
		if c.state = ended; restores {
			c.markRestored(!c.tx.Pinned)
		}
	}
	if short {
		return true, err
	}
	switch number(err) {
	case errDeadlock, errRecordChanged, errLockWaitTimeout, errNodeNotReady, errOptionPrevents, errReadOnlyMode:
		return !restores || number(err) != errNodeNotReady, err // the server gives these before the point of no return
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

// addRestore adds the statement that restores the session, if it can share the prelude's
// round trip and needs nothing to be asked first. A sql.Conn keeps its variables and locks.
func (c *conn) addRestore() bool {
	if !c.canRestoreAtOnce() || !c.fits(len(c.server.restore)+len(c.undoExtras)) {
		return false
	}
	c.changes.ownSets++
	c.prelude.text = c.appendRestore(c.prelude.text, !c.tx.Pinned)
	c.prelude.end()
	return true
}

func (c *conn) canRestoreAtOnce() bool {
	return !c.changes.permanent && c.changes.countersBefore == nil && !c.stale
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
