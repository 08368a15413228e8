package mysqlx

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/internal/writequeue"
)

// A prelude is the statements that a session owes the server: the limits, the start of
// the transaction, savepoints and queued writes. If the DSN has multiStatements and
// interpolateParams they go as one text, with the next statement or COMMIT at its end.
// Otherwise they go one by one.
//
// The server stops at the first error, and the driver does not say which statement
// had it. So the text numbers its steps in @txbound_step, which is read after an
// error. The numbers never repeat, so one left by an earlier prelude misleads nobody.
type prelude struct {
	text  []byte
	args  []driver.NamedValue
	parts []part

	restores  bool  // its last statement restores the session, and is left out if they go one by one
	starts    bool  // it starts the transaction
	firstStep int64 // that of its first write, or else the one after its savepoints; 0 if it has none
}

// A part is where one statement ends, in a prelude's text and arguments.
type part struct{ text, args int }

// separator's line break ends any comment at the end of the statement before it.
const separator = "\n;"

// end makes a statement of what has been appended since the last one.
func (f *prelude) end() {
	f.parts = append(f.parts, part{len(f.text), len(f.args)})
	f.text = append(f.text, separator...)
}

func (f *prelude) add(words ...string) {
	for _, w := range words {
		f.text = append(f.text, w...)
	}
	f.end()
}

// addArgs adds the arguments of the statement that is being appended.
func (f *prelude) addArgs(args []driver.NamedValue) {
	for _, arg := range args {
		f.args = append(f.args, driver.NamedValue{Ordinal: len(f.args) + 1, Value: arg.Value})
	}
}

// maxKeptBuffer is the most memory that an idle session keeps for its preludes.
const maxKeptBuffer = 16 << 10

func (f *prelude) reset() {
	if cap(f.text) > maxKeptBuffer {
		*f = prelude{}
	}
	clear(f.args[:cap(f.args)])
	*f = prelude{text: f.text[:0], args: f.args[:0], parts: f.parts[:0]}
}

// tryFlags finds out whether the DSN lets statements share a round trip. Only trying
// tells that of a connector. Without interpolateParams, the driver sends nothing.
func (s *session) tryFlags(ctx context.Context) error {
	_, err := s.driverConn.ExecContext(ctx, "SET @txbound_step=?; DO 0", []driver.NamedValue{{Ordinal: 1, Value: s.step}})
	if s.hasFlags = err == nil; isLost(err) || ctx.Err() != nil {
		return err
	}
	return nil
}

// minPacket is the least max_allowed_packet that leaves room for our own statements.
const minPacket = 64 << 10

// canShareTrips reports whether statements may share a round trip now.
func (s *session) canShareTrips() bool {
	return s.hasFlags && !s.mode.unreadable && s.server.maxPacket >= minPacket
}

// inlineSize bounds the bytes that a statement takes once the driver has written args
// into it. It returns false if the driver might refuse one of them.
func inlineSize(query string, args []driver.NamedValue) (size int, ok bool) {
	const perArg = 32
	for _, arg := range args {
		switch v := arg.Value.(type) {
		case nil, int64, uint64, float64, bool:
		case string:
			size += 2 * len(v)
		case []byte:
			size += 2 * len(v)
		case json.RawMessage:
			size += 2 * len(v)
		case time.Time:
			if year := v.Year(); !v.IsZero() && (year < 2 || year > 9998) {
				return 0, false
			}
		default:
			return 0, false
		}
		if arg.Name != "" {
			return 0, false
		}
	}
	return len(query) + size + perArg*len(args), true
}

// addStep starts a statement that numbers the next step. The caller ends it. If it is
// a gate, it fails once the deadline has passed, by an overflow, which is an error in
// any sql_mode.
func (c *conn) addStep(gate bool) {
	f := &c.prelude
	c.step++
	c.changes.ownSets++
	if f.firstStep == 0 {
		f.firstStep = c.step
	}
	f.text = strconv.AppendInt(append(f.text, "SET @txbound_step="...), c.step, 10)
	if gate {
		f.text = append(f.text, "+0*(~0+(@@timestamp>=@txbound_deadline))"...)
	}
}

var errLate = errors.New("mysqlx: the deadline passed on the server before the queued writes were done")

// addHeld adds the savepoints and writes that have been held back. If a statement is to
// follow them, a last step tells its errors from theirs.
func (c *conn) addHeld(followed bool) {
	f := &c.prelude
	for _, name := range c.savepoints {
		f.add("SAVEPOINT ", name)
	}
	c.addWrites(false)
	if len(c.queue.writes) > 0 && followed || len(c.queue.writes) == 0 && len(c.savepoints) > 0 {
		c.addStep(false)
		f.end()
	}
}

// unsent reports whether the driver has declined a text, and sent none of it.
func unsent(err error) bool {
	return errors.Is(err, driver.ErrSkip) || errors.Is(err, mysql.ErrPktTooLarge)
}

// fits reports whether the prelude, and size bytes more, may go as one text.
func (c *conn) fits(size int) bool {
	return c.canShareTrips() && len(c.prelude.text)+c.queue.size+size < c.server.maxPacket-1024
}

// headStart is how long KILL spares the prelude's text, so that statements which do not
// wait can all end. A KILL that falls between two of them makes either server drop the
// rest but still announce another result. The driver waits for that until Grace ends.
func (c *conn) headStart() time.Duration {
	return min(5*time.Millisecond+time.Duration(len(c.prelude.parts))*50*time.Microsecond, c.tx.Grace/4)
}

var processStart = time.Now()

// spare precedes sending the prelude as one text.
func (c *conn) spare() { c.sparedUntil.Store(int64(time.Since(processStart) + c.headStart())) }

func (c *conn) isSpared() bool { return int64(time.Since(processStart)) < c.sparedUntil.Load() }

// sendPrelude sends the prelude, if it has any statements, and leaves it for finishPrelude.
func (c *conn) sendPrelude(ctx context.Context) error {
	f := &c.prelude
	if len(f.parts) > 1 && c.fits(0) {
		c.spare()
		result, err := c.driverConn.ExecContext(c.bind(ctx), c.texts.join(f.text[:len(f.text)-len(separator)]), f.args)
		if all, ok := result.(mysql.Result); ok && err == nil && f.firstStep != 0 && len(all.AllRowsAffected()) < len(f.parts) {
			return errors.New("mysqlx: the server or a proxy did not answer every statement of a text")
		}
		if !unsent(err) {
			return err
		}
	}
	if f.restores {
		f.parts, f.restores = f.parts[:len(f.parts)-1], false
	}
	var from part
	for _, to := range f.parts {
		query := c.texts.join(f.text[from.text:to.text])
		err := c.execWith(c.bind(ctx), query, f.args[from.args:to.args])
		if number(err) == errNotPreparable && strings.HasPrefix(query, startSQL) {
			err = c.startByDriver(ctx)
		}
		if err != nil {
			return err
		}
		from = part{to.text + len(separator), to.args}
	}
	return nil
}

// finishPrelude takes note of how far the prelude got, given its error, and returns that error
// with the name of the queued write that caused it. It also reports whether the
// server surely stopped short of the statement that followed the writes.
func (c *conn) finishPrelude(ctx context.Context, err error) (short bool, _ error) {
	f, writes := &c.prelude, c.queue.writes
	if len(f.parts) == 0 {
		return false, err
	}
	defer f.reset()
	defer c.queue.reset()
	err = c.used(err)
	c.sparedUntil.Store(0)
	// ownSets counts steps that never ran, which could hide as many of a procedure's SETs.
	c.changes.permanent = c.changes.permanent || err != nil && c.changes.countersBefore != nil && len(writes) > 0
	prepared := err == nil // all that comes before the writes has run
	if err != nil && f.firstStep != 0 {
		if number(err) == errOutOfRange && strings.Contains(err.Error(), "txbound_deadline") {
			short, err = true, errLate
		}
		if step, ok := c.readStep(ctx); !ok {
			c.end() // nothing tells which savepoints are set
		} else if i := int(step - f.firstStep); i < len(writes) {
			if short, prepared = true, i >= 0; prepared {
				err = writequeue.Failed(writes[i].sql, err)
			}
		} else {
			prepared = true
		}
	}
	if !prepared {
		c.stamp.Deadline = time.Time{}
		return short, err
	}
	if c.savepoints = c.savepoints[:0]; f.starts {
		c.state, c.needsStart = open, false
	}
	return short, err
}

// readStep asks for the number of the last step that began.
func (c *conn) readStep(ctx context.Context) (step int64, ok bool) {
	for try := 0; try < 5 && c.works(); try++ { // a KILL or a limit that was due may hit it
		answer, _ := c.read(ctx, "SELECT 'step', CAST(@txbound_step AS BINARY) LIMIT 1")
		if step, err := strconv.ParseInt(answer["step"], 10, 64); err == nil {
			return step, true
		}
	}
	return 0, false
}

// sendOwed sends all that must precede query, in round trips of its own.
func (c *conn) sendOwed(ctx context.Context, deadline time.Time, query string) error {
	if err := c.addLimits(deadline, query); err != nil {
		return err
	}
	c.addHeld(false)
	_, err := c.finishPrelude(ctx, c.sendPrelude(ctx))
	return err
}
