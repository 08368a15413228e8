package grpc_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	example "github.com/txbound/txbound/examples/grpc"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClientsDeadlineGovernsTheUnit(t *testing.T) {
	const margin = 300 * time.Millisecond
	database := testsupport.Postgres(t)
	database.Exec(t, `CREATE TABLE services (name text PRIMARY KEY, up bool, checks int); INSERT INTO services VALUES ('shop', true, 0)`)
	reports := make(chan txn.Report, 1)
	db, err := pgxtx.Open(t.Context(), database.DSN, txn.Config{
		Margin: margin, Grace: 10 * time.Second,
		Observe: func(_ context.Context, r txn.Report) { reports <- r },
	})
	require.NoError(t, err)
	defer db.Close()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	health.RegisterHealthServer(server, &example.Server{DB: db})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	call := func(ctx context.Context) codes.Code {
		_, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: "shop"})
		return status.Code(err)
	}
	within := func(t *testing.T, d time.Duration) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithTimeout(t.Context(), d)
		t.Cleanup(cancel)
		return ctx, cancel
	}

	t.Run("its budget is what the client has left", func(t *testing.T) {
		ctx, _ := within(t, time.Minute)
		require.Equal(t, codes.OK, call(ctx))
		assert.InDelta(t, 55, (<-reports).Budget.Seconds(), 5)
	})
	t.Run("a call with no deadline is refused", func(t *testing.T) {
		require.Equal(t, codes.InvalidArgument, call(t.Context()))
		assert.Equal(t, txn.Rejected, (<-reports).Outcome)
	})

	release := database.HoldLock(t, "SELECT FROM services FOR UPDATE")
	t.Run("a lock wait ends before the deadline", func(t *testing.T) {
		ctx, _ := within(t, 3*margin)
		require.Equal(t, codes.DeadlineExceeded, call(ctx))
		r := <-reports
		assert.Equal(t, txn.TimedOut, r.Outcome)
		assert.LessOrEqual(t, r.Budget, 2*margin)
		assert.Zero(t, database.Running(t, "UPDATE services"))
	})
	t.Run("a lock wait ends when the client cancels", func(t *testing.T) {
		ctx, cancel := within(t, time.Minute)
		code := make(chan codes.Code, 1)
		go func() { code <- call(ctx) }()
		database.AwaitRunning(t, "UPDATE services")
		cancel()
		assert.Equal(t, codes.Canceled, <-code)
		assert.Equal(t, txn.Canceled, (<-reports).Outcome)
		assert.Zero(t, database.Running(t, "UPDATE services"))
	})
	release()
	assert.Equal(t, 1, database.Int(t, "SELECT checks FROM services"))
}
