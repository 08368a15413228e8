package pgxtx

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/txn/engine"
)

// CopyFrom is [pgx.Conn.CopyFrom] in the unit that ctx carries. If the unit is
// stopped while source is blocked, its locks are freed by closing the
// connection, and CopyFrom returns when source does.
func (db *DB) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	var n int64
	_, err := db.engine.Do(ctx, "COPY", func(st *engine.Statement) (err error) {
		if source == nil {
			return errors.New("pgxtx: the copy source is nil")
		}
		c := connOf(st)
		if err := c.sendAhead(st.Context(), st.Deadline()); err != nil {
			return err
		}
		n, err = c.pgx.CopyFrom(st.Context(), table, columns, &copySource{st: st, source: source})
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
	st     *engine.Statement
	source pgx.CopyFromSource

	values    []any
	valuesErr error
	stopped   error
}

func (s *copySource) Next() bool {
	if s.stopped = s.st.Interrupted(); s.stopped != nil {
		return false
	}
	s.st.InUserCode(true)
	defer s.st.InUserCode(false)
	more := s.source.Next()
	if more {
		s.values, s.valuesErr = s.source.Values()
	}
	return more
}

func (s *copySource) Values() ([]any, error) { return s.values, s.valuesErr }

func (s *copySource) Err() error {
	if s.stopped != nil {
		return s.stopped
	}
	return s.source.Err()
}
