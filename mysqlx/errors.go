package mysqlx

import (
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/txn/engine"
)

// The server's error numbers that the adapter acts on.
const (
	errRecordChanged   = 1020 // MariaDB's serialization failure
	errServerFull      = 1040
	errNodeNotReady    = 1047 // Galera's
	errShuttingDown    = 1053
	errSyntax          = 1064
	errNoSuchThread    = 1094
	errKillDenied      = 1095
	errUnknown         = 1105
	errNoSuchTable     = 1146
	errDuringCommit    = 1180
	errDuringRollback  = 1181
	errUserFull        = 1203
	errLockWaitTimeout = 1205
	errDeadlock        = 1213 // also Galera's certification failure
	errAccountFull     = 1226
	errNotSupportedYet = 1235
	errOptionPrevents  = 1290
	errNotPreparable   = 1295
	errNoSuchSavepoint = 1305
	errBinlogFailed    = 1598
	errOutOfRange      = 1690
	errReadOnlyTx      = 1792
	errReadOnlyMode    = 1836
	errKilled          = 1927 // MariaDB's
	errCommitHook      = 3100 // replication's
	errCommitRefused   = 3101 // group replication's certification failure
	errIdledOut        = 4031 // MySQL's
)

var (
	errEnded = errors.New("mysqlx: the connection was closed because the server did not answer in time")
)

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

// isFull reports whether the server or the account has no room for another connection.
func isFull(err error) bool {
	n := number(err)
	return n == errServerFull || n == errUserFull || n == errAccountFull
}

func isLost(err error) bool {
	if err == nil || errors.Is(err, driver.ErrSkip) {
		return false
	}
	if n := number(err); n != 0 {
		return n == errShuttingDown || n == errKilled || n == errIdledOut
	}
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, driver.ErrBadConn) || errors.Is(err, errEnded)
}

// isReadOnlyServer reports whether err blames the server's own mode. The name of
// an option is the same in every language that the server speaks.
func isReadOnlyServer(err error) bool {
	n := number(err)
	return n == errReadOnlyMode || n == errOptionPrevents && strings.Contains(strings.ReplaceAll(err.Error(), "_", "-"), "read-only")
}

func (c *conn) Diagnose(err error) engine.Fault {
	switch n := number(err); {
	case isConflict(err):
		return engine.Conflict
	case isLost(err):
		return engine.Lost
	case n == errNodeNotReady:
		return engine.Demoted
	case (isReadOnlyServer(err) || n == errReadOnlyTx) && !c.tx.ReadOnly && c.pool.reachedWritable.Load():
		return engine.Demoted
	}
	return engine.NoFault
}

// configErrors are the errors at login that trying again will not cure, apart from
// those of SQLSTATE classes 28 (authorization) and 42 (syntax and access).
var configErrors = []uint16{
	1130,                         // the host may not connect
	1193, 1228, 1229, 1238, 1621, // no such variable, or it cannot be set
	1251, 1524, // the authentication plugin
	1273, 1298, // no such collation or time zone
	1820, 1862, // the password has expired
	3118, 4151, // the account is locked
	3159, // the server demands TLS
}

// isMisconfigured reports whether an error in connecting is a mistake in the DSN or the account.
func isMisconfigured(err error) bool {
	if myErr, ok := errors.AsType[*mysql.MySQLError](err); ok {
		class := string(myErr.SQLState[:2])
		return !isFull(err) && (class == "28" || class == "42" || slices.Contains(configErrors, myErr.Number))
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, badNetwork := errors.AsType[net.UnknownNetworkError](err)
	_, badAddress := errors.AsType[*net.AddrError](err)
	opErr, ok := errors.AsType[*net.OpError](err)
	refusedTLS := ok && opErr.Op == "remote error" // crypto/tls's name for an alert from the server
	return untrusted || badNetwork || badAddress || refusedTLS || slices.ContainsFunc([]error{
		mysql.ErrNoTLS, mysql.ErrCleartextPassword, mysql.ErrNativePassword, mysql.ErrOldPassword, mysql.ErrUnknownPlugin, mysql.ErrOldProtocol,
	}, func(known error) bool { return errors.Is(err, known) })
}
