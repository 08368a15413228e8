package pgxtx

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/txn"
)

// CopyFrom is [pgx.Conn.CopyFrom] in the unit that ctx carries. If the unit is
// stopped while source is blocked, its locks are freed by closing the
// connection, and CopyFrom returns when source does.
func (db *DB) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	var n int64
	_, err := db.engine.Do(ctx, func(st *txn.Statement) (err error) {
		if source == nil {
			return errors.New("pgxtx: the copy source is nil")
		}
		c := connOf(st)
		if err := c.precede(st.Context(), st.Deadline()); err != nil {
			return err
		}
		guarded := &copySource{st: st, source: source}
		c.source.Store(guarded)
		defer c.source.Store(nil)
		n, err = c.pgx.CopyFrom(st.Context(), table, columns, guarded)
		return err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

// A copySource ends a copy when its statement is stopped. pgx calls it on a
// goroutine of its own.
type copySource struct {
	st     *txn.Statement
	source pgx.CopyFromSource
	inside atomic.Bool // source is running

	values    []any
	valuesErr error
	stopped   error
}

func (s *copySource) Next() bool {
	s.inside.Store(true)
	s.stopped = s.st.Interrupted()
	more := s.stopped == nil && s.source.Next()
	if more {
		s.values, s.valuesErr = s.source.Values()
	}
	s.inside.Store(false)
	return more
}

func (s *copySource) Values() ([]any, error) { return s.values, s.valuesErr }

func (s *copySource) Err() error {
	if s.stopped != nil {
		return s.stopped
	}
	return s.source.Err()
}

// sourcePatience is how long a stopped copy waits for its source to return.
const sourcePatience = 3 * time.Millisecond

// stalled reports whether the source of a stopped copy is failing to return.
func (s *copySource) stalled() bool {
	if s.inside.Load() {
		time.Sleep(sourcePatience)
	}
	return s.inside.Load()
}
