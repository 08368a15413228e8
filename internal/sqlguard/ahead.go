package sqlguard

import (
	"bytes"
	"context"
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A resultSet is rows that have been read ahead of their reader.
type resultSet struct {
	names []string
	types []columnType

	rows   int            // how many the reader has yet to take
	values []driver.Value // of those rows, one after another
}

// take moves the first row into dest.
func (s *resultSet) take(dest []driver.Value) {
	n := copy(dest, s.values[:len(s.names)])
	clear(s.values[:n])
	s.rows, s.values = s.rows-1, s.values[n:]
}

// A columnType is all that database/sql can ask about a column.
type columnType struct {
	name                     string
	scanType                 reflect.Type
	length, precision, scale int64
	nullable                 bool

	hasLength, hasPrecision, hasNullable bool
}

func describe(inner driver.Rows, i int) columnType {
	t := columnType{scanType: reflect.TypeFor[driver.Value]()}
	if d, ok := inner.(driver.RowsColumnTypeDatabaseTypeName); ok {
		t.name = d.ColumnTypeDatabaseTypeName(i)
	}
	if d, ok := inner.(driver.RowsColumnTypeScanType); ok {
		t.scanType = d.ColumnTypeScanType(i)
	}
	if d, ok := inner.(driver.RowsColumnTypeLength); ok {
		t.length, t.hasLength = d.ColumnTypeLength(i)
	}
	if d, ok := inner.(driver.RowsColumnTypeNullable); ok {
		t.nullable, t.hasNullable = d.ColumnTypeNullable(i)
	}
	if d, ok := inner.(driver.RowsColumnTypePrecisionScale); ok {
		t.precision, t.scale, t.hasPrecision = d.ColumnTypePrecisionScale(i)
	}
	return t
}

// describeSet returns r.types, and fills them if need be.
func (r *rows) describeSet() []columnType {
	if r.types == nil {
		r.types = make([]columnType, len(r.inner.Columns()))
		for i := range r.types {
			r.types[i] = describe(r.inner, i)
		}
	}
	return r.types
}

// holdSet starts to hold the result set that the driver is in.
func (r *rows) holdSet() {
	r.enterSet()
	r.held = append(r.held, resultSet{names: r.inner.Columns(), types: r.describeSet()})
}

// readAhead holds rows until there are no more, or they take more than limit bytes.
// It always looks past the first.
func (r *rows) readAhead(limit int) error {
	if r.held == nil {
		if r.more { // the reader is at the end of the set before
			r.held = []resultSet{{names: r.names, types: r.types}}
		}
		r.holdSet()
	}
	for size, n := 0, 0; !r.spent && (size <= limit || n < 2); n++ {
		if r.more {
			r.holdSet()
		}
		set := &r.held[len(r.held)-1]
		start, width := len(set.values), len(set.names)
		set.values = slices.Grow(set.values, max(width, 2*width-start)) // at first, with room to look past one row
		row := set.values[start : start+width]
		if err := r.nextRow(row); isEOF(err) {
			continue
		} else if err != nil {
			return err
		}
		const perValue = 32
		size += perValue // a row may have no columns
		for i, v := range row {
			switch size += perValue; v := v.(type) {
			case []byte:
				if size += len(v); !r.freshBytes {
					row[i] = bytes.Clone(v)
				}
			case string:
				size += len(v)
			}
		}
		set.rows, set.values = set.rows+1, set.values[:start+width]
	}
	return nil
}

// Buffer implements engine.Bufferer.
func (res *results) Buffer(limit int) error {
	r := (*rows)(res)
	if r.abandoned {
		return nil
	}
	err := r.readAhead(limit)
	if err == nil && !r.spent {
		return engine.ErrBufferFull
	}
	return err
}

// streamAfter is how much of an autocommitted SELECT is read ahead.
const streamAfter = 64 << 10

// settle learns the outcome of an autocommitted query before database/sql has its
// rows. The error from closing them often goes unseen: database/sql drops it when ctx
// ends, and ORMs do after reading one row. So the caller could get nil for a write
// that was then rolled back.
func (r *rows) settle(ctx context.Context) error {
	limit := txn.MaxBufferedBytes
	if r.st.MayStream() {
		limit = streamAfter
	}
	err := r.read(func() error { return r.readAhead(limit) })
	if err == nil && ctx.Err() != nil && r.st.MayHaveStored() {
		// database/sql would give only ctx's error, which says that nothing was stored.
		_ = r.Close()
		return fmt.Errorf("txn: %w: the context ended as the statement did (%s)", txn.ErrCommitUnknown, ctx.Err().Error())
	}
	return err
}
