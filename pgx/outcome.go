package pgxtx

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/internal/sqlscan"
)

func (c *conn) Rollback(ctx context.Context) error {
	c.queue.clear()
	if c.state < txSent {
		return nil
	}
	c.prepared.closeEvicted(&c.prelude)
	// A function may have taken a lock that the scanner cannot see, and the
	// statement that was to free it has been refused.
	switch {
	case c.server.is(keepsLocks):
		c.prelude.command("ROLLBACK")
	case c.tx.Pinned: // its owner may still want its locks, so they wait for Release
		c.prelude.command("ROLLBACK")
		c.residue = max(c.residue, sqlscan.Locks)
	case c.server.is(pooled) && c.state == txOpen && c.residue == sqlscan.NoResidue:
		// A cancel request may still hit the unlock. The session is then ours for a second
		// try only if a transaction is open.
		c.prelude.command("ROLLBACK AND CHAIN")
		c.prelude.command("SET TRANSACTION NOT DEFERRABLE") // or the unlock could wait for a snapshot
		c.prelude.command(unlockSQL)
		c.prelude.command("ROLLBACK")
	default:
		c.prelude.command("ROLLBACK")
		c.prelude.command(unlockSQL)
	}
	_, err := c.exchange(ctx, c.mustHold())
	if err != nil && !c.server.is(keepsLocks) {
		c.residue = max(c.residue, sqlscan.Locks)
	}
	return c.finishPrelude(err)
}

func (c *conn) Commit(ctx context.Context) (known bool, err error) {
	if c.ending != commitLater {
		return c.verdict.known, c.verdict.err
	}
	if c.state != txOpen && len(c.queue.writes) == 0 {
		return true, nil
	}
	if c.pg.IsClosed() {
		return true, pgconn.ErrConnClosed
	}
	c.savepoints.toRelease, c.savepoints.toSet = "", nil
	// statement_timeout does not cover commit-time work, but a deferred
	// constraint's wait for a lock obeys lock_timeout.
	if err := c.buildPrelude(ctx, c.tx.Deadline, lockTimeout); err != nil {
		return true, err
	}
	if c.server.is(muted) { // only a warning tells that the commit is not replicated
		c.prelude.command("SET LOCAL client_min_messages = warning")
	}
	c.prelude.command("COMMIT")
	v := c.judgeCommit(c.exchange(ctx, c.mustHold()))
	if blamed := c.finishPrelude(v.err); v.known {
		return true, blamed
	}
	return false, v.err
}

// judgeCommit reads the answer to a trip that ended in COMMIT.
func (c *conn) judgeCommit(r reply, err error) verdict {
	known := false
	switch {
	case r.progress == unreplicated:
		err = errors.New("the wait for a synchronous standby was cancelled")
	case r.progress == committed:
		// A cancel can follow the tag with an error, but the tag is the truth.
		known, err = true, nil
	case r.progress == rolledBack && err == nil:
		known, err = true, pgx.ErrTxCommitRollback
	case err == nil:
		err = errors.New("COMMIT was answered with neither its tag nor an error")
	case r.status != 0:
		// A transaction that is still open, and has failed, has not committed.
		known = r.status == inFailedTransaction || refusesCommit(err)
	case endsSession(err):
		// Past the deadline this would race with our giving up, for the same cause.
		known = r.progress < parsed && time.Now().Before(c.tx.Deadline)
	}
	return verdict{known, err}
}

// refusals are the SQLSTATE codes and classes by which a server refuses a
// transaction for what it has done: its data, its conflicts, its rights.
var refusals = []string{"0A", "22", "23", "25", "26", "40000", "40001", "40002", "40P01", "42", "54", "55", "P0"}

// refusesCommit reports whether an error in answer to COMMIT proves that nothing
// was committed. Any other may come from a pooler, a foreign server or a part of
// a cluster that lost sight of a commit which went through.
func refusesCommit(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || len(e.Code) != 5:
		return false
	case e.Code == queryCanceled:
		return e.Routine != "" // a pooler's own time limit names no routine
	case e.Where != "" && !strings.Contains(serverClasses, " "+e.Code[:2]+" "):
		return true // a trigger has failed, perhaps with a code of the application's own
	}
	return slices.Contains(refusals, e.Code) || slices.Contains(refusals, e.Code[:2])
}

// serverClasses are the classes by which a server tells of its own trouble.
const serverClasses = " 08 40 53 57 58 F0 HV XX "

// endsSession reports whether the server itself, and no pooler, has ended the
// session at a point where it can be interrupted.
func endsSession(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Routine == "ProcessInterrupts" &&
		(e.Code == adminShutdown || e.Code == idleInTransactionTimeout || e.Code == transactionTimeout)
}
