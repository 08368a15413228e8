package pgxtx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn"
)

// sendAhead sends what the next statement depends on: BEGIN, its limit and queued
// writes. With a wire, they go in the same write as the pgx call that the caller
// makes next, and collectPrelude must follow that call.
func (c *conn) sendAhead(ctx context.Context, deadline time.Time) error {
	if c.state == txOpen && c.pg.TxStatus() == inFailedTransaction && !c.savepoints.missed {
		// The server takes only the user's ROLLBACK TO, which ends our savepoints inside theirs.
		c.savepoints.toRelease = ""
		return nil
	}
	if err := c.buildPrelude(ctx, deadline, statementTimeout); err != nil || c.prelude.empty() {
		return err
	}
	if c.wire == nil {
		return c.roundTrip(ctx)
	}
	state := wireWaiting
	if c.wary() {
		state = wireWary
	}
	c.wire.carry(&c.prelude, state)
	return nil
}

// wary reports whether a simple query must wait for the answer to the prelude.
// Behind some poolers it overtakes messages that have no Sync, and behind others
// it hangs if they fail, as queued writes may.
func (c *conn) wary() bool {
	return c.server.is(reorders) || c.server.is(pooled) && len(c.queue.writes) > 0
}

// collectPrelude takes the prelude back from the wire after a pgx call returned err.
// It also reports whether the prelude failed, so that the server skipped the call.
func (c *conn) collectPrelude(ctx context.Context, err error) (skipped bool, _ error) {
	if c.prelude.empty() {
		return false, err
	}
	state := c.wire.collect()
	sent, skipped := state >= wireSent, c.prelude.failed
	if sent {
		c.noteSent()
	}
	if c.pg.IsClosed() {
		c.prelude.buf = nil // pgconn closes on a goroutine, which may still be writing it
	}
	// PgBouncer 1.18 still expects an answer to the query that was skipped, and
	// would tie its server connection to this client for good.
	c.unfit = c.unfit || state == wireSynced && c.server.is(pooled)
	switch {
	case state == wireBypassed || sent && err == nil && c.prelude.done < len(c.prelude.steps):
		c.unfit, err = true, fmt.Errorf("%w: %w", txn.ErrPartialCommit, errBypassed)
	case !sent && c.pg.IsClosed() && errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%w: %w", txn.ErrConfig, errBypassed)
	case !sent && err == nil:
		return false, c.roundTrip(ctx) // pgx had nothing to send
	}
	return skipped, c.finishPrelude(err)
}

// noteSent moves the state on for a prelude that the server has, or may have, been sent.
func (c *conn) noteSent() {
	c.state = max(c.state, txSent)
	if f := &c.prelude; slices.Contains(f.steps[:min(f.done, len(f.steps))], stepBegin) {
		c.state = txOpen
	}
}

var errBypassed = errors.New("pgx did not send a statement through its frontend's writer, so BEGIN could not go first: " +
	"use pgxtx.New on a pool without Configure")

// roundTrip sends the prelude by itself.
func (c *conn) roundTrip(ctx context.Context) error {
	_, err := c.exchange(ctx, false)
	return c.finishPrelude(err)
}

// A reply is what the server said to a trip.
type reply struct {
	status   byte // of the transaction; 0 unless it answered in full
	progress progress
}

// progress is how far the server is known to have got with a COMMIT.
type progress uint8

const (
	parsed       progress = iota + 1 // it has parsed it
	rolledBack                       // it gave the ROLLBACK tag
	committed                        // it gave the COMMIT tag
	unreplicated                     // it warned that it had stopped waiting for a standby
)

// standbyWait is the routine that gives that warning.
const standbyWait = "SyncRepWaitForLSN"

// exchange sends the prelude with a Sync and reads the reply. The error is the
// first that the server sent, or else the connection's. With hold, holdMessages
// follow.
func (c *conn) exchange(ctx context.Context, hold bool) (r reply, err error) {
	f := &c.prelude
	if f.buf = append(f.buf, syncMessage...); hold {
		f.buf = append(f.buf, holdMessages...)
	}
	if err = c.write(ctx); err == nil {
		r, err = c.read(ctx, f)
	}
	c.noteSent()
	if r.status == 0 {
		c.unfit = true
		return r, err
	}
	if c.lastUsed = time.Now(); r.status == idle {
		c.state = txNone
	}
	if hold {
		held, _ := c.read(ctx, new(prelude))
		if c.unfit = c.unfit || held.status == 0; c.state == txNone && held.status == inTransaction {
			c.state = txHeld
		}
	}
	return r, err
}

// read takes the server's answers to f, up to its Sync.
func (c *conn) read(ctx context.Context, f *prelude) (r reply, err error) {
	for r.status == 0 {
		msg, readErr := c.pg.ReceiveMessage(ctx)
		if readErr != nil {
			return r, cmp.Or(err, readErr)
		}
		last := f.done == len(f.steps)-1
		switch msg := msg.(type) {
		case *pgproto3.ParseComplete:
			if last {
				r.progress = max(r.progress, parsed)
			}
		case *pgproto3.CommandComplete:
			if string(msg.CommandTag) == "COMMIT" {
				r.progress = max(r.progress, committed)
			} else if last && string(msg.CommandTag) == "ROLLBACK" {
				r.progress = max(r.progress, rolledBack)
			}
			f.complete(msg.CommandTag)
		case *pgproto3.EmptyQueryResponse:
			f.complete(nil)
		case *pgproto3.NoticeResponse:
			if msg.Routine == standbyWait {
				r.progress = unreplicated
			}
		case *pgproto3.ErrorResponse:
			if err == nil {
				err, f.failed = pgconn.ErrorResponseToPgError(msg), true
			}
		case *pgproto3.ReadyForQuery:
			// One that comes early was left unread by a failed PgConn.Deallocate.
			if f.failed || f.done >= len(f.steps) {
				r.status = msg.TxStatus
			}
		}
	}
	return r, err
}

// smallPrelude is a size that any socket takes without waiting for its peer.
const smallPrelude = 2048

// write sends the prelude.
func (c *conn) write(ctx context.Context) error {
	switch {
	case c.pg.IsClosed():
		return pgconn.ErrConnClosed
	case c.pg.IsBusy():
		return errors.New("pgxtx: the connection was left in the middle of a call")
	}
	c.pg.Frontend().Send(&c.prelude)
	if len(c.prelude.buf) <= smallPrelude {
		err := c.pg.Frontend().Flush()
		if err != nil {
			c.close() // as pgx does when one of its own writes fails
		}
		return err
	}
	// A pipeline is pgconn's way to read in the background while it writes, which
	// keeps a large prelude from deadlocking against its own replies.
	p := c.pg.StartPipeline(ctx)
	return cmp.Or(p.Flush(), p.Close())
}

// finishPrelude empties a prelude that has been answered. err is the error of its
// round trip or of the pgx call that carried it.
func (c *conn) finishPrelude(err error) error {
	f := &c.prelude
	defer f.reset()
	c.savepoints.noteDone(f)
	if f.done < len(f.steps) {
		c.forgetLimits()
	}
	c.unfit = c.unfit || f.failed && sqlState(err) == unknownPreparedStatement // something dropped ours
	return c.finishQueue(err)
}
