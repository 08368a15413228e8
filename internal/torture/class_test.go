package torture

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

// checkClass requires a definite failure to be the plan's own doing, a conflict,
// a stop or ErrUnavailable. So a lost or refused connection can have no other class.
func (t *teller) checkClass(err error) {
	known := []error{errRefused, errPanicked, context.DeadlineExceeded, context.Canceled, txn.ErrUnavailable}
	switch {
	case errors.Is(err, txn.ErrConfig):
		t.violate(wrongError, "nothing is wrong with the configuration")
	case slices.ContainsFunc(known, func(class error) bool { return errors.Is(err, class) }), isWorkloadError(err):
	case isInterruption(err): // checkInterruption judges it
	case isClosedDB(err) && t.shape.usesSQL():
	default:
		t.violate(wrongError, "the plan does not explain this error, and it is not ErrUnavailable")
	}
}

// isWorkloadError reports whether err is a server's answer to a duplicate key or a conflict.
func isWorkloadError(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return slices.Contains([]string{"23505", "40001", "40P01"}, e.Code)
	}
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains([]uint16{1062, 1213}, e.Number)
}

// isClosedDB reports whether err is what a closed sql.DB gives, without asking its driver.
func isClosedDB(err error) bool { return err != nil && err.Error() == "sql: database is closed" }

// checkUnavailable requires c to turn away a unit and an autocommitted statement with ErrUnavailable.
func (s *site) checkUnavailable(c *client, what string) {
	ctx, spec := s.t.Context(), txn.Spec{Name: "turned away", Timeout: 10 * time.Second}
	auto, _ := c.autocommit(spec.Timeout)
	for use, err := range map[string]error{
		"a unit":                     c.RunInTx(ctx, spec, func(context.Context) error { return errRefused }),
		"an autocommitted statement": auto.exec(ctx, "SELECT 1"),
		"an autocommitted query":     auto.scan(ctx, new(int), "SELECT 1"),
	} {
		if !errors.Is(err, txn.ErrUnavailable) || errors.Is(err, txn.ErrConfig) {
			s.violate(wrongError, "%s on %s gave %v, not ErrUnavailable", use, what, err)
		}
	}
}

// checkRefusal points each adapter at a port that refuses connections, which a
// proxy never does.
func (s *site) checkRefusal() {
	// The near end of a connection is a port that is ours, and on which nothing listens.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(s.t, err)
	defer conn.Close()

	for _, r := range s.routes {
		c, err := openClient(s.kind, r.adapter, strings.Replace(r.proxy.DSN, r.proxy.Addr(), conn.LocalAddr().String(), 1))
		require.NoError(s.t, err)
		s.checkUnavailable(c, r.name+" with its connections refused")
		c.close()
	}
}
