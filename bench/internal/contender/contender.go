// Package contender has each way of running a transfer under a deadline that
// the benchmark compares.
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
	ThroughSQL   = "txbound-sql"
	BeginFunc    = "beginfunc"
	Manager      = "transaction-manager"
	Recipe       = "recipe"
	Batched      = "hand-batched"
	Mysqlx       = "mysqlx"
	DatabaseSQL  = "database-sql"
)

// A Server says where the tables are.
type Server struct {
	Postgres    bool
	DSN, Schema string
	Proxy       string // an address to dial in place of the DSN's
}

// A Func runs one transfer. The ctx has no deadline; it ends if the caller hangs up.
type Func func(context.Context, *Transfer) error

// A Contender is one way to run a transfer.
type Contender struct {
	Name     string
	Postgres bool // else it is for MySQL and MariaDB
	Ours     bool
	open     func(Server, *queries, *Meter) (Func, error)
}

// All lists the contenders in the order of the reports.
var All = []Contender{
	{Txbound, true, true, openTxbound},
	{Unconfigured, true, true, openUnconfigured},
	{Queue, true, true, openQueue},
	{ThroughSQL, true, true, openThroughSQL},
	{BeginFunc, true, false, openBeginFunc},
	{Manager, true, false, openManager},
	{Recipe, true, false, openRecipe},
	{Batched, true, false, openBatched},
	{Mysqlx, false, true, openMysqlx},
	{DatabaseSQL, false, false, openDatabaseSQL},
}

// Open makes the contender's pool, which lasts as long as the process.
func (c Contender) Open(s Server, m *Meter) (Func, error) {
	return c.open(s, new(newQueries(s)), m)
}

// inUnit gives the deadline as the unit's own timeout. Given in ctx, it would be
// cut by Config.Margin, and txbound would stop earlier than its peers.
func inUnit(runner txn.Runner, q *queries, r repository) Func {
	return func(ctx context.Context, t *Transfer) error {
		left := time.Until(t.Deadline)
		if left <= 0 {
			return context.DeadlineExceeded
		}
		return runner.RunInTx(ctx, txn.Spec{Name: "transfer", Timeout: left}, func(ctx context.Context) error {
			return q.run(ctx, r, t)
		})
	}
}

func underDeadline(run Func) Func {
	return func(ctx context.Context, t *Transfer) error {
		ctx, cancel := context.WithDeadline(ctx, t.Deadline)
		defer cancel()
		return run(ctx, t)
	}
}
