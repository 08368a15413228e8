package mysqlx_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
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

// writeThenWait writes row 1, and then waits for a rival's row 9.
func (f *fixture) writeThenWait(ctx context.Context) error {
	return errors.Join(f.exec(ctx, insert, 1, "a"), f.exec(ctx, "INSERT INTO t VALUES (9, 'waits')"))
}

// sleepSQL waits for as many seconds as its argument says. On MariaDB, stopping
// one SLEEP can stall every other on the server, so it waits for a lock instead.
func (f *fixture) sleepSQL() string {
	if !f.mariadb {
		return "SELECT SLEEP(?)"
	}
	f.server.HoldLock(f.t, "DO GET_LOCK(DATABASE(), 0)")
	return "SELECT GET_LOCK(DATABASE(), ?)"
}

func TestCancelledWriteLeavesTheServerWithThePoolExhausted(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		assert.Zero(t, f.server.Running(t, "waits"))
		assert.False(t, f.server.LockHeld(t, "SELECT * FROM t WHERE id = 1 FOR UPDATE"))
		assert.False(t, f.report.ConnLost)
	})
}

func TestKillSparesAStrangerWithTheSameID(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		kind := f.server.Kind
		ours, theirs := testsupport.Private(t, kind, testsupport.Options{}), testsupport.Private(t, kind, testsupport.Options{})
		f.server = ours.Fresh(t)
		other, err := theirs.OpenDatabase(t.Context(), f.server.Name)
		require.NoError(t, err)
		defer func() { _ = other.Close() }()
		f.server.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(100))")
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		connectionID := func(dsn string) (db *mysqlx.DB, id int) {
			f.open(dsn, mysqlx.WithoutKill())
			require.NoError(t, f.Pool().QueryRow("SELECT CONNECTION_ID()").Scan(&id))
			return f.DB, id
		}
		for range 10 { // so that the other server's ids lag behind
			connectionID(f.server.DSN)
		}

		// The unit's connection reaches our server, and the first two for KILL the other.
		f.proxy = f.server.Proxy(t)
		f.proxy.Retarget(f.server.Addr(), other.Addr(), other.Addr())
		f.open(f.proxy.DSN)
		victim, id := f.DB, 0
		require.NoError(t, victim.Pool().QueryRow("SELECT CONNECTION_ID()").Scan(&id))
		stranger, strangerID := connectionID(other.DSN)
		for strangerID < id {
			stranger, strangerID = connectionID(other.DSN)
		}
		require.Equal(t, id, strangerID)

		release := other.HoldLock(t, "DO GET_LOCK('gate', 0)")
		defer release()
		slept := make(chan error)
		go func() {
			var got int
			slept <- stranger.Pool().QueryRow("SELECT GET_LOCK('gate', 60)").Scan(&got)
		}()
		other.AwaitRunning(t, "gate")

		f.DB = victim
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		assert.GreaterOrEqual(t, f.proxy.Stats().Cancels, 2, "one KILL went astray")
		assert.False(t, f.report.ConnLost)
		assert.Equal(t, 1, other.Running(t, "gate"))
		other.Exec(t, fmt.Sprintf("KILL %d", strangerID))
		require.Error(t, <-slept)
	})
}

// account makes a user with all rights on the database and the given ones on
// the server, and returns its DSN.
func (f *fixture) account(suffix, global, limits string) string {
	user := f.server.Name[max(len(f.server.Name)-20, 0):] + suffix
	if limits != "" {
		limits = " WITH " + limits
	}
	server := f.server
	server.Exec(f.t, "CREATE USER "+user+" IDENTIFIED BY 'pw'"+limits)
	f.t.Cleanup(func() { server.Exec(f.t, "DROP USER "+user) })
	f.server.Exec(f.t, "GRANT ALL ON "+f.server.Name+".* TO "+user)
	f.server.Exec(f.t, "GRANT "+global+" ON *.* TO "+user)
	return f.dsn(func(c *mysql.Config) { c.User, c.Passwd = user, "pw" })
}

func TestRefusedKillNamesItsRemedyWhichWorks(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE TABLE u (id INT)")
		f.server.Exec(t, "CREATE TRIGGER tr BEFORE INSERT ON u FOR EACH ROW INSERT INTO t VALUES (9, 'waits')")
		release := f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		unit := func(ctx context.Context) error {
			return errors.Join(f.exec(ctx, insert, 1, "a"), f.exec(ctx, "INSERT INTO u VALUES (1)"))
		}
		app, admin := f.account("a", "USAGE", ""), "CONNECTION_ADMIN"
		if f.mariadb {
			admin = "CONNECTION ADMIN"
		}

		f.open(app, mysqlx.WithKillDSN(f.account("k", admin, "")))
		require.ErrorIs(t, f.cancelDuring("waits", unit), context.Canceled)
		require.NoError(t, f.report.CancelErr)
		assert.False(t, f.report.ConnLost)

		f.grace = time.Second
		f.open(app)
		err := f.cancelDuring("waits", unit)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, err, "WithKillDSN")
		assert.Equal(t, 1095, number(f.report.CancelErr))
		release()
		f.server.AwaitIdle(t)
		assert.Empty(t, f.stored())
	})
}

func TestWithoutKillTheServersLimitsStopTheWork(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		f.open(f.proxy.DSN, mysqlx.WithoutKill())
		sleep := f.sleepSQL()
		for _, unit := range []func(context.Context) error{
			f.writeThenWait,
			func(ctx context.Context) error { return f.exec(ctx, sleep, 60) },
			func(ctx context.Context) error { return f.exec(ctx, sleep, 60) }, // prepared under an earlier deadline
		} {
			require.ErrorIs(t, f.run(short, unit), txn.ErrTimeout)
			assert.False(t, f.report.ConnLost)
		}
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, sleep, 0.5) }))
		assert.Greater(t, f.report.InDatabase, 500*time.Millisecond)
		assert.Zero(t, f.proxy.Stats().Cancels)
		assert.Empty(t, f.stored())
	})
}

func TestKillWorksAgainAfterTheNamedLockIsReleased(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, "DO RELEASE_ALL_LOCKS()") }))
		require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
		require.NoError(t, f.report.CancelErr)
		assert.False(t, f.report.ConnLost)
	})
}

func TestRandomCancellationsLoseNoConnectionAndCommitNothingInPart(t *testing.T) {
	const workers, cancellations = 8, 4000
	onBothServers(t, func(t *testing.T, f *fixture) {
		var lost, cancelled atomic.Int64
		db, err := mysqlx.Open(f.server.DSN, txn.Config{Grace: time.Minute, Logger: slog.New(slog.DiscardHandler), Observe: func(_ context.Context, r txn.Report) {
			if r.ConnLost {
				lost.Add(1)
			}
		}}, mysqlx.WithPoolSize(workers))
		require.NoError(t, err)
		defer func() { _ = db.Close() }()
		f.DB = db
		sleep := f.sleepSQL()

		var committed sync.Map
		var wg sync.WaitGroup
		for w := range workers {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(w)))
				for n := w; cancelled.Load() < cancellations; n += workers {
					ctx, cancel := context.WithCancel(t.Context())
					after, nap := time.Duration(random.IntN(6000))*time.Microsecond, float64(random.IntN(3))/200
					err := db.RunInTx(ctx, long, func(ctx context.Context) error {
						time.AfterFunc(after, cancel)
						_ = f.exec(ctx, insert, 2*n, "x")
						_ = db.QueryRowContext(ctx, sleep, nap).Scan(new(int))
						_ = f.exec(ctx, insert, 2*n+1, "x")
						return nil
					})
					if err == nil {
						committed.Store(n, true)
					} else if cancelled.Add(1); !assert.ErrorIs(t, err, context.Canceled) {
						return
					}
				}
			})
		}
		wg.Wait()

		assert.Zero(t, lost.Load())
		ids := []string{"-1"}
		for n := range committed.Range {
			ids = append(ids, fmt.Sprint(n))
		}
		assert.Equal(t, 2*(len(ids)-1), f.server.Int(t, "SELECT COUNT(*) FROM t"))
		assert.Zero(t, f.server.Int(t, "SELECT COUNT(*) FROM t WHERE id DIV 2 NOT IN ("+strings.Join(ids, ",")+")"))
	})
}
