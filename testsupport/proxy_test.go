package testsupport_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// lull is how long a test waits to see that nothing happens.
const lull = 100 * time.Millisecond

func silent(done <-chan error) bool {
	select {
	case <-done: //nolint:errcheck // Any answer breaks the silence.
		return false
	case <-time.After(lull):
		return true
	}
}

func TestMatchesKnowWholeWords(t *testing.T) {
	for sql, want := range map[string]string{
		"begin":                                "begin",
		"BEGIN ISOLATION LEVEL READ COMMITTED": "begin",
		"SET autocommit=0, wait_timeout=2":     "begin",
		"BEGIN NOT ATOMIC SET autocommit=0; START TRANSACTION; END": "begin",
		"commit":                         "commit",
		"COMMIT AND NO CHAIN NO RELEASE": "commit",
		"BEGIN NOT ATOMIC COMMIT AND NO CHAIN; SET autocommit=1; END":   "commit",
		"BEGIN NOT ATOMIC ROLLBACK AND NO CHAIN; SET autocommit=0; END": "rollback",
		"rollback":                      "rollback",
		"ROLLBACK TO SAVEPOINT x":       "",
		"rollback work to x":            "",
		"SET autocommit=1":              "",
		"SET synchronous_commit = off":  "",
		"SELECT beginning FROM commits": "",
	} {
		f := testsupport.Flight{SQL: []string{"SELECT 1", sql}}
		assert.Equal(t, want == "begin", testsupport.IsBegin(f), sql)
		assert.Equal(t, want == "commit", testsupport.IsCommit(f), sql)
		assert.Equal(t, want == "rollback", testsupport.IsRollback(f), sql)
	}
}

func TestProxyCounts(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		proxy := testsupport.Fresh(t, kind).Proxy(t)
		for i, dsn := range []string{proxy.DSN, proxy.TLSDSN()} {
			conn := connect(t, kind, dsn, "SELECT 1")
			assert.Equal(t, 1, proxy.Stats().Opened)
			proxy.ResetStats()
			for _, statement := range []string{"SELECT 1", "SELECT repeat('x', 500000)", "SELECT 1 -- " + strings.Repeat("x", 500000)} {
				require.NoError(t, run(t.Context(), conn, statement))
			}
			assert.Equal(t, testsupport.ProxyStats{RoundTrips: 3, Open: i + 1, Peak: i + 1}, proxy.Stats())
		}
		proxy.Cut()
		assert.Eventually(t, func() bool { return proxy.Stats().Open == 0 }, generous, time.Millisecond)
		assert.Equal(t, 2, proxy.Stats().Peak)
	})
}

func TestFaultsAtCommit(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		for i, tc := range []struct {
			name   string
			action testsupport.Action
			hangs  bool // until the proxy is cut
			fails  bool
			stored int
		}{
			{"Pass", testsupport.Pass, false, false, 1},
			{"DropRequest", testsupport.DropRequest, true, true, 0},
			{"CutRequest", testsupport.CutRequest, false, true, 0},
			{"DropReply", testsupport.DropReply, true, true, 1},
			{"CutReply", testsupport.CutReply, false, true, 1},
			{"DelayReply", testsupport.DelayReply(time.Hour), true, true, 1},
			{"HoldRequest", testsupport.HoldRequest(lull), false, false, 1},
			{"ResetThenDeliver", testsupport.ResetThenDeliver(lull), false, true, 1},
			{"Freeze", testsupport.Freeze, true, true, 0},
		} {
			t.Run(tc.name, func(t *testing.T) {
				proxy := db.Proxy(t)
				rule := proxy.On(testsupport.IsCommit, tc.action)
				conn := connect(t, kind, proxy.DSN, "BEGIN", fmt.Sprintf("INSERT INTO items VALUES (%d)", 10+i))
				done := inBackground(func() error { return run(t.Context(), conn, "COMMIT") })
				rule.Await(t)
				if tc.hangs {
					if tc.stored > 0 {
						db.AwaitIdle(t)
					}
					require.True(t, silent(done))
					proxy.Cut()
				}
				assert.Equal(t, tc.fails, <-done != nil)
				db.AwaitIdle(t)
				assert.Equal(t, tc.stored, db.Int(t, fmt.Sprint("SELECT count(*) FROM items WHERE id = ", 10+i)))
			})
		}
	})
}

func TestHeldCommitOutlivesItsClient(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		proxy := db.Proxy(t)
		release := make(chan struct{})
		rule := proxy.On(testsupport.IsCommit, testsupport.HoldRequestUntil(release))
		conn := connect(t, kind, proxy.DSN, "BEGIN", "INSERT INTO items VALUES (2)")
		done := inBackground(func() error { return run(t.Context(), conn, "COMMIT") })
		rule.Await(t)
		proxy.Cut()
		require.Error(t, <-done)
		assert.Equal(t, 1, countItems(t, db))

		close(release)
		db.Await(t, func(a testsupport.Activity) bool { return a.Sessions == 0 })
		assert.Equal(t, 2, countItems(t, db))
	})
}

func TestRulesFireOnceOnTheRightFlight(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		proxy := db.Proxy(t)
		conn := connect(t, kind, proxy.DSN)
		insert, err := conn.PrepareContext(t.Context(), "INSERT INTO items VALUES (2)")
		require.NoError(t, err)
		defer insert.Close()

		prepared := proxy.On(testsupport.Contains("into ITEMS"), testsupport.Pass)
		unmet := proxy.On(testsupport.IsRollback, testsupport.CutRequest)
		_, err = insert.Exec()
		require.NoError(t, err)
		assert.True(t, prepared.Remove(), "a prepared statement is known by its text")
		assert.False(t, unmet.Remove())

		proxy.On(testsupport.Nth(3), testsupport.CutRequest)
		require.NoError(t, run(t.Context(), conn, "ROLLBACK"))
		require.NoError(t, run(t.Context(), conn, "SELECT 2"))
		require.Error(t, run(t.Context(), conn, "SELECT 3"))
		connect(t, kind, proxy.DSN, "SELECT 1", "SELECT 2", "SELECT 3")
	})
}

func TestFreezeHoldsTrafficUntilThaw(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		proxy := testsupport.Fresh(t, kind).Proxy(t)
		conn := connect(t, kind, proxy.DSN)
		proxy.Freeze()
		old := inBackground(func() error { return run(t.Context(), conn, "SELECT 1") })
		connect(t, kind, proxy.DSN, "SELECT 1")

		proxy.FreezeAll()
		fresh := inBackground(openPool(t, kind, proxy.DSN).Ping)
		require.True(t, silent(old))
		require.True(t, silent(fresh))
		proxy.Thaw()
		assert.NoError(t, <-old)
		assert.NoError(t, <-fresh)
	})
}

func TestFailLeavesTheConnectionAlive(t *testing.T) {
	t.Parallel()
	db := withItems(t, testsupport.MySQL(t))
	proxy := db.Proxy(t)
	conn := connect(t, db.Kind, proxy.DSN, "BEGIN", lockRow)
	proxy.On(testsupport.IsRollback, testsupport.Fail(1181, "no rollback"))
	assert.EqualError(t, run(t.Context(), conn, "ROLLBACK"), "Error 1181 (HY000): no rollback")
	assert.True(t, db.LockHeld(t, lockRow))
	require.NoError(t, run(t.Context(), conn, "ROLLBACK"))
	assert.False(t, db.LockHeld(t, lockRow))
}

func TestRetargetTakesServersInTurn(t *testing.T) {
	t.Parallel()
	db := testsupport.MariaDB(t)
	front, first, second := db.Proxy(t), db.Proxy(t), db.Proxy(t)
	front.Retarget(first.Addr(), second.Addr())
	for range 3 {
		connect(t, db.Kind, front.DSN)
	}
	assert.Equal(t, 2, first.Stats().Opened)
	assert.Equal(t, 1, second.Stats().Opened)
}

// blockedSession leaves lockRow waiting on a session through the proxy, and returns the way to cancel it.
func blockedSession(t *testing.T, db *testsupport.Database, proxy *testsupport.Proxy) (cancel func() error, done <-chan error) {
	t.Helper()
	if db.Kind.IsPostgres() {
		conn, err := pgconn.Connect(t.Context(), proxy.DSN)
		require.NoError(t, err)
		done = inBackground(func() error {
			defer conn.Close(context.Background())
			return conn.Exec(context.Background(), lockRow).Close()
		})
		cancel = func() error { return conn.CancelRequest(t.Context()) }
	} else {
		var id int
		conn, side := connect(t, db.Kind, proxy.DSN), connect(t, db.Kind, proxy.DSN)
		require.NoError(t, conn.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id))
		done = inBackground(func() error { return run(t.Context(), conn, lockRow) })
		cancel = func() error { return run(t.Context(), side, fmt.Sprint("KILL QUERY ", id)) }
	}
	db.AwaitRunning(t, lockRow)
	return cancel, done
}

func TestCancelPolicies(t *testing.T) {
	onEachKind(t, func(t *testing.T, kind testsupport.Kind) {
		db := withItems(t, testsupport.Fresh(t, kind))
		for _, tc := range []struct {
			name           string
			action         testsupport.Action
			hangs, arrives bool
			after          time.Duration
		}{
			{"Pass", testsupport.Pass, false, true, 0},
			{"HoldRequest", testsupport.HoldRequest(lull), false, true, lull},
			{"ResetThenDeliver", testsupport.ResetThenDeliver(lull), false, true, lull},
			{"Refuse", testsupport.Refuse, false, false, 0},
			{"CutRequest", testsupport.CutRequest, false, false, 0},
			{"DropRequest", testsupport.DropRequest, true, false, 0},
		} {
			t.Run(tc.name, func(t *testing.T) {
				release := db.HoldLock(t, lockRow)
				proxy := db.Proxy(t)
				proxy.OnCancel(tc.action)
				cancel, done := blockedSession(t, db, proxy)
				opened, start := proxy.Stats().Opened, time.Now()

				sent := inBackground(cancel)
				if tc.hangs {
					require.True(t, silent(sent))
				} else if err := <-sent; tc.action == testsupport.Refuse && !kind.IsPostgres() {
					assert.ErrorIs(t, err, &mysql.MySQLError{Number: 1095})
				}
				if !tc.arrives {
					require.True(t, silent(done))
					release()
				}
				assert.Equal(t, tc.arrives, <-done != nil)
				assert.GreaterOrEqual(t, time.Since(start), tc.after)
				assert.Eventually(t, func() bool { return proxy.Stats().Cancels == 1 }, generous, time.Millisecond)
				assert.Equal(t, opened, proxy.Stats().Opened)
			})
		}
	})
}

func TestDelayIsPipelined(t *testing.T) {
	t.Parallel()
	proxy := testsupport.Postgres(t).Proxy(t)
	conn, err := pgconn.Connect(t.Context(), proxy.TLSDSN())
	require.NoError(t, err)
	defer conn.Close(t.Context())

	const queries, delay = 40, 200 * time.Millisecond
	proxy.SetDelay(delay)
	start, frontend := time.Now(), conn.Frontend()
	for range queries {
		frontend.Send(&pgproto3.Sync{})
		require.NoError(t, frontend.Flush())
		time.Sleep(time.Millisecond) // Each should reach the proxy as a piece of its own.
	}
	for range queries {
		_, err := frontend.Receive()
		require.NoError(t, err)
		assert.GreaterOrEqual(t, time.Since(start), delay)
	}
	assert.Less(t, time.Since(start), queries*delay/2)
}

func BenchmarkProxyRoundTrip(b *testing.B) {
	db := testsupport.Postgres(b)
	measure := func(name, dsn string) {
		b.Run(name, func(b *testing.B) {
			pool, err := sql.Open("pgx", dsn)
			require.NoError(b, err)
			defer pool.Close()
			for b.Loop() {
				require.NoError(b, pool.Ping())
			}
		})
	}
	measure("direct", db.TLSDSN())
	proxy := db.Proxy(b)
	for _, delay := range []time.Duration{0, 300 * time.Microsecond, time.Millisecond} {
		proxy.SetDelay(delay)
		measure(delay.String(), proxy.TLSDSN())
	}
}
