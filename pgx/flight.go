package pgxtx

import (
	"context"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A flight is a run of our own statements, encoded for the extended protocol
// with no Sync among them. After an error the server skips all that precedes
// the next Sync, so a statement that follows a failed BEGIN never autocommits.
//
// It either rides ahead of a pgx call (see wire) or takes a trip of its own.
type flight struct {
	buf   []byte
	steps []step // one for each statement

	done    int  // how many steps the server has completed
	failed  bool // the next one got an error
	tracing bool // keep tags
	tags    []string
}

// A step is the index of a queued write, or one of these.
type step int

const (
	stepCommand step = -1 - iota
	stepRemainder
)

// keptBuffer is the largest buffer that an idle connection holds on to.
const keptBuffer = 64 << 10

// emptied returns buf for reuse.
func emptied(buf []byte) []byte {
	if cap(buf) > keptBuffer {
		return nil
	}
	return buf[:0]
}

func (f *flight) empty() bool { return len(f.steps) == 0 }

func (f *flight) reset() { *f = flight{buf: emptied(f.buf), steps: f.steps[:0]} }

// command adds a statement with no parameters, given in pieces. It writes Parse
// by hand because joining them would allocate on every unit.
func (f *flight) command(sql ...string) {
	start := len(f.buf)
	f.buf = append(f.buf, 'P', 0, 0, 0, 0, 0) // length, and no name
	for _, piece := range sql {
		f.buf = append(f.buf, piece...)
	}
	f.buf = append(f.buf, 0, 0, 0) // end of text, and no parameter types
	binary.BigEndian.PutUint32(f.buf[start+1:], uint32(len(f.buf)-start-1))
	f.buf = append(f.buf, bindAndExecute...)
	f.steps = append(f.steps, stepCommand)
}

var (
	execute, _        = new(pgproto3.Execute).Encode(nil)
	syncMessage, _    = new(pgproto3.Sync).Encode(nil)
	bindAndExecute, _ = new(pgproto3.Execute).Encode(func() []byte { b, _ := new(pgproto3.Bind).Encode(nil); return b }())
)

// set adds a SET LOCAL. Unlike set_config it does not take the snapshot.
func (f *flight) set(setting string, ms int64) {
	var digits [20]byte
	f.command("SET LOCAL ", setting, " = ", string(strconv.AppendInt(digits[:0], ms, 10)))
}

// appendExecution encodes one run of a statement, parsing it first unless it is
// prepared under a name. The caller keeps to the protocol's limits on size and
// count, which are all that can make encoding fail.
func appendExecution(buf []byte, sd *pgconn.StatementDescription, formats []int16, args [][]byte) []byte {
	if sd.Name == "" {
		buf, _ = (&pgproto3.Parse{Query: sd.SQL, ParameterOIDs: sd.ParamOIDs}).Encode(buf)
	}
	buf, _ = (&pgproto3.Bind{PreparedStatement: sd.Name, ParameterFormatCodes: formats, Parameters: args}).Encode(buf)
	return append(buf, execute...)
}

// complete records the server's tag for the next step.
func (f *flight) complete(tag []byte) {
	f.done++
	if f.tracing {
		f.tags = append(f.tags, string(tag))
	}
}

// Encode, Decode and Frontend make a flight a pgproto3.FrontendMessage.
func (f *flight) Encode(dst []byte) ([]byte, error) { return append(dst, f.buf...), nil }
func (*flight) Decode([]byte) error                 { return nil }
func (*flight) Frontend()                           {}

// trip sends the flight by itself.
func (c *conn) trip(ctx context.Context) error {
	_, err := c.exchange(ctx)
	return c.land(err)
}

// A reply is what the server said to a trip.
type reply struct {
	ready        bool // it answered in full
	committed    bool // it gave the COMMIT tag
	unreplicated bool // it warned that it had stopped waiting for a standby
}

// exchange sends the flight with a Sync and reads the reply. The error is the
// first that the server sent, or else the connection's.
func (c *conn) exchange(ctx context.Context) (r reply, err error) {
	f := &c.flight
	f.buf, c.dirty = append(f.buf, syncMessage...), true

	// A pipeline is pgconn's way to write while it reads in the background, which
	// keeps a large flight from deadlocking against its own replies.
	p := c.pg.StartPipeline(ctx)
	if !c.pg.IsClosed() {
		c.pg.Frontend().Send(f)
	}
	err = p.Flush()
	if closeErr := p.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		c.spoiled = true
		return r, err
	}

	for !r.ready {
		msg, readErr := c.pg.ReceiveMessage(ctx)
		if readErr != nil {
			if c.spoiled = true; err == nil {
				err = readErr
			}
			break
		}
		switch msg := msg.(type) {
		case *pgproto3.CommandComplete:
			r.committed = string(msg.CommandTag) == "COMMIT"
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
			r.ready = f.failed || f.done >= len(f.steps)
			c.dirty = !r.ready || msg.TxStatus != idle
		}
	}
	return r, err
}

// land accounts for a flight that is over, whose trip or pgx call came to err.
func (c *conn) land(err error) error {
	f := &c.flight
	defer f.reset()
	c.begun = c.begun || f.done > 0 // BEGIN, if it is owed, is the first step
	if f.done < len(f.steps) {
		c.limitFor = time.Time{}
	}
	if f.failed && sqlState(err) == unknownPreparedStatement {
		c.spoiled = true // ours were dropped behind pgx's back
	}
	return c.landQueue(err)
}
