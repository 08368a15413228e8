package mysqlx_test

import (
	"context"
	"database/sql/driver"
	"errors"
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

// A wrapper is a connector that wraps the driver's connections, as tracers do.
type wrapper struct {
	driver.Connector
	wrap func(driver.Conn) driver.Conn
}

func (w wrapper) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := w.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return w.wrap(conn), nil
}

// openWrapped replaces the fixture's DB with one whose connections are wrapped. It does not connect.
func (f *fixture) openWrapped(wrap func(driver.Conn) driver.Conn) {
	connector, err := mysql.MySQLDriver{}.OpenConnector(f.proxy.DSN)
	require.NoError(f.t, err)
	db, err := mysqlx.New(wrapper{connector, wrap}, f.config(), mysqlx.WithPoolSize(1))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, db.Close()) })
	f.DB = db
}

type (
	withContexts interface {
		driver.Conn
		driver.ExecerContext
		driver.QueryerContext
		driver.ConnPrepareContext
	}
	bareConn struct{ driver.Conn }
	bareStmt struct{ driver.Stmt }
)

func (c bareConn) Prepare(query string) (driver.Stmt, error) {
	stmt, err := c.Conn.Prepare(query)
	return bareStmt{stmt}, err
}

func TestConnectorsThatLackOptionalInterfacesWork(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.server.HoldLock(t, "INSERT INTO t VALUES (9, 'rival')")
		for _, wrap := range []func(driver.Conn) driver.Conn{
			func(c driver.Conn) driver.Conn { return struct{ withContexts }{c.(withContexts)} },
			func(c driver.Conn) driver.Conn { return bareConn{c} },
		} {
			f.openWrapped(wrap)
			require.NoError(t, f.Pool().Ping())
			require.ErrorIs(t, f.cancelDuring("waits", f.writeThenWait), context.Canceled)
			assert.False(t, f.report.ConnLost)
			require.NoError(t, f.run(long, func(ctx context.Context) error { return f.exec(ctx, insert, 2, "b") }))
			require.NoError(t, f.run(txn.Spec{Timeout: time.Minute, ReadOnly: true}, func(ctx context.Context) error {
				assert.Equal(t, "[{b true}] <nil> 0", answer(ctx, f, "SELECT v FROM t WHERE id = ?", 2))
				return nil
			}))
			f.server.Exec(t, "DELETE FROM t WHERE id = 2")
		}
	})
}

// An editedConn changes the text of queries, so that the server passes for another.
type editedConn struct {
	withContexts
	edit *strings.Replacer
}

func (c editedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.withContexts.QueryContext(ctx, c.edit.Replace(query), args)
}

func editing(pairs ...string) func(driver.Conn) driver.Conn {
	return func(c driver.Conn) driver.Conn { return editedConn{c.(withContexts), strings.NewReplacer(pairs...)} }
}

func nothing(context.Context) error { return nil }

func TestAServerThatLacksALimitIsRefusedByName(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		version, product := f.ask("SELECT VERSION()"), f.ask("SELECT @@version_comment")
		f.openWrapped(editing("'max_execution_time', 'max_statement_time', ", ""))
		err := f.run(long, nothing)
		require.ErrorIs(t, err, txn.ErrConfig)
		for _, want := range []string{version, product, "has no variable max_"} {
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestMistakesInTheConfigurationAreNotOutages(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		try := func(dsn string) error {
			db, err := mysqlx.Open(dsn, f.config())
			require.NoError(t, err)
			defer func() { _ = db.Close() }()
			return db.RunInTx(t.Context(), long, nothing)
		}
		for _, dsn := range []string{
			f.dsn(func(c *mysql.Config) { c.Passwd = "secret" }),
			f.dsn(func(c *mysql.Config) { c.DBName = "absent" }),
			f.server.DSN + "?ssl-mode=VERIFY_CA", f.server.DSN + "?tls=true", f.server.DSN + "?absent=1",
			f.server.DSN + "?sql_mode=SOMETIMES", f.server.DSN + "?time_zone='Nowhere'", f.server.DSN + "?charset=absent",
			f.server.DSN + "?sql_select_limit=5",
		} {
			err := try(dsn)
			require.ErrorIs(t, err, txn.ErrConfig, dsn)
			require.NotErrorIs(t, err, txn.ErrUnavailable, dsn)
			assert.NotContains(t, err.Error(), "secret")
		}

		full := f.account("f", "USAGE", "MAX_USER_CONNECTIONS 1")
		f.open(full, mysqlx.WithoutKill())
		err := try(full)
		assert.Equal(t, 1226, number(err))
		require.ErrorIs(t, err, txn.ErrUnavailable)
		require.NotErrorIs(t, err, txn.ErrConfig)
	})
}

func TestAURLThatAsksForTLSGetsIt(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		cfg, err := mysql.ParseDSN(f.server.DSN)
		require.NoError(t, err)
		f.open("mysql://" + cfg.User + ":" + cfg.Passwd + "@" + cfg.Addr + "/" + cfg.DBName + "?ssl-mode=REQUIRED&reconnect=true")
		var cipher string
		require.NoError(t, f.Pool().QueryRow("SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(new(string), &cipher))
		assert.NotEmpty(t, cipher)
	})
}

func TestAConnectThatOutlastsItsUnitWarmsThePool(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		f.openWrapped(func(c driver.Conn) driver.Conn {
			time.Sleep(short.Timeout + 100*time.Millisecond)
			return c
		})
		write := func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }
		err := f.run(short, write)
		require.ErrorIs(t, err, txn.ErrTimeout)
		for try := 0; try < 20 && err != nil; try++ {
			err = f.run(short, write)
		}
		require.NoError(t, err)
	})
}

func TestADemotedPrimaryFailsOneWrite(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		promoted := f.server
		oldServer := testsupport.Private(t, f.server.Kind, testsupport.Options{})
		old, err := oldServer.OpenDatabase(t.Context(), f.server.Name)
		require.NoError(t, err)
		t.Cleanup(func() { _ = old.Close() })
		old.Exec(t, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(100))")
		f.account("d", "USAGE", "")
		f.server = old
		dsn := f.account("d", "USAGE", "") // the same account on both, which read_only applies to
		f.server = promoted

		f.proxy.Retarget(old.Addr())
		f.open(dsn)
		old.Exec(t, "SET GLOBAL read_only = ON")
		write := func(ctx context.Context) error { return f.exec(ctx, insert, 1, "a") }
		primary := f.DB
		f.open(dsn)
		err = f.run(long, write)
		assert.Equal(t, 1290, number(err))
		require.NotErrorIs(t, err, txn.ErrUnavailable, "a pool that has only ever reached a replica has not seen a failover")

		f.DB = primary
		f.proxy.Retarget(promoted.Addr())
		require.ErrorIs(t, f.run(long, write), txn.ErrUnavailable)
		require.NoError(t, f.run(long, write))
		assert.Equal(t, "1=a", f.stored())
	})
}

func TestAClustersAnswersToCommit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		spec := txn.Spec{Timeout: time.Minute, Attempts: 2}
		write := func(ctx context.Context) error { return f.exec(ctx, "REPLACE INTO t VALUES (1, 'a')") }
		for _, c := range []struct {
			number uint16
			member string // its state in a replication group
			known  bool
		}{
			{1213, "", true}, {1047, "", true}, {3101, "ONLINE", true},
			{1180, "", false}, {3100, "ONLINE", false}, {3101, "ERROR", false}, {1105, "", false}, {2013, "", false},
		} {
			f.openWrapped(func(conn driver.Conn) driver.Conn { return memberConn{conn.(withContexts), c.member} })
			f.proxy.On(testsupport.IsCommit, testsupport.Fail(c.number, "from the cluster"))
			err := f.run(spec, write)
			assert.Equal(t, c.known, err == nil, "%v is retried: %v", c, err)
			assert.Equal(t, !c.known, errors.Is(err, txn.ErrCommitUnknown), c)
		}
	})
}

// A memberConn passes for a connection to a member of a replication group, if it has a state.
type memberConn struct {
	withContexts
	state string
}

func (c memberConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if strings.Contains(query, "replication_group_members") {
		query = "SELECT 'state', '" + c.state + "'"
	}
	rows, err := c.withContexts.QueryContext(ctx, query, args)
	if err == nil && c.state != "" && strings.Contains(query, "group_replication_group_name") {
		rows = &withRow{rows, []driver.Value{"group_replication_group_name", "a group"}}
	}
	return rows, err
}

type withRow struct {
	driver.Rows
	first []driver.Value
}

func (r *withRow) Next(dest []driver.Value) error {
	if r.first == nil {
		return r.Rows.Next(dest)
	}
	copy(dest, r.first)
	r.first = nil
	return nil
}

func TestOnAClusterOnlyACommitProvesAKeyAbsent(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.CreateKeyTable(t.Context()))
		for _, state := range []string{"", "ONLINE"} {
			f.openWrapped(func(conn driver.Conn) driver.Conn { return memberConn{conn.(withContexts), state} })
			commit := f.proxy.On(testsupport.IsCommit, testsupport.Pass)
			status, err := txn.KeyStatus(t.Context(), f, long, "k")
			require.NoError(t, err)
			assert.Equal(t, txn.KeyAbsent, status)
			assert.Equal(t, state != "", commit.Remove())
			assert.Zero(t, f.server.Int(t, "SELECT COUNT(*) FROM txbound_keys"))
		}
	})
}
