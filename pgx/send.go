package pgxtx

import (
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

// A planned flight goes one of two ways, and both end in land:
//
//	with a pgx call:  precede, pgx's own call, arrive
//	by itself:        trip

// precede sees to it that what the next statement depends on (BEGIN, its limit,
// queued writes) reaches the server first: in the same write if it can.
func (c *conn) precede(ctx context.Context, deadline time.Time) error {
	if err := c.plan(ctx, deadline, statementTimeout); err != nil || c.flight.empty() {
		return err
	}
	if c.wire == nil {
		return c.trip(ctx)
	}
	// Behind some poolers a simple query overtakes messages that have no Sync, and
	// behind others it hangs if they fail, as queued writes may.
	c.wire.carry(&c.flight, c.server.reorders || c.server.pooled && c.flight.queued)
	c.riding = true
	return nil
}

// arrive accounts for a flight that rode with a pgx call, which came to err.
func (c *conn) arrive(ctx context.Context, err error) error {
	if !c.riding {
		return err
	}
	c.riding = false
	sent, rescued, bypassed := c.wire.collect()
	c.dirty, c.held = c.dirty || sent, c.held && !sent
	if c.pg.IsClosed() {
		c.flight.buf = nil // pgconn closes on a goroutine, which may still be writing it
	}
	// PgBouncer 1.18 still expects an answer to the query that was skipped, and
	// would tie its server connection to this client for good.
	c.spoiled = c.spoiled || rescued && c.server.pooled
	switch {
	case bypassed || sent && err == nil && c.flight.done < len(c.flight.steps):
		c.spoiled, err = true, fmt.Errorf("%w: %w", txn.ErrPartialCommit, errBypassed)
	case !sent && c.pg.IsClosed() && errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%w: %w", txn.ErrConfig, errBypassed)
	case !sent && err == nil:
		return c.trip(ctx) // pgx had nothing to send
	}
	return c.land(err)
}

var errBypassed = errors.New("pgx did not send a statement through its frontend's writer, so BEGIN could not go first: " +
	"use pgxtx.New on a pool without Configure")

// trip sends the flight by itself.
func (c *conn) trip(ctx context.Context) error {
	_, err := c.exchange(ctx, false)
	return c.land(err)
}

// A reply is what the server said to a trip.
type reply struct {
	started      bool   // it got as far as parsing the last step
	status       byte   // of the transaction; 0 unless it answered in full
	tag          string // of the last step, if that is COMMIT or ROLLBACK
	unreplicated bool   // it warned that it had stopped waiting for a standby
}

// exchange sends the flight with a Sync and reads the reply. The error is the
// first that the server sent, or else the connection's. With hold, holdMessages
// follow.
func (c *conn) exchange(ctx context.Context, hold bool) (r reply, err error) {
	f := &c.flight
	f.buf, c.dirty, c.held = append(f.buf, syncMessage...), true, false
	if hold {
		f.buf = append(f.buf, holdMessages...)
	}

	if err = c.write(ctx); err != nil {
		c.spoiled = true
		return r, err
	}
	for r.status == 0 {
		msg, readErr := c.pg.ReceiveMessage(ctx)
		if readErr != nil {
			if c.spoiled = true; err == nil {
				err = readErr
			}
			return r, err
		}
		switch msg := msg.(type) {
		case *pgproto3.ParseComplete:
			r.started = r.started || f.done == len(f.steps)-1
		case *pgproto3.CommandComplete:
			if string(msg.CommandTag) == "COMMIT" {
				r.tag = "COMMIT"
			} else if string(msg.CommandTag) == "ROLLBACK" && f.done == len(f.steps)-1 {
				r.tag = "ROLLBACK"
			}
			f.complete(msg.CommandTag)
		case *pgproto3.EmptyQueryResponse:
			f.complete(nil)
		case *pgproto3.NoticeResponse:
			r.unreplicated = r.unreplicated || msg.Routine == "SyncRepWaitForLSN"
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
	c.dirty, c.lastUsed = r.status != idle, time.Now()
	for hold {
		msg, readErr := c.pg.ReceiveMessage(ctx)
		if readErr != nil {
			c.spoiled = true
			break
		}
		if ready, ok := msg.(*pgproto3.ReadyForQuery); ok {
			c.held, hold = !c.dirty && ready.TxStatus == inTransaction, false
		}
	}
	return r, err
}

// smallFlight is a size that any socket takes without waiting for its peer.
const smallFlight = 2048

// write sends the flight.
func (c *conn) write(ctx context.Context) error {
	switch {
	case c.pg.IsClosed():
		return pgconn.ErrConnClosed
	case c.pg.IsBusy():
		return errors.New("pgxtx: the connection was left in the middle of a call")
	}
	c.pg.Frontend().Send(&c.flight)
	if len(c.flight.buf) <= smallFlight {
		err := c.pg.Frontend().Flush()
		if err != nil {
			c.close() // as pgx does when one of its own writes fails
		}
		return err
	}
	// A pipeline is pgconn's way to read in the background while it writes, which
	// keeps a large flight from deadlocking against its own replies.
	p := c.pg.StartPipeline(ctx)
	err := p.Flush()
	if closeErr := p.Close(); err == nil {
		err = closeErr
	}
	return err
}

// land accounts for a flight that is over, whose trip or pgx call came to err.
func (c *conn) land(err error) error {
	f := &c.flight
	defer f.reset()
	c.begun = c.begun || slices.Contains(f.steps[:min(f.done, len(f.steps))], stepBegin)
	if f.done < len(f.steps) {
		c.forgetLimits()
	}
	if f.failed && sqlState(err) == unknownPreparedStatement {
		c.spoiled = true // ours were dropped behind pgx's back
	}
	return c.landQueue(err)
}
