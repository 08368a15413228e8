package sqlguard

import "database/sql/driver"

// A DecodingConn is a [Conn] whose driver, from Go 1.27 on, scans into types that
// database/sql does not know.
type DecodingConn interface {
	Decoder() Decoder
}

// A Decoder does such a driver's scanning. It works from a row's values, since the
// row may have been read ahead and the connection lent to another unit. It is safe
// for concurrent use.
type Decoder interface {
	// Takes reports whether dest is for Decode, and not for database/sql.
	Takes(dest any) bool

	// Decode stores in dest a value from a column of the given database type.
	Decode(typeName string, value driver.Value, dest any) error
}
