// Package conformance checks that an adapter keeps txbound's guarantees on a
// real server. It judges from a second connection, by rows, locks and running
// statements, and not by the returned error alone.
//
// An adapter implements [DB], describes each way to reach it as a [Target], and
// calls [Run] from one test.
package conformance

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// A DB is an adapter as the suite uses it.
type DB interface {
	txn.Runner
	Querier

	// Autocommit returns the adapter's handle of that name.
	Autocommit(limit time.Duration) Querier
	// Raw returns the driver's own pool, where statements run outside any unit.
	Raw() Querier
	// SQL returns the sql.DB of the handle from Autocommit.
	SQL(limit time.Duration) *sql.DB
	// Queue is the adapter's method of that name.
	Queue(ctx context.Context, sql string, args ...any) error
	// Queued returns the adapter's handle of that name, made from that of Autocommit.
	Queued(limit time.Duration) Querier
	CreateKeyTable(ctx context.Context) error
	Shutdown(ctx context.Context) error
	Close() error
}

// A Querier runs SQL that has the server's own placeholders.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (affected int64, err error)
	Query(ctx context.Context, sql string, args ...any) (Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) Row
}

// A Row is the result of QueryRow. With no row, Scan's error matches sql.ErrNoRows.
type Row interface {
	Scan(dest ...any) error
}

// Rows is the result of Query.
type Rows interface {
	Row
	Next() bool
	Err() error
	Close()
}

// A Target is one adapter, in one configuration, on one kind of server.
type Target struct {
	// Name names the target's subtest.
	Name string
	Kind testsupport.Kind

	// Server is the server of that Kind, such as a cluster's. If it is nil, the
	// suite uses [testsupport.Shared].
	Server *testsupport.Server

	// Except names the cases that cannot apply to the target, each with the reason.
	Except map[string]string

	// Open returns a DB whose units share at most poolSize connections. The DSN
	// is as [testsupport.Database] gives it, and may already have parameters.
	Open func(ctx context.Context, dsn string, cfg txn.Config, poolSize int) (DB, error)

	// TLS encrypts the connections. Cases whose fault must recognise SQL or a
	// cancel request on the wire are left out.
	TLS bool

	// PgBouncer puts one in transaction mode in front of the server.
	PgBouncer bool

	// MultiStatements says that Exec with no arguments takes several statements.
	MultiStatements bool

	// SingleReads says that an autocommitted SELECT takes no round trip for COMMIT.
	SingleReads bool

	// HoldsWrites says that Queue holds a write back, rather than run it at once.
	HoldsWrites bool

	// BareContextErrors says that statements go through a plain *sql.DB. That
	// answers a context which has ended with its bare error, without calling the
	// adapter, and may do the same in Rows.Err.
	BareContextErrors bool
}

// A testCase is one behaviour, checked on every target that can show it.
type testCase struct {
	name string
	run  func(*testing.T, *fixture)
	only func(Target) bool // nil: all targets
}

func readableWire(t Target) bool { return !t.TLS }
func onPostgres(t Target) bool   { return t.Kind.IsPostgres() }
func onMySQL(t Target) bool      { return !t.Kind.IsPostgres() }

func allCases() []testCase {
	return slices.Concat(
		budgetCases(), limitCases(), stopCases(), cancelCases(), networkCases(), commitCases(),
		outcomeCases(), controlCases(), misuseCases(), reportCases(), autocommitCases(),
		nestCases(), retryCases(), hookCases(), onceCases(), shedCases(), modelCases(),
		readCases(), doubtCases(), pinnedCases(), turnCases(), recoveryCases(), recordCases(), settingsCases(), explainCases(), shutdownCases(), idleCases(), sessionCases(), queueCases(),
	)
}

// Run runs the suite on each target, as subtests named target/case.
// Cases run many at once, whatever -parallel says.
func Run(t *testing.T, targets ...Target) {
	databases := newStock(t)
	starts := new(gate)
	var running sync.WaitGroup
	for i, target := range targets {
		running.Go(func() {
			t.Run(target.Name, func(t *testing.T) {
				// Each target starts elsewhere in the list, so that the busy cases do not all meet.
				cases := allCases()
				first := i * len(cases) / len(targets)
				runTarget(t, target, slices.Concat(cases[first:], cases[:first]), databases, starts)
			})
		})
	}
	running.Wait()
}

func runTarget(t *testing.T, target Target, cases []testCase, databases *stock, starts *gate) {
	for name := range target.Except {
		if !slices.ContainsFunc(cases, func(c testCase) bool { return c.name == name }) {
			t.Errorf("Except names %q, which is no case", name)
		}
	}
	var running sync.WaitGroup
	for _, c := range cases {
		if c.only != nil && !c.only(target) {
			continue
		}
		if reason, ok := target.Except[c.name]; ok {
			t.Logf("%s is left out: %s", c.name, reason)
			continue
		}
		starts.enter()
		running.Go(func() {
			defer starts.leave()
			t.Run(c.name, func(t *testing.T) { c.run(t, newFixture(t, target, databases)) })
		})
	}
	running.Wait()
}
