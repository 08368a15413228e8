package sqlguard

import (
	"bytes"
	"database/sql/driver"
	"sync"
)

// buffers hold the bytes of one row.
type buffers struct{ columns []*column }

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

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
func (r *rows) own(row []driver.Value) {
	used := 0
	for i, v := range row {
		b, ok := v.([]byte)
		switch {
		case !ok || len(b) == 0:
		case len(b) > shortValue:
			row[i] = bytes.Clone(b)
		default:
			if r.buffers == nil {
				r.buffers = spareBuffers.Get().(*buffers)
			}
			row[i] = r.buffers.copy(used, b)
			used++
		}
	}
}

// copy returns a copy of b in the column with the given index.
func (c *buffers) copy(index int, b []byte) driver.Value {
	if index == len(c.columns) {
		c.columns = append(c.columns, new(column))
	}
	col := c.columns[index]
	n := copy(col.buf[:], b)
	if col.values[n] == nil {
		col.values[n] = col.buf[:n:n]
	}
	return col.values[n]
}
