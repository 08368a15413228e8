package mysqlx_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const lockRow1 = "SELECT * FROM t WHERE id = 1 FOR UPDATE"

// awaitStopped waits far less than writeThenWait would take to end by itself.
func (f *fixture) awaitStopped() {
	require.Eventually(f.t, func() bool { return f.server.Running(f.t, "waits") == 0 && !f.server.LockHeld(f.t, lockRow1) }, 10*time.Second, 20*time.Millisecond)
}

func TestAStormOfKillsScalesWithThePool(t *testing.T) {
	const callers = 64
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		var lost atomic.Int64
		f.proxy.SetDelay(70 * time.Millisecond)
		db, err := mysqlx.Open(f.proxy.DSN, txn.Config{Grace: f.grace, Logger: slog.New(slog.DiscardHandler), Observe: func(_ context.Context, r txn.Report) {
			if r.ConnLost || r.CancelErr != nil {
				lost.Add(1)
				t.Log(r.Unwind, r.CancelErr)
			}
		}}, mysqlx.WithPoolSize(callers))
		require.NoError(t, err)
		defer func() { _ = db.Close() }()

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		results := make(chan error)
		for range callers {
			go func() {
				results <- db.RunInTx(ctx, long, func(ctx context.Context) error {
					_, err := db.ExecContext(ctx, "UPDATE t SET v = 'waits' WHERE id = 9")
					return err
				})
			}()
		}
		f.server.Await(t, func(a testsupport.Activity) bool { return a.Running("waits") == callers })
		f.proxy.ResetStats()
		start := time.Now()
		cancel()
		for range callers {
			assert.ErrorIs(t, <-results, context.Canceled)
		}
		t.Log("all had returned after", time.Since(start))
		assert.Greater(t, f.proxy.Stats().Opened, callers/4, "KILLs queued for a few connections")
		assert.Zero(t, lost.Load())
		assert.Zero(t, f.server.Running(t, "waits"))
		assert.Eventually(t, func() bool { return f.proxy.Stats().Open <= callers+2+2 }, 10*time.Second, 10*time.Millisecond, "all close but two, and the fixture's two")
	})
}

func TestKillGoesAgainIfItsConnectionHasGoneSilent(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		side := f.server.Proxy(t)
		f.open(f.proxy.DSN, mysqlx.WithKillDSN(side.DSN))
		side.Freeze()
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		assert.Less(t, f.report.Unwind, f.grace/2)
		assert.True(t, f.report.ConnLost, "the first KILL may still arrive")
		f.awaitStopped()
	})
}

func TestARefusedKillIsFollowedUpAfterTheUnitHasReturned(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		f.grace = 200 * time.Millisecond
		f.open(f.proxy.DSN)
		f.proxy.OnCancel(testsupport.Refuse)
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		time.Sleep(2 * f.grace)
		require.Equal(t, 1, f.server.Running(t, "waits"))
		f.proxy.OnCancel(testsupport.Pass)
		f.awaitStopped()
	})
}

func TestKillWorksWithTheAccountAtItsLimit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		// fill takes whatever room the account has.
		fill := func(dsn string) {
			rival, err := sql.Open("mysql", dsn)
			require.NoError(t, err)
			t.Cleanup(func() { _ = rival.Close() })
			for err == nil {
				var conn *sql.Conn
				if conn, err = rival.Conn(t.Context()); err == nil {
					t.Cleanup(func() { _ = conn.Close() })
				}
			}
			require.Equal(t, 1226, number(err))
		}

		// KILL's connection would idle out.
		dsn := f.account("i", "USAGE", "MAX_USER_CONNECTIONS 2")
		f.open(dsn + "?wait_timeout=2")
		for range 30 {
			require.NoError(t, f.Pool().Ping())
			time.Sleep(100 * time.Millisecond)
		}
		fill(dsn)
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		assert.False(t, f.report.ConnLost)

		// It is cut, and its place is taken. An idle connection of the pool stands in.
		side := f.server.Proxy(t)
		dsn = f.account("k", "USAGE", "MAX_USER_CONNECTIONS 3")
		f.open(dsn, mysqlx.WithPoolSize(2), mysqlx.WithKillDSN(strings.Replace(dsn, f.proxy.Addr(), side.Addr(), 1)))
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.Pool().PingContext(ctx) }))
		sessions := f.server.Sessions(t)
		side.Cut()
		f.server.Await(t, func(a testsupport.Activity) bool { return a.Sessions < sessions })
		fill(dsn)
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		assert.False(t, f.report.ConnLost)
		f.awaitStopped()
	})
}

// A locklessConn passes for a connection to a Galera node that refuses named locks.
type locklessConn struct{ withContexts }

func (c locklessConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if strings.Contains(query, "_LOCK") {
		return nil, &mysql.MySQLError{Number: 1235, Message: "no named locks in a cluster"}
	}
	return c.withContexts.ExecContext(ctx, query, args)
}

func TestKillWorksWhereNamedLocksAreRefused(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		other, err := testsupport.Private(t, f.server.Kind, testsupport.Options{}).OpenDatabase(t.Context(), f.server.Name)
		require.NoError(t, err)
		defer func() { _ = other.Close() }()
		astray := other.Proxy(t)
		f.proxy.Retarget(f.server.Addr(), astray.Addr(), astray.Addr())
		f.openWrapped(func(c driver.Conn) driver.Conn { return locklessConn{c.(withContexts)} })

		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		require.NoError(t, f.report.CancelErr)
		assert.False(t, f.report.ConnLost)
		assert.Zero(t, astray.Stats().Cancels, "on another server the id could be a stranger's")
	})
}

func TestKillWorksAfterTheUnitReleasesAllNamedLocks(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		require.ErrorIs(t, f.cancelDuring("waits", func(ctx context.Context) error {
			_ = f.exec(ctx, "DO RELEASE_ALL_LOCKS()")
			return f.writeThenWait(ctx)
		}), context.Canceled)
		assert.False(t, f.report.ConnLost)
	})
}

func TestMariaDBsSpecificIdleLimitsDoNotOutlastTheUnit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testsupport.MariaDB1011)
	f.server.Exec(t, "INSERT INTO t VALUES (1, 'a')")
	f.grace = 300 * time.Millisecond
	for _, query := range []string{"UPDATE t SET v = 'b'", lockRow1} {
		f.open(f.proxy.DSN + "?idle_write_transaction_timeout=40&idle_readonly_transaction_timeout=40")
		start := time.Now()
		require.Error(t, f.run(short, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, query))
			f.proxy.FreezeAll()
			<-ctx.Done()
			return nil
		}))
		assert.Less(t, f.server.AwaitLockFree(t, lockRow1).Sub(start), 10*time.Second, query)
		f.proxy.Thaw()
	}
}

func TestOnMariaDBSleepsAreKilledOneAtATime(t *testing.T) {
	t.Parallel()
	const sleepers = 4
	f := &fixture{t: t, server: testsupport.Private(t, testsupport.MariaDB1011, testsupport.Options{}).Fresh(t)}
	f.proxy = f.server.Proxy(t)
	db, err := mysqlx.Open(f.proxy.DSN, txn.Config{Grace: time.Minute})
	require.NoError(t, err)
	defer func() { _ = db.Close() }()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := make(chan error)
	for range sleepers {
		go func() {
			_, err := db.Autocommit(time.Minute).ExecContext(ctx, "SELECT SLEEP(?)", 50)
			results <- err
		}()
	}
	f.server.Await(t, func(a testsupport.Activity) bool { return a.Running("SLEEP") == sleepers })
	release := make(chan struct{})
	f.proxy.OnCancel(testsupport.HoldRequestUntil(release))
	cancel()
	time.Sleep(400 * time.Millisecond)
	assert.LessOrEqual(t, f.proxy.Stats().Cancels, 2, "one KILL, and its repeat on a new connection")

	// One that is waiting for its turn to start needs no KILL.
	_, err = db.Autocommit(short.Timeout).ExecContext(t.Context(), "SELECT SLEEP(50)")
	require.ErrorIs(t, err, txn.ErrTimeout)
	close(release)
	for range sleepers {
		assert.ErrorIs(t, <-results, context.Canceled)
	}
}
