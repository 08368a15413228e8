package pgxtx

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that the adapter acts on.
const (
	readOnlyTransaction      = "25006"
	idleInTransactionTimeout = "25P03"
	transactionTimeout       = "25P04"
	unknownPreparedStatement = "26000"
	serializationFailure     = "40001"
	deadlockDetected         = "40P01"
	undefinedTable           = "42P01"
	adminShutdown            = "57P01"
)

// sqlState returns the code of the server error in err, if there is one.
func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}
