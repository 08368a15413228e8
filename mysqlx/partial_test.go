package mysqlx_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestIgnoredLockWaitTimeoutCommitsNothing(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (2, 'rival')")
		f.open(f.dsn(func(c *mysql.Config) { c.Params = map[string]string{"innodb_lock_wait_timeout": "1"} }))
		err := f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			assert.Equal(t, 1205, number(f.exec(ctx, insert, 2, "b")))
			return nil
		})
		assert.Equal(t, 1205, number(err))
		require.NotErrorIs(t, err, txn.ErrTimeout)
		assert.Empty(t, f.stored())
	})
}

func TestFailedRollbackNeverCommitsLater(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		for range 2 { // it is tried twice
			f.proxy.On(testsupport.IsRollback, testsupport.Fail(1317, "interrupted"))
		}
		assert.Equal(t, assert.AnError, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			return assert.AnError
		}))
		assert.True(t, f.report.ConnLost)
		require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 2, "b") }))
		f.server.AwaitIdle(t)
		assert.Equal(t, "2=b", f.stored())
	})
}

func TestErrorFromCommitIsDefiniteOnlyIfItRulesACommitOut(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		write := func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }
		f.proxy.On(testsupport.IsCommit, testsupport.Fail(1317, "interrupted"))
		require.ErrorIs(t, f.run(long, write), txn.ErrCommitUnknown)
		f.proxy.On(testsupport.IsCommit, testsupport.Fail(1213, "certification failed"))
		assert.Equal(t, 1213, number(f.run(long, write)))
		assert.Empty(t, f.stored())

		f.proxy.On(testsupport.Contains("autocommit=ON"), testsupport.CutRequest) // the restore
		require.NoError(t, f.run(long, write))
		assert.Equal(t, "1=a", f.stored())
		assert.Equal(t, "1", f.ask("SELECT @@autocommit"))
	})
}

func TestImplicitCommitIsRefusedAndATemporaryTableIsNot(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		err := f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			require.NoError(t, f.exec(ctx, "CREATE TEMPORARY TABLE scratch (id INT)"))
			return f.exec(ctx, "CREATE TABLE u (id INT)")
		})
		require.ErrorContains(t, err, "CREATE")
		assert.Empty(t, f.stored())
		assert.Equal(t, 1, f.server.Int(t, "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'"))
	})
}

func TestProcedureThatEndsTheTransactionIsDetected(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		for _, c := range []struct {
			body    string
			outcome txn.Outcome
			stored  string
		}{
			{"DO 1", txn.Committed, "1=before 2=inside 3=after"},
			{"SIGNAL SQLSTATE '45000'", txn.RolledBack, ""},
			{"ROLLBACK", txn.RolledBack, ""},
			{"COMMIT", txn.Partial, "1=before"},
			{"COMMIT; ROLLBACK", txn.Partial, "1=before"},
			{"START TRANSACTION", txn.Partial, "1=before"},
			{"DROP TABLE IF EXISTS absent", txn.Partial, "1=before"},
			{"SET autocommit = 1; SET autocommit = 0", txn.Partial, "1=before"},
			{"COMMIT; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213", txn.Partial, "1=before"},
		} {
			f.server.Exec(t, "DROP PROCEDURE IF EXISTS p")
			f.server.Exec(t, "CREATE PROCEDURE p() BEGIN "+c.body+"; INSERT INTO t VALUES (2, 'inside'); END")
			for _, nest := range []txn.Nest{txn.Join, txn.Savepoint} {
				if nest == txn.Savepoint && c.body == "SIGNAL SQLSTATE '45000'" {
					continue // an error that a savepoint is there to survive
				}
				f.server.Exec(t, "DELETE FROM t")
				err := f.run(txn.Spec{Timeout: long.Timeout, Attempts: 2}, func(ctx context.Context) error {
					require.NoError(t, f.exec(ctx, insert, 1, "before"))
					_ = f.RunInTx(ctx, txn.Spec{Nest: nest}, func(ctx context.Context) error { return f.exec(ctx, "CALL p()") })
					_ = f.exec(ctx, insert, 3, "after")
					return nil
				})
				assert.Equal(t, c.outcome, f.report.Outcome, "%s: %v", c.body, err)
				assert.Equal(t, c.outcome == txn.Partial, errors.Is(err, txn.ErrPartialCommit), c.body)
				assert.Equal(t, c.stored, f.stored(), c.body)
			}
		}
	})
}

func TestAReadOnlyUnitNeverHidesAProceduresWrite(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE PROCEDURE counts() SELECT COUNT(*) FROM t")
		f.server.Exec(t, "CREATE PROCEDURE writes() INSERT INTO t VALUES (1, 'a')")
		f.server.Exec(t, "CREATE PROCEDURE escapes() BEGIN START TRANSACTION READ WRITE; INSERT INTO t VALUES (2, 'b'); COMMIT; END")
		db := f.AutocommitAs(txn.Spec{Timeout: time.Minute, ReadOnly: true})
		require.NoError(t, db.QueryRowContext(t.Context(), "CALL counts()").Scan(new(int)))
		_, err := db.ExecContext(t.Context(), "CALL writes()")
		assert.Equal(t, 1792, number(err))
		_, err = db.ExecContext(t.Context(), "CALL escapes()")
		require.ErrorIs(t, err, txn.ErrPartialCommit)
		assert.Equal(t, "2=b", f.stored())
	})
}

func TestStoppedProcedureTellsWhetherItCommitted(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		f.server.Exec(t, "CREATE PROCEDURE p(c INT) BEGIN IF c THEN COMMIT; END IF; INSERT INTO t VALUES (9, 'waits'); END")
		call := func(commit int) error {
			return f.cancelDuring("waits", func(ctx context.Context) error {
				return errors.Join(f.exec(ctx, insert, 1, "a"), f.exec(ctx, "CALL p(?)", commit))
			})
		}
		require.ErrorIs(t, call(0), context.Canceled)
		assert.Equal(t, txn.Canceled, f.report.Outcome)
		assert.Empty(t, f.stored())

		err := call(1)
		require.ErrorIs(t, err, txn.ErrPartialCommit)
		require.NotErrorIs(t, err, context.Canceled)
		assert.Equal(t, "1=a", f.stored())

		f.proxy.On(testsupport.Contains("CALL"), testsupport.CutRequest)
		err = f.run(long, func(ctx context.Context) error { return f.exec(ctx, "CALL p(0)") })
		require.ErrorIs(t, err, txn.ErrPartialCommit, "nobody can tell what it did")
	})
}

func TestDeadlockInAProcedureIsRetried(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
		f.server.Exec(t, "CREATE PROCEDURE p() UPDATE t SET v = 'ours' WHERE id = 2")
		require.NoError(t, f.loseDeadlock("'ours'", txn.Spec{Timeout: long.Timeout, Attempts: 2}, func(ctx context.Context) error {
			return f.exec(ctx, "CALL p()")
		}))
		assert.Equal(t, 2, f.report.Attempts)
		assert.Equal(t, "1=first 2=ours", f.stored())
	})
}

func TestAClustersAbortJustAfterAProcedureIsRetried(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "CREATE PROCEDURE p() INSERT INTO t VALUES (1, 'a')")
		f.proxy.On(testsupport.Contains("RELEASE SAVEPOINT"), testsupport.Fail(1213, "aborted by another node"))
		f.proxy.On(testsupport.Contains("RELEASE SAVEPOINT"), testsupport.Fail(1305, "no such savepoint"))
		require.NoError(t, f.run(txn.Spec{Timeout: long.Timeout, Attempts: 2}, func(ctx context.Context) error { return f.exec(ctx, "CALL p()") }))
		assert.Equal(t, "1=a", f.stored())
	})
}

func TestNoStatementHidesADeadlock(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "INSERT INTO t VALUES (1, 'old'), (2, 'old')")
		f.server.Exec(t, `CREATE FUNCTION forgiving() RETURNS INT DETERMINISTIC BEGIN
			DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; UPDATE t SET v = 'waits' WHERE id = 2; RETURN 1; END`)
		for _, query := range []string{
			"DO (SELECT 'waits' FROM t WHERE id = 2 FOR UPDATE)",
			"SET @v = (SELECT 'waits' FROM t WHERE id = 2 FOR UPDATE)",
			"UPDATE IGNORE t SET v = 'waits' WHERE id = 2",
			"SELECT forgiving(), 'waits'",
		} {
			require.Error(t, f.loseDeadlock("waits", long, func(ctx context.Context) error {
				return errors.Join(f.exec(ctx, query), f.exec(ctx, insert, 3, "credit"))
			}), query)
			assert.Equal(t, txn.RolledBack, f.report.Outcome, query)
			assert.Equal(t, "1=old 2=old", f.stored(), query)
		}
	})
}

// loseDeadlock runs a unit that updates row 1 and then calls wait, which must
// want row 2 in a statement that contains text. A rival takes them the other way.
func (f *fixture) loseDeadlock(text string, spec txn.Spec, wait func(context.Context) error) error {
	// The rival has written more, so the server picks us.
	rival, err := f.server.Admin.BeginTx(f.t.Context(), nil)
	require.NoError(f.t, err)
	defer func() { _ = rival.Rollback() }()
	_, err = rival.Exec("REPLACE INTO t VALUES (2, 'r'), (11, 'r'), (12, 'r'), (13, 'r'), (14, 'r'), (15, 'r')")
	require.NoError(f.t, err)

	result := make(chan error)
	go func() {
		result <- f.run(spec, func(ctx context.Context) error {
			return errors.Join(f.exec(ctx, "UPDATE t SET v = 'first' WHERE id = 1"), wait(ctx))
		})
	}()
	f.server.AwaitRunning(f.t, text)
	_, err = rival.Exec("UPDATE t SET v = 'r' WHERE id = 1")
	require.NoError(f.t, errors.Join(err, rival.Rollback()))
	return <-result
}

func TestSlowUndoOfASavepointHasTheOuterUnitsTime(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.grace = 200 * time.Millisecond
		f.open(f.proxy.DSN)
		for id, stopped := range []bool{false, true} {
			undo := f.proxy.On(testsupport.Contains("ROLLBACK TO"), testsupport.DelayReply(3*f.grace))
			require.NoError(t, f.run(long, func(ctx context.Context) error {
				inner, cancel := context.WithCancel(ctx)
				defer cancel()
				require.Error(t, f.RunInTx(inner, txn.Spec{Nest: txn.Savepoint}, func(ctx context.Context) error {
					require.NoError(t, f.exec(ctx, insert, 9, "undone"))
					if stopped { // so the watcher is at work when the callback returns
						cancel()
						undo.Await(t)
					}
					return assert.AnError
				}))
				return f.exec(ctx, insert, id, "x")
			}))
		}
		assert.Equal(t, "0=x 1=x", f.stored())
	})
}
