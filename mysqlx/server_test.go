package mysqlx_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestAWriteReplayedFromTheBinaryLogHasNoTimeLimit(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"log_bin": "log", "binlog_format": "STATEMENT"}
	server := testsupport.Private(t, testsupport.MariaDB1011, testsupport.Options{Settings: settings}).Fresh(t)
	server.Exec(t, "CREATE TABLE t (seconds DOUBLE)")
	db, err := mysqlx.Open(server.DSN, txn.Config{})
	require.NoError(t, err)
	defer func() { _ = db.Close() }()
	_, err = db.Autocommit(time.Minute).ExecContext(t.Context(), "INSERT INTO t VALUES (@@max_statement_time)")
	require.NoError(t, err)

	events, err := server.Admin.Query("SHOW BINLOG EVENTS")
	require.NoError(t, err)
	defer func() { _ = events.Close() }()
	var logged string
	for events.Next() {
		var skipped, info string
		require.NoError(t, events.Scan(&skipped, &skipped, &skipped, &skipped, &skipped, &info))
		if strings.Contains(info, "@@max_statement_time") {
			logged = info
		}
	}
	require.NoError(t, events.Err())

	// This is what mariadb-binlog puts before it.
	server.Exec(t, "SET pseudo_slave_mode = 1, @txbound_deadline = @@timestamp + 60; "+logged+"; SET pseudo_slave_mode = 0")
	assert.Equal(t, 1, server.Int(t, "SELECT COUNT(*) FROM t WHERE seconds > 0"), "the first run had a limit")
	assert.Equal(t, 1, server.Int(t, "SELECT COUNT(*) FROM t WHERE seconds = 0"), "the replay had none")
}

func TestAFailedLoadIsADefiniteFailure(t *testing.T) {
	broken := errors.New("the disk failed")
	mysql.RegisterReaderHandler("broken", func() io.Reader { return io.MultiReader(strings.NewReader("2\tb\n"), iotest.ErrReader(broken)) })
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.Exec(t, "SET GLOBAL local_infile = 1")
		f.open(f.server.DSN)
		err := f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, insert, 1, "a"))
			return f.exec(ctx, "LOAD DATA LOCAL INFILE 'Reader::broken' INTO TABLE t")
		})
		require.ErrorIs(t, err, broken)
		assert.Equal(t, txn.RolledBack, f.report.Outcome)
		f.server.AwaitIdle(t)
		assert.Empty(t, f.stored())
	})
}

func TestSettingTheSessionsClockDoesNotShortenTheBudget(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		assert.NoError(t, f.run(long, func(ctx context.Context) error {
			require.NoError(t, f.exec(ctx, "SET timestamp = UNIX_TIMESTAMP() + 3600"))
			return f.exec(ctx, "INSERT INTO t VALUES (1, SLEEP(0.05))")
		}))
	})
}

func TestOnceKeepsItsKeyTableIfItsCallbackMovesToAnother(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.CreateKeyTable(t.Context()))
		other := testsupport.Fresh(t, f.server.Kind)
		other.Exec(t, mysqlx.KeyTableSQL)
		_, err := txn.Once(t.Context(), f, long, "k", func(ctx context.Context) (int, error) { return 7, f.exec(ctx, "USE "+other.Name) })
		require.NoError(t, err)
		assert.Equal(t, 1, f.server.Int(t, "SELECT COUNT(*) FROM txbound_keys WHERE result = '7'"))
		assert.Zero(t, other.Int(t, "SELECT COUNT(*) FROM txbound_keys"))
	})
}
