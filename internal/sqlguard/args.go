package sqlguard

import (
	"database/sql"
	"database/sql/driver"

	"github.com/txbound/txbound/txn/engine"
)

// Args converts a statement's arguments as the Guard's own methods do.
func Args(st *engine.Statement, args []any) ([]driver.NamedValue, error) {
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
		if n, ok := arg.(sql.NamedArg); ok {
			named[i].Name, named[i].Value = n.Name, n.Value
		}
	}
	_, err := convert(st, named)
	return named, err
}
