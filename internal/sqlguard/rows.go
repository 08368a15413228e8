package sqlguard

import (
	"cmp"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"

	"github.com/txbound/txbound/txn/engine"
)

// rows are the driver's rows under a statement's lock. Some or all of them may have
// been read ahead, into held.
type rows struct {
	st         *engine.Statement
	inner      driver.Rows
	freshBytes bool // see Driver

	// Only the reader uses these.
	names   []string
	buffers *buffers // nil until a row needs them

	// Guarded by the statement's lock, until it has ended.
	held      []resultSet  // the first is the reader's; if inner is not spent, it is in the last
	spent     bool         // inner has nothing more to give
	more      bool         // inner has moved on to a result set that the reader has yet to ask for
	abandoned bool         // the reader has closed them
	types     []columnType // of the set that inner is in or, if more is set, has just left; nil until needed
	skipped   []driver.Value
	few       [8]driver.Value // backs skipped, unless a row is wider
}

// read calls step with the statement locked or, once it has ended well, for what is held.
func (r *rows) read(step func() error) (stepErr error) {
	called := false
	_, err := r.st.Read(func() (bool, error) {
		if called, stepErr = true, step(); stepErr != nil && !isEOF(stepErr) {
			return false, stepErr
		}
		return !r.spent, nil
	})
	switch {
	case err != nil:
		return final(err)
	case called:
		return stepErr
	case r.held == nil:
		return io.EOF
	}
	return step()
}

// isEOF compares as database/sql does: a wrapped EOF is a broken connection.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // see above

func (r *rows) Columns() []string { return r.names }

func (r *rows) Next(dest []driver.Value) error {
	return r.read(func() error {
		if r.held != nil && r.held[0].rows > 0 {
			r.held[0].take(dest)
			return nil
		}
		if len(r.held) > 1 || r.more || r.spent {
			return io.EOF
		}
		err := r.nextRow(dest)
		if err == nil && !r.freshBytes {
			r.own(dest)
		}
		return err
	})
}

// nextRow reads a row from the driver. After the last of a set it looks for the
// next set, so that the statement ends with its last row and Rows.Err has its
// outcome. A procedure's rows are always followed by an empty set.
func (r *rows) nextRow(dest []driver.Value) error {
	err := r.inner.Next(dest)
	if sets, ok := r.inner.(driver.RowsNextResultSet); ok && isEOF(err) {
		if sets.HasNextResultSet() {
			r.describeSet() // the reader may yet ask
		}
		if err = sets.NextResultSet(); err == nil {
			r.more = true
			return io.EOF
		}
	}
	r.spent = err != nil
	return err
}

// skipRow is nextRow for a row that nobody wants, in whichever set. The MySQL
// driver's own ways to skip will not do: Close stops watching the context, and
// after an error in NextResultSet, Close hangs.
func (r *rows) skipRow() error {
	if r.spent {
		return nil
	}
	r.enterSet()
	n := len(r.inner.Columns())
	r.skipped = slices.Grow(r.skipped[:0], n)[:n]
	defer clear(r.skipped)
	if err := r.nextRow(r.skipped); !isEOF(err) {
		return err
	}
	return nil
}

// enterSet follows inner into its next result set, if it has moved on.
func (r *rows) enterSet() {
	if r.more {
		r.more, r.types = false, nil
	}
}

func (r *rows) HasNextResultSet() (has bool) {
	_ = r.read(func() error { has = len(r.held) > 1 || r.more; return nil })
	return has
}

func (r *rows) NextResultSet() error {
	return r.read(func() error {
		if len(r.held) > 1 {
			r.held = r.held[1:]
			r.names = r.held[0].names
			return nil
		}
		for r.held = nil; !r.more; {
			if err := r.skipRow(); err != nil || r.spent {
				return cmp.Or(err, io.EOF)
			}
		}
		r.enterSet()
		r.names = r.inner.Columns()
		return nil
	})
}

func (r *rows) Close() error {
	if r.buffers != nil {
		spareBuffers.Put(r.buffers)
		r.buffers = nil
	}
	return final(r.st.Skip(func() (bool, error) {
		r.abandoned = true
		err := r.skipRow()
		return !r.spent, err
	}))
}

// results are rows as the engine uses them.
type results rows

func (res *results) Close() (err error) {
	r := (*rows)(res)
	for _, hasSets := r.inner.(driver.RowsNextResultSet); hasSets && !r.spent; {
		err = r.skipRow()
	}
	r.spent = true
	return cmp.Or(err, r.inner.Close())
}

// column returns what is known of column i of the reader's result set.
func (r *rows) column(i int) columnType {
	t := columnType{scanType: reflect.TypeFor[driver.Value]()}
	_ = r.read(func() error {
		if r.held != nil {
			t = r.held[0].types[i]
		} else {
			t = r.describeSet()[i]
		}
		return nil
	})
	return t
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.column(i).name }
func (r *rows) ColumnTypeScanType(i int) reflect.Type   { return r.column(i).scanType }

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	t := r.column(i)
	return t.length, t.hasLength
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	t := r.column(i)
	return t.nullable, t.hasNullable
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	t := r.column(i)
	return t.precision, t.scale, t.hasPrecision
}
