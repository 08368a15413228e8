package mysqlx_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func bothFlags(c *mysql.Config) { c.MultiStatements, c.InterpolateParams = true, true }

var step = txn.Spec{Name: "step", Nest: txn.Savepoint}

// trips counts the round trips of work, those that restore the session included. It
// takes the least of several runs, since a side connection or a ping can add to one.
func (f *fixture) trips(work func() error) int {
	f.t.Helper()
	least := 1000
	for range 3 {
		f.ask("SELECT 1")
		f.proxy.ResetStats()
		require.NoError(f.t, work())
		f.ask("SELECT 1") // waits for the session to come back
		least = min(least, f.proxy.Stats().RoundTrips-1)
	}
	return least
}

func (f *fixture) unitTrips(fn func(context.Context) error) int {
	f.t.Helper()
	return f.trips(func() error { return f.run(long, fn) })
}

const touch = "UPDATE t SET v = ? WHERE id = 1"

func TestStatementsShareRoundTripsWithBothFlags(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(bothFlags))
		write := func(ctx context.Context) error { return f.exec(ctx, touch, "x") }
		assert.Equal(t, 4, f.unitTrips(func(ctx context.Context) error {
			require.NoError(t, write(ctx))
			require.NoError(t, f.RunInTx(ctx, step, write))
			return write(ctx)
		}), "three statements and COMMIT")
		assert.Equal(t, 2, f.unitTrips(func(ctx context.Context) error {
			require.NoError(t, f.Queue(ctx, touch, "x"))
			require.NoError(t, f.QueryRowContext(ctx, "SELECT ?", 1).Scan(new(int)))
			_, err := f.Queued().ExecContext(ctx, "-- name: Touch :exec\n"+touch+"\n", "y")
			require.NoError(t, err)
			return f.Queue(ctx, touch, "z")
		}), "one reply and COMMIT")
		assert.Equal(t, 3, f.unitTrips(func(ctx context.Context) (err error) {
			for i := 0; i < 2500 && err == nil; i++ {
				err = f.Queue(ctx, touch, "x")
			}
			return err
		}), "two full queues, and the rest with COMMIT")
	})
}

func TestLimitsAreNotRenewedInTripsOfTheirOwn(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(func(c *mysql.Config) { c.InterpolateParams = true }))
		assert.Equal(t, 8, f.unitTrips(func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, touch, "x"))
			time.Sleep(110 * time.Millisecond)
			require.NoError(t, f.Queue(ctx, touch, "x"))
			shorter, cancel := context.WithTimeout(ctx, time.Minute/2)
			defer cancel()
			require.NoError(t, f.exec(shorter, "SELECT 1"))
			return f.exec(ctx, touch, "x")
		}), "SET, START TRANSACTION, four statements, COMMIT and, behind the caller's back, the restore")
	})
}

func TestResultsStayWithTheirStatement(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY, b BLOB)")
		f.open(f.dsn(bothFlags))
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			number := func(query string) (n int) {
				require.NoError(t, f.QueryRowContext(ctx, query).Scan(&n))
				return n
			}
			blob := []byte("first")
			require.NoError(t, f.Queue(ctx, "INSERT INTO a (b) VALUES (?), (NULL)", blob))
			copy(blob, "wrong")
			result, err := f.ExecContext(ctx, insert, 1, "no id of its own")
			require.NoError(t, err)
			id, _ := result.LastInsertId()
			affected, _ := result.RowsAffected()
			assert.Equal(t, []int64{0, 1}, []int64{id, affected})

			require.NoError(t, f.Queue(ctx, "INSERT INTO a (b) VALUES (NULL), (NULL), (NULL)"))
			assert.Equal(t, 3, number("SELECT ROW_COUNT()"))
			require.NoError(t, f.Queue(ctx, "INSERT INTO a VALUES (NULL, NULL)"))
			assert.Equal(t, 6, number("SELECT LAST_INSERT_ID()"))
			require.NoError(t, f.Queue(ctx, "SELECT 99"))
			if f.mariadb {
				require.NoError(t, f.Queue(ctx, "INSERT INTO a VALUES (99, NULL) Returning id"))
			}
			assert.Equal(t, 1, number("SELECT COUNT(*) FROM a WHERE b = 'first'"))
			return nil
		}))
	})
}

func TestNoTextRunsIntoItsNeighbour(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		type write struct {
			sql  string
			args []any
		}
		for _, mode := range []string{"''", "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'"} {
			f.open(f.dsn(func(c *mysql.Config) { bothFlags(c); c.Params = map[string]string{"sql_mode": mode} }))
			for _, w := range []write{
				{"INSERT INTO t VALUES (2, ?) -- what?", []any{`\'`}},
				{"INSERT INTO t VALUES (2, ?) # it's", []any{"?"}},
				{"INSERT INTO t VALUES (2, 'a;') ; ", nil},
				{"INSERT INTO t VALUES (2, 'a'); -- done", nil},
				{"INSERT INTO t VALUES (2, 'a') /* open", nil},
				{"INSERT INTO t VALUES (2, 'a') /*! ", nil},
				{"INSERT INTO t VALUES (2, 'a') -- \x00 '", nil},
				{"INSERT INTO t VALUES (2, 'open", nil},
				{`INSERT INTO t VALUES (2, 'a\')`, nil},
				{"INSERT INTO t VALUES (2, `open", nil},
				{"INSERT INTO t VALUES (2, ?)", nil},
				{"INSERT INTO t VALUES (2, 'a')", []any{"extra"}},
				{"INSERT INTO t VALUES (2, ?)", []any{sql.Named("v", "a")}},
				{"INSERT INTO t VALUES (2, ?)", []any{time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}},
			} {
				// The write must do what it does at once, whether it is queued or follows a queue.
				outcome := func(around, middle func(context.Context, string, ...any) error) (string, int, bool) {
					f.server.Exec(t, "DELETE FROM t")
					err := f.run(long, func(ctx context.Context) error {
						_, _ = around(ctx, insert, 1, "before"), middle(ctx, w.sql, w.args...)
						return around(ctx, insert, 3, "*/ '` after")
					})
					assert.False(t, f.report.ConnLost, w.sql)
					return f.stored(), number(err), err == nil
				}
				stored, code, ok := outcome(f.exec, f.exec)
				for _, middle := range []func(context.Context, string, ...any) error{f.Queue, f.exec} {
					gotStored, gotCode, gotOK := outcome(f.Queue, middle)
					assert.Equal(t, []any{stored, code, ok}, []any{gotStored, gotCode, gotOK}, "%q in mode %s", w.sql, mode)
				}
			}
		}
	})
}

func TestQueueKeepsWithinTheDriversPacketLimit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(func(c *mysql.Config) { bothFlags(c); c.MaxAllowedPacket = 2048 }))
		write := func(ids ...int) error {
			return f.run(long, func(ctx context.Context) error {
				for _, id := range ids {
					_ = f.Queue(ctx, "INSERT INTO t VALUES (?, LENGTH(?))", id, strings.Repeat("x", 900))
					if id == 3 {
						require.NoError(t, f.QueryRowContext(ctx, "SELECT ?", 1).Scan(new(int)))
					}
				}
				return nil
			})
		}
		require.NoError(t, write(1, 2, 3, 4, 5, 6))
		assert.Equal(t, 1062, number(write(7, 8, 1)))
		assert.Equal(t, txn.RolledBack, f.report.Outcome)
		assert.Equal(t, "1=900 2=900 3=900 4=900 5=900 6=900", f.stored())
	})
}

func TestSavepointThatNeverReachedTheServerUndoesNothingEarlier(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(bothFlags))
		require.NoError(t, f.run(long, func(ctx context.Context) error {
			add := func(id int) error {
				return f.RunInTx(ctx, step, func(ctx context.Context) error { return f.exec(ctx, insert, id, "x") })
			}
			require.NoError(t, add(1))
			f.proxy.On(testsupport.Contains("SAVEPOINT"), testsupport.Fail(1317, "interrupted"))
			require.Error(t, add(2))
			return add(3)
		}))
		assert.Equal(t, "1=x 3=x", f.stored())
	})
}

func TestWritesThatReachTheServerLateDoNotCommit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		for _, options := range [][]mysqlx.Option{nil, {mysqlx.WithoutKill()}} {
			f.open(f.dsn(bothFlags), options...)
			if options == nil {
				f.proxy.On(testsupport.IsCommit, testsupport.HoldRequest(2*short.Timeout))
			}
			err := f.run(short, func(ctx context.Context) error {
				require.NoError(t, f.exec(ctx, insert, 1, "a"))
				if options != nil {
					require.NoError(t, f.Queue(ctx, "INSERT INTO t VALUES (3, SLEEP(0.5))"))
				}
				return f.Queue(ctx, insert, 2, "b")
			})
			assert.ErrorIs(t, err, txn.ErrTimeout)
			assert.False(t, f.report.ConnLost)
			assert.Empty(t, f.stored())
		}
	})
}

func TestErrorBehindQueuedWritesIsUnknownOnlyIfCommitWasReached(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(bothFlags))
		queue := func(id int) error {
			return f.run(long, func(ctx context.Context) error { return f.Queue(ctx, insert, id, "x") })
		}
		require.NoError(t, queue(1))
		f.proxy.On(testsupport.IsCommit, testsupport.Fail(1317, "interrupted"))
		assert.Equal(t, 1317, number(queue(2)))
		assert.Equal(t, txn.RolledBack, f.report.Outcome, "the step of the unit before must not count")

		f.proxy.On(testsupport.Contains("'step'"), testsupport.CutRequest)
		assert.ErrorIs(t, queue(1), txn.ErrCommitUnknown, "with no way to ask how far the server got")
		assert.Equal(t, "1=x", f.stored())
	})
}

// A KILL at each deadline would fall between two statements about 3 times in 100.
func TestALongQueueThatRunsOutOfTimeKeepsItsConnection(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, insert, 1, "0")
		f.open(f.dsn(bothFlags))
		committed := 0
		for i := range 120 {
			f.ask("SELECT 1") // waits for the session to come back
			err := f.run(txn.Spec{Timeout: time.Duration(6+i%8) * time.Millisecond}, func(ctx context.Context) error {
				for range 900 {
					_ = f.Queue(ctx, "UPDATE t SET v = v + 1")
				}
				if i%2 == 0 {
					return nil
				}
				return f.exec(ctx, "SELECT 1")
			})
			if err == nil {
				committed++
			} else {
				require.ErrorIs(t, err, txn.ErrTimeout)
			}
			require.False(t, f.report.ConnLost)
		}
		assert.Equal(t, 900*committed, f.server.Int(t, "SELECT v + 0 FROM t"))
	})
}

func TestAFailedQueueHidesNoChangeThatAProcedureMade(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE PROCEDURE loosen() SET SESSION foreign_key_checks = 0")
		f.server.Exec(t, insert, 1, "a")
		f.open(f.dsn(bothFlags))
		assert.Equal(t, 1062, number(f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, "CALL loosen()"))
			return f.Queue(ctx, insert, 1, "again")
		})))
		assert.Equal(t, "1", f.ask("SELECT @@foreign_key_checks + 0"))
	})
}

func TestACutLinkIsNotBlamedOnASlowServer(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.open(f.dsn(bothFlags))
		f.proxy.On(testsupport.Contains("INSERT"), testsupport.CutReply)
		err := f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") })
		assert.ErrorIs(t, err, txn.ErrUnavailable)
		assert.ErrorIs(t, err, mysql.ErrInvalidConn)
	})
}
