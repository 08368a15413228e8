package pgxtx_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

var errGaveUp = errors.New("the callback gave up")

// behind opens a fixture whose DB goes through a mock pooler.
func behind(t *testing.T, m mockPooler, adjust ...func(*pgxpool.Config)) *fixture {
	f := open(t, defaultRoute)
	f.DB = f.connect(m.listen(f), adjust...)
	return f
}

// leave runs a unit whose caller leaves once sql is running.
func (f *fixture) leave(sql string) error {
	ctx, leave := context.WithCancel(f.t.Context())
	defer leave()
	result := make(chan error, 1)
	go func() { result <- f.RunInTx(ctx, long, func(ctx context.Context) error { return f.exec(ctx, sql) }) }()
	f.server.AwaitRunning(f.t, sql)
	leave()
	return <-result
}

func TestSimpleQueryDoesNotOvertakeBegin(t *testing.T) {
	t.Parallel()
	for _, keepsPID := range []bool{false, true} {
		f := behind(t, mockPooler{holdsUntilSync: true, keepsPID: keepsPID})
		require.ErrorIs(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, "INSERT INTO t VALUES (1, 'a')"))
			return errGaveUp
		}), errGaveUp)
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			return errors.Join(f.Queue(ctx, insert, 2, "b"), f.exec(ctx, "UPDATE t SET v = v || 'c'"))
		}))
		assert.Equal(t, "2=bc", f.stored())
		f.requireSameConnection()
	}
}

func TestFailedWriteAheadOfASimpleQueryNeedsNoLateSync(t *testing.T) {
	t.Parallel()
	f := behind(t, mockPooler{dropsLateSync: true})
	err := f.run(txn.Spec{Timeout: 5 * time.Second}, func(ctx context.Context) error {
		return errors.Join(f.Queue(ctx, insert, nil, "a"), f.exec(ctx, "INSERT INTO t VALUES (1, 'a')"))
	})
	require.ErrorContains(t, err, "23502")
	require.NotErrorIs(t, err, txn.ErrTimeout)
	assert.Empty(t, f.stored())
	f.requireSameConnection()
}

func TestCancelThatIsDeliveredLateHitsNoLaterUnit(t *testing.T) {
	t.Parallel()
	f := behind(t, mockPooler{cancelsAfter: 200 * time.Millisecond}, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["application_name"] = "Supavisor"
	})
	require.ErrorIs(t, f.leave("SELECT pg_sleep(60)"), context.Canceled)
	require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "SELECT pg_sleep(0.4)") }))
}

func TestNameOfAFailedParseFailsNoLaterUnit(t *testing.T) {
	t.Parallel()
	f := behind(t, mockPooler{keepsNames: true})
	for i, write := range []func(context.Context) error{
		func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") },
		func(ctx context.Context) error {
			var b pgx.Batch
			b.Queue("INSERT INTO t VALUES ($1, 'b')", 2)
			return f.SendBatch(ctx, &b).Close()
		},
	} {
		release := f.server.HoldLock(t, "LOCK TABLE t")
		require.ErrorIs(t, f.run(short, write), txn.ErrTimeout)
		release()
		require.NoError(t, f.run(long, write), i)
		assert.EqualValues(t, 1+i, f.Pool().Stat().NewConnsCount(), "only a batch costs the connection")
	}
	assert.Equal(t, "1=a 2=b", f.stored())

	require.NoError(t, f.run(long, func(ctx context.Context) error {
		read := func(ctx context.Context) error { return f.exec(ctx, "SELECT FROM later WHERE id = $1", 1) }
		require.ErrorContains(t, f.RunInTx(ctx, step, read), "42P01")
		return errors.Join(f.exec(ctx, "CREATE TABLE later (id int)"), read(ctx))
	}))
}

func TestPoolersOwnErrorAtCommitIsUnknown(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"08P01", "58000", "57014", "57P01"} {
		f := behind(t, mockPooler{answersCommit: code})
		require.ErrorIs(t, f.run(long, func(ctx context.Context) error { return f.Queue(ctx, insert, 1, "a") }), txn.ErrCommitUnknown, code)
		assert.Equal(t, "1=a", f.stored())
	}
}

func TestServerThatLacksWhatIsNeededIsNamed(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute)
	for _, replace := range [][2]string{{"'lock_timeout'", "'none'"}, {"pg_catalog.pg_settings", "missing"}} {
		_, err := pgxtx.Open(t.Context(), mockPooler{replace: replace}.listen(f), txn.Config{})
		require.ErrorIs(t, err, txn.ErrConfig)
		require.NotErrorIs(t, err, txn.ErrUnavailable)
		assert.ErrorContains(t, err, "PostgreSQL 18.")
	}
}

// opaque hides the socket of a connection, and its peer, as a tunnel does.
type opaque struct{ net.Conn }

func (opaque) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestStatementWrittenPastTheWireFailsClosed(t *testing.T) {
	t.Parallel()
	for hidden, want := range map[bool]error{false: txn.ErrConfig, true: txn.ErrPartialCommit} {
		f := open(t, defaultRoute)
		config, err := pgxpool.ParseConfig(f.server.DSN)
		require.NoError(t, err)
		var socket net.Conn
		dial := config.ConnConfig.DialFunc
		config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if hidden && err == nil {
				conn = opaque{conn}
			}
			if socket == nil {
				socket = conn
			}
			return conn, err
		}
		config.ConnConfig.BuildFrontend = func(r io.Reader, _ io.Writer) *pgproto3.Frontend { return pgproto3.NewFrontend(r, socket) }
		f.DB, err = pgxtx.OpenConfig(t.Context(), config, txn.Config{})
		require.NoError(t, err)
		t.Cleanup(f.Close)

		require.ErrorIs(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "INSERT INTO t VALUES (1, 'a')") }), want)
		assert.Equal(t, hidden, f.stored() != "", "only where the socket is out of reach can the statement not be held back")
	}
}

func TestCancelFollowsATunnel(t *testing.T) {
	t.Parallel()
	f := open(t, defaultRoute, func(c *pgxpool.Config) {
		dial, server := c.ConnConfig.DialFunc, net.JoinHostPort(c.ConnConfig.Host, strconv.Itoa(int(c.ConnConfig.Port)))
		c.ConnConfig.Host, c.ConnConfig.Port = "db.invalid", 5432
		c.ConnConfig.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
		c.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != "db.invalid:5432" {
				return nil, errors.New("the tunnel does not lead to " + address)
			}
			conn, err := dial(ctx, network, server)
			return opaque{conn}, err
		}
	})
	assert.ErrorContains(t, f.leave("SELECT pg_sleep(60)"), "57014")
	f.requireSameConnection()
}
