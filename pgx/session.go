package pgxtx

import (
	"context"
	"slices"
	"time"

	"github.com/txbound/txbound/internal/sqlscan"
)

const unlockSQL = "SELECT WHERE pg_catalog.pg_advisory_unlock_all() IS NULL"

// resetSQL is DISCARD ALL, except that it keeps pgx's prepared statements and ours.
var resetSQL = []string{"SET SESSION AUTHORIZATION DEFAULT", "RESET ROLE", "RESET ALL", "CLOSE ALL", "UNLISTEN *", "DISCARD TEMP"}

// holdMessages open an empty transaction. A pooler hands the session to another
// client as soon as it has none open, so these follow the end of a transaction
// that changed the session, in the same write. They have a Sync of their own, so
// that they run even if COMMIT fails.
var holdMessages = func() []byte {
	var f prelude
	f.command("BEGIN")
	return slices.Concat(f.buf, syncMessage)
}()

// mustHold reports whether the end of the transaction needs holdMessages.
func (c *conn) mustHold() bool { return c.server.is(pooled) && c.residue != sqlscan.NoResidue }

func (c *conn) LastUsed() time.Time { return c.lastUsed }

// Ping does without PgConn.Ping, whose failure keeps the connection's place in the
// pool for up to 15 s.
func (c *conn) Ping(ctx context.Context) error {
	c.prelude.command("")
	return c.roundTripWithin(ctx)
}

// roundTripWithin is roundTrip for a ctx that may end.
func (c *conn) roundTripWithin(ctx context.Context) error {
	if c.socket == nil { // a tunnel may ignore deadlines
		defer context.AfterFunc(ctx, c.Kill)()
	}
	return c.roundTrip(ctx)
}

func (c *conn) Idle() bool {
	return !c.unfit && !c.pg.IsClosed() && !c.pg.IsBusy() && (c.state == txHeld || c.state == txNone && c.pg.TxStatus() == idle)
}

func (c *conn) Release(reuse bool) (kept bool) {
	if kept = reuse && c.Idle() && c.resetSession(); !kept {
		c.close()
	}
	std := c.std
	c.std, c.residue, c.transaction = nil, sqlscan.NoResidue, transaction{}
	_ = std.Close() // back to the pool, after which c is not ours to touch
	return kept
}

// close ends the connection without waiting for the network.
func (c *conn) close() {
	c.Kill()
	_ = c.pgx.Close(context.Background())
}

// resetSession undoes what SQL has left in the session, and reports whether the
// session is now exactly as it came. It also runs ahead of closing a connection,
// so that the locks are free by the time the unit returns.
func (c *conn) resetSession() (exact bool) {
	s, f, held := c.server, &c.prelude, c.state == txHeld
	switch {
	case c.residue == sqlscan.NoResidue || s == nil:
		return true
	case s.is(pooled) && !held:
		return false // the session that a statement would reach now is not ours
	}
	// A reset goes back to the login, and loses what a hook or a pooler did since.
	exact = !s.is(keepsLocks) && (c.residue == sqlscan.Locks || c.residue == sqlscan.Resettable && !s.is(customized|pooled))
	if c.residue > sqlscan.Locks {
		for _, sql := range resetSQL {
			f.command(sql)
		}
	}
	f.command(unlockSQL)
	if held && exact {
		f.command("COMMIT")
	} else if held {
		// PgBouncer closes a session whose client leaves in a transaction.
		f.command("COMMIT AND CHAIN")
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.tx.Grace)
	defer cancel()
	return c.roundTripWithin(ctx) == nil && exact
}
