package pgxtx

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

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
		if table, err = c.qualify(st, table); err != nil {
			return err
		}
		if c.wary() { // pgx sends the rows straight after COPY, and they would overtake it
			if _, err = c.collectPrelude(st.Context(), nil); err != nil {
				return err
			}
		}
		n, err = c.pgx.CopyFrom(st.Context(), table, columns, &copySource{st: st, source: source})
		return err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

// qualify names the schema of a table if that depends on the settings, because pgx
// remembers the types of its columns by the table's name.
func (c *conn) qualify(st *engine.Statement, table pgx.Identifier) (pgx.Identifier, error) {
	if len(table) != 1 || !slices.ContainsFunc(c.tx.Settings, choosesTables) {
		return table, nil
	}
	const schemaSQL = "SELECT (pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::pg_catalog.regclass, $1::pg_catalog.regclass, 0)).object_names[1]"
	r := c.pg.ExecParams(st.Context(), schemaSQL, [][]byte{[]byte(table.Sanitize())}, nil, nil, nil).Read()
	if _, err := c.collectPrelude(st.Context(), r.Err); err != nil {
		return nil, err
	}
	return pgx.Identifier{string(r.Rows[0][0]), table[0]}, nil
}

// CopyTo is [pgconn.PgConn.CopyTo] in the unit that ctx carries. If the unit is
// stopped while w is blocked, its locks are freed by closing the connection. An
// error from w costs the connection too, as it does in pgx.
func (db *DB) CopyTo(ctx context.Context, w io.Writer, sql string) (pgconn.CommandTag, error) {
	var tag pgconn.CommandTag
	_, err := db.engine.Do(ctx, sql, func(st *engine.Statement) error {
		if w == nil {
			return errors.New("pgxtx: the writer is nil")
		}
		c, err := connFor(st, sql)
		if err == nil {
			tag, err = c.pg.CopyTo(st.Context(), copyTarget{st, w}, sql)
		}
		return err
	})
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	return tag, nil
}

// A copyTarget drops what arrives once its statement has been stopped.
type copyTarget struct {
	st *engine.Statement
	w  io.Writer
}

func (t copyTarget) Write(p []byte) (int, error) {
	if t.st.Interrupted() != nil {
		return len(p), nil
	}
	t.st.InUserCode(true)
	n, err := t.w.Write(p)
	if t.st.InUserCode(false); err != nil {
		t.st.Fail(err) // first, or the connection that pgx now closes would get the blame
	}
	return n, err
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
