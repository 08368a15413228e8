package mysqlx

import (
	"bytes"
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"time"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/writequeue"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// Queue holds a write whose result is not needed, and sends it with the unit's
// next statement, savepoint boundary or COMMIT, which saves its round trip.
// Writes keep their order, and their arguments are copied before Queue returns.
//
// If the write fails, so does the unit, and the error, which names the SQL,
// comes from the call that sent it. Writes that travel with COMMIT cannot be
// cancelled, but they end at the deadline.
//
// Only an INSERT, UPDATE, DELETE or REPLACE that returns no rows is held, and only if
// the DSN has multiStatements=true and interpolateParams=true. Anything else runs at once.
func (db *DB) Queue(ctx context.Context, query string, args ...any) error {
	if !txn.InUnit(ctx) {
		_, err := db.guard.ExecContext(ctx, query, args...)
		return err
	}
	_, err := db.engine.Do(ctx, query, func(st *engine.Statement) error {
		c := st.Conn().(*conn)
		named, err := sqlguard.Args(st, args)
		if err == nil {
			err = c.enqueue(st, query, named)
		}
		if err != nil {
			return writequeue.Failed(query, err)
		}
		return nil
	})
	return err
}

// Queued returns a handle on the same pool for code that sqlc generates:
//
//	queries := store.New(db.Queued())
//
// Inside a unit, its ExecContext of a query marked :exec is a [DB.Queue]. Its result
// is empty, and an error from the server comes from a later call or from RunInTx,
// so mark a query :execrows if its caller handles its errors. All else is as on db,
// [DB.SQL] and prepared statements included.
func (db *DB) Queued() *DB {
	queued := *db
	queued.queueExecs = true
	return &queued
}

// A queue holds writes until they join a prelude.
type queue struct {
	writes []write
	size   int // at most this many bytes, once their arguments are written in
}

type write struct {
	sql  string // as the user gave it
	body string // as it is sent
	args []driver.NamedValue
}

func (q *queue) reset() {
	clear(q.writes)
	q.writes, q.size = q.writes[:0], 0
}

// perWrite bounds what a prelude adds to each write.
const perWrite = 256

// enqueue holds a write if it can, and otherwise runs it.
func (c *conn) enqueue(st *engine.Statement, query string, args []driver.NamedValue) error {
	ctx, q := st.Context(), &c.queue
	info, err := c.scan(ctx, query)
	if err != nil {
		return err
	}
	size, ok := c.mayShare(query, info, args)
	// Without a named lock, KILL could not tell the writes from the COMMIT behind them.
	ok = ok && (c.pool.killer == nil || c.target.lock != "") && c.mode.WritesWithoutRows(query)
	body, placeholders, closed := c.mode.Closed(query)
	room := min(writequeue.MaxBytes, c.server.maxPacket/4)
	if size += perWrite; !ok || !closed || placeholders != len(args) || size > room {
		_, err := c.ExecStatement(st, query, nil, args)
		return err
	}
	if err := c.note(ctx, query, info); err != nil {
		return err
	}
	for i, arg := range args {
		switch v := arg.Value.(type) {
		case []byte:
			args[i].Value = bytes.Clone(v)
		case json.RawMessage:
			args[i].Value = json.RawMessage(bytes.Clone(v))
		}
	}
	q.writes, q.size = append(q.writes, write{query, body, args}), q.size+size
	if len(q.writes) >= writequeue.MaxWrites || q.size >= room {
		return c.Flush(ctx, st.Deadline())
	}
	return nil
}

// addWrites adds the queued writes to the prelude, each as a step.
func (c *conn) addWrites(withCommit bool) {
	f := &c.prelude
	for i, w := range c.queue.writes {
		// The gates keep the writes as a whole to the deadline, so KILL need only stop a slow one.
		c.addStep(i > 0)
		if i == 0 && withCommit {
			f.text = append(f.text, c.server.lockWrites...)
		}
		f.end()
		f.addArgs(w.args)
		f.add(c.server.prefix, w.body)
	}
}

func (c *conn) Flush(ctx context.Context, deadline time.Time) error {
	if len(c.queue.writes) == 0 {
		return nil
	}
	return c.sendOwed(ctx, deadline, "")
}

// writesLock follows the name of a session's lock, to name the one that it holds
// while writes run ahead of COMMIT.
const writesLock = "_w"

// stopWritesAtDeadline has KILL stop the writes that travel with COMMIT, which the
// engine never cancels. KILL goes by a lock that the session gives up just before
// COMMIT, and only if that is in time, so it does not meet COMMIT itself.
// The caller calls fence once it has its answer, and before it sends anything else.
func (c *conn) stopWritesAtDeadline() (fence func()) {
	if c.pool.killer == nil {
		return func() {}
	}
	const pause = 10 * time.Millisecond
	due := max(time.Until(c.tx.Deadline)+pause, c.headStart()) // the gates and the server's limit get a moment to fire
	answered, stopped := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(due, func() {
		defer close(stopped)
		ctx, cancel := context.WithDeadline(context.Background(), c.tx.Deadline.Add(c.tx.Grace))
		defer cancel()
		writes := c.target
		writes.lock += writesLock
		for wait := time.Millisecond; ctx.Err() == nil; wait = min(2*wait, 10*pause) {
			if err := c.pool.killer.kill(ctx, "KILL QUERY", writes); errors.Is(err, engine.ErrCancelInDoubt) {
				c.strayKill = true
			}
			select {
			case <-answered:
				return
			case <-time.After(wait):
			}
		}
	})
	return func() {
		if !timer.Stop() {
			close(answered)
			<-stopped
		}
	}
}
