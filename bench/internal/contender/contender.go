// Package contender has each way of running a transfer, or a single read, under a
// deadline that the benchmark compares.
package contender

import (
	"context"
	"time"

	"github.com/txbound/txbound/txn"
)

// PoolSize is the number of connections that every contender gets.
const PoolSize = 16

// The names of the contenders.
const (
	Txbound      = "txbound"
	Unconfigured = "txbound-unconfigured"
	Queue        = "txbound-queue"
	Sqlc         = "txbound-sqlc"
	ThroughSQL   = "txbound-sql"
	BeginFunc    = "beginfunc"
	BarePool     = "pool"
	Manager      = "transaction-manager"
	Recipe       = "recipe"
	Batched      = "hand-batched"

	Mysqlx             = "mysqlx"
	MysqlxThroughSQL   = "mysqlx-sql"
	MysqlxInterpolated = "mysqlx-interpolate"
	MysqlxBothFlags    = "mysqlx-both-flags"
	MysqlxQueue        = "mysqlx-queue"
	MysqlxSqlc         = "mysqlx-sqlc"
	DatabaseSQL        = "database-sql"
	Interpolated       = "database-sql-interpolate"
)

// A Server says where the tables are.
type Server struct {
	Postgres    bool
	DSN, Schema string
	Proxy       string // an address to dial in place of the DSN's
}

// A Func runs one transfer, or only reads its account's balance. The ctx has no
// deadline; it ends if the caller hangs up.
type Func func(context.Context, *Transfer) error

// An opener makes a pool, which lasts as long as the process.
type opener func(Server, *queries, *Meter) (Func, error)

// A Contender is one way to run a transfer, a single read, or both.
type Contender struct {
	Name           string
	Postgres       bool // else it is for MySQL and MariaDB
	Ours           bool
	transfer, read opener
}

// All lists the contenders in the order of the reports.
var All = []Contender{
	{Txbound, true, true, openTxbound, readAutocommit(unchanged)},
	{Unconfigured, true, true, openUnconfigured, nil},
	{Queue, true, true, openQueue, nil},
	{Sqlc, true, true, openSqlc, nil},
	{ThroughSQL, true, true, openThroughSQL, readAutocommit(throughSQL)},
	{BeginFunc, true, false, openBeginFunc, nil},
	{BarePool, true, false, nil, readBarePool},
	{Manager, true, false, openManager, nil},
	{Recipe, true, false, openRecipe((*queries).run), openRecipe((*queries).readBalance)},
	{Batched, true, false, openBatched, nil},

	{Mysqlx, false, true, defaultDSN.openMysqlx, defaultDSN.readMysqlx},
	{MysqlxThroughSQL, false, true, nil, defaultDSN.readThroughSQL},
	{MysqlxInterpolated, false, true, interpolated.openMysqlx, interpolated.readMysqlx},
	{MysqlxBothFlags, false, true, bothFlags.openMysqlx, bothFlags.readMysqlx},
	{MysqlxQueue, false, true, bothFlags.openQueue, nil},
	{MysqlxSqlc, false, true, bothFlags.openSqlc, nil},
	{DatabaseSQL, false, false, defaultDSN.openDatabaseSQL, defaultDSN.readDatabaseSQL},
	{Interpolated, false, false, interpolated.openDatabaseSQL, interpolated.readDatabaseSQL},
}

func (c Contender) opener(read bool) opener {
	if read {
		return c.read
	}
	return c.transfer
}

// Runs reports whether c can run single reads or, if read is false, transfers.
func (c Contender) Runs(read bool) bool { return c.opener(read) != nil }

// Open makes the contender's pool, which lasts as long as the process.
func (c Contender) Open(s Server, m *Meter, read bool) (Func, error) {
	return c.opener(read)(s, new(newQueries(s)), m)
}

// inUnit gives the deadline as the unit's own timeout. Given in ctx, it would be
// cut by Config.Margin, and txbound would stop earlier than its peers.
func inUnit(runner txn.Runner, run Func) Func {
	return func(ctx context.Context, t *Transfer) error {
		left := time.Until(t.Deadline)
		if left <= 0 {
			return context.DeadlineExceeded
		}
		return runner.RunInTx(ctx, txn.Spec{Name: "transfer", Timeout: left}, func(ctx context.Context) error { return run(ctx, t) })
	}
}

func underDeadline(run Func) Func {
	return func(ctx context.Context, t *Transfer) error {
		ctx, cancel := context.WithDeadline(ctx, t.Deadline)
		defer cancel()
		return run(ctx, t)
	}
}
