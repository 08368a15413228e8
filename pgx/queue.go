package pgxtx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/writequeue"
	"github.com/txbound/txbound/txn/engine"
)

// Limits of [DB.Queue].
const (
	// A queue is sent at once when it reaches either of these.
	MaxQueuedWrites = writequeue.MaxWrites
	MaxQueuedBytes  = writequeue.MaxBytes

	// MaxWriteSize bounds the SQL and arguments of one queued write, in bytes.
	MaxWriteSize = 64 << 20
)

// Queue holds a write whose result is not needed, and sends it with the unit's
// next statement, savepoint boundary or COMMIT, which saves its round trip.
// Writes keep their order, and their arguments are encoded before Queue
// returns. Tracers see each lot as a batch.
//
// If the write fails, so does the unit, and the error, which names the SQL,
// comes from the call that sent it. Writes that travel with COMMIT cannot be
// cancelled, but the server ends them at the deadline.
//
// The first use of a text on a connection takes a round trip to describe it,
// and sends the writes queued before.
func (db *DB) Queue(ctx context.Context, sql string, args ...any) error {
	_, err := db.engine.Do(ctx, sql, func(st *engine.Statement) error { return connOf(st).enqueue(st, sql, args) })
	return err
}

// A queue holds encoded writes until they join a prelude.
type queue struct {
	buf     []byte
	writes  []write
	builder pgx.ExtendedQueryBuilder

	// Set only when there is a batch tracer.
	ctx   context.Context // of the first write; once they are sent, the tracer's
	batch *pgx.Batch
}

type write struct {
	sql string
	end int // in buf
}

// longQueue is where renewing the limit between writes comes to cost more than a round trip.
const longQueue = 100

func (q *queue) long() bool { return len(q.writes) >= longQueue }

// HoldsMany implements engine.Holder.
func (c *conn) HoldsMany() bool { return c.queue.long() }

func (q *queue) clear() {
	clear(q.writes)
	q.buf, q.writes, q.ctx, q.batch = emptied(q.buf), q.writes[:0], nil, nil
}

func (c *conn) enqueue(st *engine.Statement, sql string, args []any) error {
	ctx, q := st.Context(), &c.queue
	sql, args, mode, err := c.applyOptions(ctx, sql, args)
	if err != nil {
		return err
	}
	info, err := c.scan(sql)
	if err != nil {
		return err
	}
	if err := c.encode(st, mode, c.inSchemas(sql, info), args); err != nil {
		return writequeue.Failed(sql, err)
	}
	if _, ok := c.config.Tracer.(pgx.BatchTracer); ok {
		if q.batch == nil {
			q.ctx, q.batch = ctx, new(pgx.Batch)
		}
		q.batch.Queue(sql, slices.Clone(args)...)
	}
	if len(q.writes) >= MaxQueuedWrites || len(q.buf) >= MaxQueuedBytes {
		return c.Flush(ctx, st.Deadline())
	}
	return nil
}

// encode adds a write to the queue. Arguments that do not fit a remembered
// description get a fresh one, since a column's type may have changed.
func (c *conn) encode(st *engine.Statement, mode pgx.QueryExecMode, sql string, args []any) error {
	add := func(sd *pgconn.StatementDescription) error {
		st.InUserCode(slices.ContainsFunc(args, sqlguard.IsValuer))
		defer st.InUserCode(false)
		return c.queue.add(c.pgx, sd, sql, args)
	}
	remembered := c.prepared.bySQL[sql]
	sd, err := c.describe(st, mode, sql)
	if err != nil {
		return err
	}
	if err = add(sd); err == nil || sd == nil || sd != remembered {
		return err
	}
	// Writes in the queue may use the old statement, so they go before it is closed.
	if err := c.Flush(st.Context(), st.Deadline()); err != nil {
		return err
	}
	c.prepared.evict(sql)
	fresh, describeErr := c.describe(st, mode, sql)
	if describeErr != nil || slices.Equal(fresh.ParamOIDs, sd.ParamOIDs) {
		return cmp.Or(describeErr, err)
	}
	return add(fresh)
}

// applyOptions consumes the options that pgx's Exec takes before its arguments.
func (c *conn) applyOptions(ctx context.Context, sql string, args []any) (string, []any, pgx.QueryExecMode, error) {
	mode := c.config.DefaultQueryExecMode
	var rewriter pgx.QueryRewriter
	for ; len(args) > 0; args = args[1:] {
		if m, ok := args[0].(pgx.QueryExecMode); ok {
			mode = m
		} else if r, ok := args[0].(pgx.QueryRewriter); ok {
			rewriter = r
		} else {
			break
		}
	}
	if rewriter == nil {
		return sql, args, mode, nil
	}
	rewritten, args, err := rewriter.RewriteQuery(ctx, c.pgx, sql, args)
	if err != nil {
		err = writequeue.Failed(sql, err)
	}
	return rewritten, args, mode, err
}

// add encodes a write. Without a description its arguments go as text.
func (q *queue) add(conn *pgx.Conn, sd *pgconn.StatementDescription, sql string, args []any) error {
	if len(args) > math.MaxUint16 {
		return fmt.Errorf("it has %d arguments; the limit is %d", len(args), math.MaxUint16)
	}
	if err := q.builder.Build(conn.TypeMap(), sd, args); err != nil {
		return err
	}
	defer func() { _ = q.builder.Build(nil, nil, nil) }() // lets go of large values
	size := len(sql)
	for _, v := range q.builder.ParamValues {
		size += len(v)
	}
	if size > MaxWriteSize {
		return fmt.Errorf("it has %d bytes; the limit is %d, so use Exec", size, MaxWriteSize)
	}
	if sd == nil {
		sd = &pgconn.StatementDescription{SQL: sql}
	}
	q.buf = appendExecution(q.buf, sd, q.builder.ParamFormats, q.builder.ParamValues)
	q.writes = append(q.writes, write{sql: sql, end: len(q.buf)})
	return nil
}

// addQueue adds the queued writes to the prelude, and then the given setting, if any.
// Each gets a fresh limit, unless they are many and can be cancelled as a batch is.
func (c *conn) addQueue(deadline time.Time, setting string) {
	f, q := &c.prelude, &c.queue
	start := 0
	for i, w := range q.writes {
		if i > 0 && (!q.long() || setting == lockTimeout) {
			c.addRemainder(statementTimeout, deadline)
		}
		f.buf, f.steps = append(f.buf, q.buf[start:w.end]...), append(f.steps, step(i))
		start = w.end
	}
	if setting != "" {
		c.addRemainder(setting, deadline)
	}
	if tracer, ok := c.config.Tracer.(pgx.BatchTracer); ok {
		f.tags = []string{}
		q.ctx = tracer.TraceBatchStart(q.ctx, c.pgx, pgx.TraceBatchStartData{Batch: q.batch})
	}
}

// finishQueue empties the queue once its prelude has been answered, with err. If a
// queued write caused err, the error that it returns names that write.
func (c *conn) finishQueue(err error) error {
	f, q := &c.prelude, &c.queue
	if len(q.writes) == 0 {
		return err
	}
	defer q.clear()
	if f.tags != nil {
		c.traceQueue(err)
	}
	if err == nil || !f.failed || f.done >= len(f.steps) {
		return err
	}
	switch s := f.steps[f.done]; s {
	case stepCommand, stepBegin, stepRelease, stepSavepoint:
		return err
	case stepRemainder:
		c.server.clock = clock{} // the server's clock may have been set
		return fmt.Errorf("renewing the time limit between queued writes: %w", err)
	default:
		c.prepared.evict(q.writes[s].sql) // its description may be out of date
		return writequeue.Failed(strings.TrimSuffix(q.writes[s].sql, c.schemas), err)
	}
}

func (c *conn) traceQueue(err error) {
	f, q := &c.prelude, &c.queue
	tracer := c.config.Tracer.(pgx.BatchTracer)
	var batchErr error
	for i, s := range f.steps {
		if s < 0 {
			continue
		}
		query := q.batch.QueuedQueries[s]
		data := pgx.TraceBatchQueryData{SQL: query.SQL, Args: query.Arguments, ReadStartTime: time.Now()}
		if i < f.done {
			data.CommandTag = pgconn.NewCommandTag(f.tags[i])
		} else if batchErr = err; err == nil {
			batchErr = errors.New("no reply")
		}
		data.Err = batchErr
		tracer.TraceBatchQuery(q.ctx, c.pgx, data)
		if batchErr != nil {
			break
		}
	}
	tracer.TraceBatchEnd(q.ctx, c.pgx, pgx.TraceBatchEndData{Err: batchErr})
}
