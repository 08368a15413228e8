package pgxtx

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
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
	lockNotAvailable         = "55P03"
	queryCanceled            = "57014"
	adminShutdown            = "57P01"
)

// sqlState returns the code of the server error in err, if there is one.
func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func (c *conn) Diagnose(err error) engine.Fault {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, txn.ErrConfig):
	case ok && (e.Code == serializationFailure || e.Code == deadlockDetected):
		return engine.Conflict
	case c.pg.IsClosed():
		return engine.Lost
	case !ok:
	case e.Routine == "RevalidateCachedQuery" || e.Routine == "PortalSetResultFormat":
		return engine.StalePlan // a statement's columns have changed since it was described
	case e.Code == readOnlyTransaction && !c.tx.ReadOnly && c.pool.writable.Load() &&
		c.access == sqlscan.SameAccess && c.residue < sqlscan.Resettable: // else the unit's own SQL asked for it
		return engine.Demoted
	}
	return engine.NoFault
}

// explainConnect marks a failure to connect that trying again will not cure.
// pgx reports every address that it tried, each perhaps with TLS and without.
func explainConnect(err error) error {
	causes, plain, mistake := []error{err}, 0, false
	if failed, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		_, plain = countTLS(failed.Config)
	}
	if joined := interface{ Unwrap() []error }(nil); errors.As(err, &joined) {
		causes = joined.Unwrap()
	}
	for _, cause := range causes {
		e, fromServer := errors.AsType[*pgconn.PgError](cause)
		if fromServer && !isLoginMistake(e) {
			return err // starting up, too many connections and the like
		}
		mistake = mistake || fromServer || plain == 0 && isTLSMistake(cause)
	}
	if mistake {
		return fmt.Errorf("%w: %w", txn.ErrConfig, err)
	}
	return err
}

// poolerMistake matches PgBouncer's refusals, which share one code with its outages.
var poolerMistake = regexp.MustCompile(`^(no such (database|user)|unsupported startup parameter|SSL required|login rejected|[\w"]+ authentication failed)`)

// isLoginMistake is true of a wrong account, pg_hba.conf, database, right or setting.
func isLoginMistake(e *pgconn.PgError) bool {
	return strings.HasPrefix(e.Code, "28") || strings.HasPrefix(e.Code, "42") ||
		slices.Contains([]string{"3D000", "22023", "55P02", "0A000"}, e.Code) ||
		e.Code == "08P01" && poolerMistake.MatchString(e.Message)
}

// unmetDemand matches the errors, with no type of their own, for a server that does
// not offer the security asked for or refuses our certificate.
var unmetDemand = regexp.MustCompile(`server refused TLS|remote error: tls: .*(certificate|protocol)|(require_auth|channel binding|sslcertmode) check failed|channel binding required`)

func isTLSMistake(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(x509.UnknownAuthorityError)) ||
		errors.As(err, new(x509.CertificateInvalidError)) || unmetDemand.MatchString(err.Error())
}
