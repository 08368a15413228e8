//go:build go1.27

package sqlguard

import (
	"database/sql"
	"database/sql/driver"
	"slices"
)

// withDecoder returns r as rows that scan as those of conn's driver do.
func withDecoder(r *rows, conn Conn) driver.Rows {
	if c, ok := conn.(DecodingConn); ok {
		return &decodingRows{rows: r, decoder: c.Decoder()}
	}
	return r
}

type decodingRows struct {
	*rows
	decoder Decoder
	row     []driver.Value
}

var _ driver.RowsColumnScanner = (*decodingRows)(nil)

func (r *decodingRows) NextRow() error {
	r.row = slices.Grow(r.row[:0], len(r.names))[:len(r.names)]
	return r.Next(r.row)
}

func (r *decodingRows) ScanColumn(ctx driver.ScanContext, i int, dest any) error {
	if r.decoder.Takes(dest) {
		return r.decoder.Decode(r.column(i).name, r.row[i], dest)
	}
	return sql.ConvertAssign(ctx, dest, r.row[i])
}
