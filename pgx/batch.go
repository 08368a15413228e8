package pgxtx

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// SendBatch is [pgx.Conn.SendBatch] in the unit that ctx carries. The batch is
// one statement: it is stopped as a whole at the deadline.
func (db *DB) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	r := &batch{BatchResults: failedBatch}
	r.st, r.err = db.engine.Do(ctx, "a batch", func(st *engine.Statement) error {
		if b == nil {
			return errors.New("pgxtx: the batch is nil")
		}
		// pgx gets a copy with no callbacks. They are application code, which must
		// not run with the statement locked, nor on the goroutine that stops it.
		c := connOf(st)
		r.queries = b.QueuedQueries
		bare := make([]pgx.QueuedQuery, len(r.queries))
		r.bare.QueuedQueries = make([]*pgx.QueuedQuery, len(bare))
		var info sqlscan.Info
		var text string
		for i, q := range r.queries {
			if i == 0 || q.SQL != r.queries[i-1].SQL {
				var err error
				if info, err = c.scan(q.SQL); err != nil {
					return err
				}
				text = c.inSchemas(q.SQL, info)
			}
			if q.Fn != nil {
				r.callbacksEnd = int64(i + 1)
			}
			bare[i].SQL, bare[i].Arguments = text, q.Arguments
			if len(q.Arguments) > 0 && rewrites(q.Arguments[0]) {
				bare[i].SQL, bare[i].Arguments = c.callInSchemas(q.SQL, info, q.Arguments)
			}
			r.bare.QueuedQueries[i] = &bare[i]
		}
		// The limit restarts for each query, so it takes a cancel to end them all.
		err := c.sendAhead(st.Context(), st.Deadline())
		if err == nil && c.config.DefaultQueryExecMode == pgx.QueryExecModeExec {
			// In this mode pgx writes a batch past the wire, so the prelude goes alone.
			_, err = c.collectPrelude(st.Context(), nil)
		}
		if err != nil {
			return err
		}
		r.inner = c.pgx.SendBatch(st.Context(), &r.bare)
		st.Keep((*batchCloser)(r))
		return nil
	})
	return r
}

// batch implements pgx.BatchResults.
type batch struct {
	pgx.BatchResults                   // failedBatch
	st               *engine.Statement // nil if it was never sent
	err              error             // why not
	queries          []*pgx.QueuedQuery
	callbacksEnd     int64 // the results from here on have none
	bare             pgx.Batch
	read             atomic.Int64          // results taken so far
	refusal          atomic.Pointer[error] // the error of a callback, which Close keeps returning

	// Guarded by the statement's lock, until that has ended.
	inner pgx.BatchResults
	last  *cursor
	taken int         // how many results inner has given
	held  []*heldRows // the rest of them, if the batch has made way for another statement
}

// next takes the next result, having closed the one before. It calls live for one
// that comes from the connection, and otherwise returns it.
func (b *batch) next(live func() error) (*heldRows, error) {
	b.read.Add(1)
	if b.st == nil {
		return nil, b.err
	}
	open, err := b.st.Read(func() (bool, error) {
		if err := b.closeLast(); err != nil {
			return false, err
		}
		b.taken++
		return true, live()
	})
	switch {
	case open || err != nil:
		return nil, err
	case len(b.held) == 0:
		return nil, errors.New("batch already closed")
	}
	held := b.held[0]
	b.held = b.held[1:]
	return held, nil
}

func (b *batch) closeLast() error {
	last := b.last
	if b.last = nil; last == nil {
		return nil
	}
	return last.Close()
}

func (b *batch) Exec() (tag pgconn.CommandTag, _ error) {
	held, err := b.next(func() (err error) {
		tag, err = b.inner.Exec()
		return err
	})
	if held != nil {
		tag = held.tag
	}
	return tag, err
}

// open makes c the cursor of the next result, and then calls opened.
func (b *batch) open(c *cursor, opened func()) {
	c.inBatch = true
	held, err := b.next(func() (err error) {
		if c.inner, err = b.inner.Query(); err == nil {
			c.st, b.last = b.st, c
			opened()
		}
		return err
	})
	if c.err = err; held != nil {
		c.st, c.inner, c.state = b.st, held, cursorHeld
		opened()
	}
}

func (b *batch) Query() (pgx.Rows, error) {
	r := &rows{Rows: failedRows}
	b.open(&r.cursor, r.describe)
	return r, r.err
}

func (b *batch) QueryRow() pgx.Row {
	c := new(cursor)
	b.open(c, func() {})
	return (*row)(c)
}

// errCallback fails the unit in place of a callback's own error, which may be a
// conflict or the like from some other connection.
var errCallback = errors.New("a callback of the batch failed")

// Close runs the callbacks of the results not yet read, as pgx does.
func (b *batch) Close() error {
	if b.st == nil {
		return b.err
	}
	var failed error
	for i := b.read.Load(); failed == nil && i < b.callbacksEnd; i = max(i+1, b.read.Load()) {
		if fn := b.queries[i].Fn; fn != nil {
			failed = fn(b)
		} else {
			_, failed = b.Exec()
		}
	}
	b.read.Store(int64(len(b.queries)))
	if failed != nil {
		b.refusal.Store(&failed)
		if !errors.Is(failed, pgx.ErrNoRows) {
			if _, err := b.st.Read(func() (bool, error) { return false, errCallback }); err == nil {
				b.st.Fail(errCallback) // its results were held
			}
		}
	}
	err := b.st.Close()
	//nolint:errorlint // wrapped, it is a stop's error, which comes first
	if first := b.refusal.Load(); first != nil && (err == nil || err == errCallback || errors.Is(*first, err)) {
		return *first
	}
	return err
}

// Tx is nil: a batch cannot begin a transaction inside a unit.
func (*batch) Tx() pgx.Tx { return nil }

// A batchCloser closes a batch for the engine, without running its callbacks.
type batchCloser batch

func (c *batchCloser) Close() error { return cmp.Or((*batch)(c).closeLast(), c.inner.Close()) }

// Buffer implements engine.Bufferer.
func (c *batchCloser) Buffer(limit int) error {
	if c.last != nil {
		if err := c.last.hold(&limit); err != nil {
			return err
		}
	}
	for ; c.taken < len(c.queries); c.taken++ {
		live, err := c.inner.Query()
		if err != nil {
			return err
		}
		held, err := hold(live, &limit)
		if err != nil {
			return err
		}
		c.held = append(c.held, held)
	}
	return nil
}
