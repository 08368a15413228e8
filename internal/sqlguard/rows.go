package sqlguard

import (
	"bytes"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"

	"github.com/txbound/txbound/txn/engine"
)

// rows are the driver's rows under a statement's lock.
type rows struct {
	standIn *standIn
	st      *engine.Statement
	inner   driver.Rows
	names   []string
	spent   bool // inner has nothing more to give
	more    bool // inner has moved on to a result set that the reader has yet to ask for
}

func (r *rows) Columns() []string { return r.names }

func (r *rows) Close() error { return r.st.Close() }

func (r *rows) Next(dest []driver.Value) error {
	if r.more {
		return io.EOF
	}
	open, err := r.st.Read(func() (bool, error) {
		err := r.inner.Next(dest)
		if err == nil {
			r.standIn.own(dest)
			return true, nil
		}
		// Looking ahead ends the statement with its last row, so that Rows.Err has
		// its outcome. A procedure's rows are always followed by an empty set.
		r.more, err = r.leaveSet(err)
		return r.more, err
	})
	if err == nil && (r.more || !open) {
		return io.EOF
	}
	return err
}

// isEOF compares as database/sql does: a wrapped EOF is a broken connection.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // see above

func (r *rows) HasNextResultSet() bool { return r.more }

func (r *rows) NextResultSet() error {
	open, err := r.st.Read(func() (bool, error) {
		if !r.more {
			if more, err := r.skipSet(); !more {
				return false, err
			}
		}
		r.names, r.more = r.inner.Columns(), false
		return true, nil
	})
	if err == nil && !open {
		return io.EOF
	}
	return err
}

// skipSet reads what is left of a result set, and reports whether there is
// another. The MySQL driver's own ways to skip will not do: Close stops
// watching the context, and after an error in NextResultSet, Close hangs.
func (r *rows) skipSet() (more bool, err error) {
	n := len(r.inner.Columns())
	row := slices.Grow(r.standIn.skipped[:0], n)[:n]
	for err == nil {
		err = r.inner.Next(row)
	}
	clear(row)
	r.standIn.skipped = row
	return r.leaveSet(err)
}

// leaveSet moves on from a result set whose reading came to err.
func (r *rows) leaveSet(err error) (more bool, _ error) {
	if sets, ok := r.inner.(driver.RowsNextResultSet); ok && isEOF(err) {
		err = sets.NextResultSet()
	}
	r.spent = err != nil
	if isEOF(err) {
		return false, nil
	}
	return err == nil, err
}

// drain is the engine's way to close rows.
type drain rows

func (d *drain) Close() (err error) {
	if _, ok := d.inner.(driver.RowsNextResultSet); ok {
		for !d.spent {
			_, err = (*rows)(d).skipSet()
		}
	}
	if closeErr := d.inner.Close(); err == nil {
		err = closeErr
	}
	return err
}

// describe calls ask if the rows are open and the driver's have the method.
func describe[T driver.Rows](r *rows, ask func(T)) {
	_, _ = r.st.Read(func() (bool, error) {
		if inner, ok := r.inner.(T); ok {
			ask(inner)
		}
		return true, nil
	})
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) (name string) {
	describe(r, func(d driver.RowsColumnTypeDatabaseTypeName) { name = d.ColumnTypeDatabaseTypeName(i) })
	return name
}

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	describe(r, func(d driver.RowsColumnTypeLength) { length, ok = d.ColumnTypeLength(i) })
	return length, ok
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	describe(r, func(d driver.RowsColumnTypeNullable) { nullable, ok = d.ColumnTypeNullable(i) })
	return nullable, ok
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	describe(r, func(d driver.RowsColumnTypePrecisionScale) { precision, scale, ok = d.ColumnTypePrecisionScale(i) })
	return precision, scale, ok
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	t := reflect.TypeFor[driver.Value]()
	describe(r, func(d driver.RowsColumnTypeScanType) { t = d.ColumnTypeScanType(i) })
	return t
}

// shortValue is the longest value that is copied with no allocation.
const shortValue = 255

// A column is room for the bytes of one value. It keeps the slice of each
// length as a driver.Value, since making one allocates.
type column struct {
	buf    [shortValue]byte
	values [shortValue + 1]driver.Value
}

// own copies the byte slices in row out of the driver's buffer. database/sql
// reads them after Next has returned, when the engine may be draining it.
func (c *standIn) own(row []driver.Value) {
	used := 0
	for i, v := range row {
		b, ok := v.([]byte)
		switch {
		case !ok || len(b) == 0:
		case len(b) > shortValue:
			row[i] = bytes.Clone(b)
		default:
			if used == len(c.columns) {
				c.columns = append(c.columns, new(column))
			}
			col := c.columns[used]
			used++
			n := copy(col.buf[:], b)
			if col.values[n] == nil {
				col.values[n] = col.buf[:n:n]
			}
			row[i] = col.values[n]
		}
	}
}
