package pgxtx

import (
	"bytes"
	"cmp"
	"database/sql"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/txbound/txbound/txn/engine"
)

var errRowsClosed = errors.New("rows is closed")

// A cursor is pgx's rows under a statement's lock. The engine may close them,
// and lend the connection out, between any two calls, so nothing that points
// into the connection's buffers is ever handed to the reader.
type cursor struct {
	st    *engine.Statement // nil if there never were any rows
	err   error             // why not
	inner pgx.Rows

	// In a batch the statement outlives each of its results.
	inBatch bool
	state   cursorState // guarded by the statement's lock, until that has ended
}

type cursorState uint8

const (
	cursorLive      cursorState = iota
	cursorHeld                  // inner is heldRows
	cursorAbandoned             // closed by the reader, with rows left for the engine to skip or cancel
	cursorClosed
)

// query sends a query for its rows to be read through c.
func (c *cursor) query(st *engine.Statement, sql string, args []any) error {
	conn := connOf(st)
	text, args, err := conn.startCall(st, sql, args)
	if err != nil {
		return err
	}
	if c.inner, err = conn.pgx.Query(st.Context(), text, args...); err != nil {
		return err
	}
	st.Keep(c)
	return nil
}

// Close closes the live rows for the engine, which holds the statement.
func (c *cursor) Close() error {
	if c.state == cursorHeld {
		return nil
	}
	c.inner.Close()
	c.state = cursorClosed
	return c.inner.Err()
}

// Buffer implements engine.Bufferer.
func (c *cursor) Buffer(limit int) error { return c.hold(&limit) }

func (c *cursor) hold(room *int) error {
	if c.state != cursorLive {
		return nil
	}
	held, err := hold(c.inner, room)
	if err == nil {
		c.inner, c.state = held, cursorHeld
	}
	return err
}

// read calls step if the rows are open, and closes them if it returns false. It
// reports whether they still are, and their error.
func (c *cursor) read(step func() bool) (open bool, err error) {
	if c.st == nil {
		return false, c.err
	}
	live, err := c.st.Read(func() (bool, error) {
		if c.state != cursorLive {
			return true, nil
		}
		if open = step(); open {
			return true, nil
		}
		return c.inBatch, c.Close()
	})
	if live || err != nil || c.state == cursorAbandoned {
		return open, err
	}
	if c.state == cursorHeld && !step() {
		c.inner.Close()
		if c.state, c.err = cursorClosed, c.inner.Err(); c.err != nil {
			c.st.Fail(c.err)
		}
	}
	return c.state == cursorHeld, c.err
}

// scan scans the current row, and reports whether that worked: an error is also
// the rows'. The caller holds the statement.
func (c *cursor) scan(dest []any) bool {
	for _, d := range dest {
		switch d.(type) {
		case *int, *int32, *int64, *string, *bool, *float64: // common types skip the slower tests below
		case *pgtype.DriverBytes, sql.Scanner, pgx.RowScanner:
			return c.scanUserType(dest)
		}
	}
	return c.inner.Scan(dest...) == nil
}

// scanUserType is for destinations that run application code or borrow bytes.
func (c *cursor) scanUserType(dest []any) bool {
	c.st.InUserCode(true)
	defer c.st.InUserCode(false)
	err := c.inner.Scan(dest...)
	for _, d := range dest {
		if b, ok := d.(*pgtype.DriverBytes); ok && b != nil {
			*b = bytes.Clone(*b)
		}
	}
	return err == nil
}

// row implements pgx.Row.
type row cursor

func (r *row) Scan(dest ...any) error {
	result := pgx.ErrNoRows
	_, err := (*cursor)(r).read(func() bool {
		if slices.ContainsFunc(dest, func(d any) bool { _, ok := d.(*pgtype.DriverBytes); return ok }) {
			result = errors.New("cannot scan into *pgtype.DriverBytes from QueryRow")
		} else if r.inner.Next() {
			result = nil
			(*cursor)(r).scan(dest)
		}
		return false
	})
	return cmp.Or(err, result)
}

// rows implements pgx.Rows.
type rows struct {
	pgx.Rows // failedRows
	cursor
	fields []pgconn.FieldDescription
	few    [6]pgconn.FieldDescription // backs fields, so that most queries need no allocation
	raw    [][]byte
	rawBuf []byte
}

// Our rows and batches embed these, so that a method which a later pgx adds compiles
// and fails. On the live results it could race with the engine closing them.
var (
	failedBatch   = pgx.FailedBatchResults(new(pgx.Batch), errors.New("pgxtx: this method of pgx needs a later txbound"))
	failedRows, _ = failedBatch.Query()
)

// describe copies the field descriptions. The caller holds the statement.
func (r *rows) describe() {
	if fields := r.inner.FieldDescriptions(); fields != nil {
		r.fields = append(r.few[:0], fields...)
	}
}

func (r *rows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }

func (r *rows) Close() {
	if r.st != nil && !r.inBatch {
		_ = r.st.Skip(func() (bool, error) {
			r.state = cursorAbandoned
			return r.inner.Next(), nil
		})
	}
	_, _ = r.read(func() bool { return false })
}

func (r *rows) Err() error {
	_, err := r.read(func() bool { return true })
	return err
}

func (r *rows) Next() bool {
	open, _ := r.read(func() bool { return r.inner.Next() })
	return open
}

func (r *rows) Scan(dest ...any) error {
	return decoded(r.read(func() bool { return r.scan(dest) }))
}

func (r *rows) Values() (values []any, _ error) {
	err := decoded(r.read(func() bool {
		var err error
		values, err = r.inner.Values()
		return err == nil
	}))
	return values, err
}

// decoded is the error of decoding a row, given the state of the rows afterwards.
func decoded(open bool, err error) error {
	if !open && err == nil {
		return errRowsClosed
	}
	return err
}

// RawValues is valid until the next call of Next, as with pgx.
func (r *rows) RawValues() (values [][]byte) {
	_, _ = r.read(func() bool {
		r.raw, r.rawBuf = r.raw[:0], r.rawBuf[:0]
		for _, v := range r.inner.RawValues() {
			if len(v) > 0 {
				r.rawBuf = append(r.rawBuf, v...)
				v = r.rawBuf[len(r.rawBuf)-len(v) : len(r.rawBuf) : len(r.rawBuf)]
			}
			r.raw = append(r.raw, v)
		}
		values = r.raw
		return true
	})
	return values
}

func (r *rows) CommandTag() (tag pgconn.CommandTag) {
	if r.st == nil {
		return tag
	}
	ask := func() (bool, error) {
		if r.state == cursorClosed {
			tag = r.inner.CommandTag()
		}
		return true, nil
	}
	if live, _ := r.st.Read(ask); !live {
		_, _ = ask()
	}
	return tag
}

// Conn is nil once the rows are closed or held in memory, since the connection may have moved on.
func (r *rows) Conn() (conn *pgx.Conn) {
	_, _ = r.read(func() bool {
		conn = r.inner.Conn()
		return true
	})
	return conn
}

func (r *rows) TypeMap() *pgtype.Map {
	var types *pgtype.Map
	if open, _ := r.read(func() bool { types = r.inner.TypeMap(); return true }); open {
		return types
	}
	return pgtype.NewMap()
}
