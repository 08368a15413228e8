//go:build !go1.27

package sqlguard

import "database/sql/driver"

// withDecoder returns r, since database/sql leaves no scanning to the driver yet.
func withDecoder(r *rows, _ Conn) driver.Rows { return r }
