package mysqlx

import (
	"errors"

	"github.com/go-sql-driver/mysql"
)

// The server's error numbers that the adapter acts on.
const (
	errRecordChanged   = 1020 // MariaDB's serialization failure
	errNoSuchThread    = 1094
	errKillDenied      = 1095
	errNoSuchTable     = 1146
	errLockWaitTimeout = 1205
	errDeadlock        = 1213
	errReadOnlyServer  = 1290
	errNoSuchSavepoint = 1305
	errTooManyPrepared = 1461
	errReadOnlyTx      = 1792
	errCommitRefused   = 3101 // group replication's serialization failure
)

// errMayWrite stands in for errReadOnlyTx where an autocommitted query must not
// write. A procedure could handle that error, or start a transaction that may write.
var errMayWrite = errors.New("mysqlx: a procedure or compound statement counts as a write")

// number returns the number of the server error in err, or 0.
func number(err error) uint16 {
	if myErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return myErr.Number
	}
	return 0
}

func isConflict(err error) bool {
	n := number(err)
	return n == errDeadlock || n == errRecordChanged || n == errCommitRefused
}
