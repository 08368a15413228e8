package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// A site is one bank: a private server, and each route to it. Only its test's
// goroutine strikes faults, one at a time, and so touches the servers.
type site struct {
	t    *testing.T
	run  *run
	kind testsupport.Kind
	rand *rand.Rand

	server  *testsupport.Server
	db      *testsupport.Database
	bouncer *testsupport.PgBouncer // nil on MySQL and MariaDB
	routes  []*route
	excused func(plan, record, violation) bool // nil unless the server has a known limit

	lastID   atomic.Int64
	children int64
	killing  atomic.Int64               // odd while sessions are being killed
	provoke  atomic.Pointer[func(plan)] // while set, it alters each new plan
	stopping atomic.Bool
	working  atomic.Int32

	mu         sync.Mutex
	fault      string // the latest
	records    map[int64]record
	violations map[check]int
}

// A route is a client and the proxy between it and the server.
type route struct {
	*client
	name     string
	adapter  adapter
	proxy    *testsupport.Proxy
	pristine string // a new connection's settings
	commits  atomic.Int64
	losses   atomic.Int64 // units that got ErrUnavailable for a connection that they had

	replacing sync.Mutex // held to change client, and by workers to read it
}

func (r *route) currentClient() *client {
	r.replacing.Lock()
	defer r.replacing.Unlock()
	return r.client
}

const (
	tablesSQL = `CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL);
CREATE TABLE entries (unit BIGINT, leg INT, account INT NOT NULL, amount INT NOT NULL, tenant VARCHAR(9), PRIMARY KEY (unit, leg));`

	// With a trigger, each side of a transfer is one statement that both waits for a lock and leaves a trace.
	updateSQL       = `UPDATE accounts SET balance = balance + NEW.amount WHERE id = NEW.account`
	triggerSQL      = `CREATE TRIGGER post AFTER INSERT ON entries FOR EACH ROW `
	postgresTrigger = `CREATE FUNCTION post() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN ` + updateSQL + `; RETURN NULL; END';
ALTER TABLE accounts SET (fillfactor = 20);` + triggerSQL + `EXECUTE FUNCTION post()`

	// With this function, what looks like a read makes a transfer.
	transferSQL = `;CREATE FUNCTION transfer(u1 BIGINT, l1 INT, a1 INT, n1 INT, u2 BIGINT, l2 INT, a2 INT, n2 INT, stall FLOAT) RETURNS INT `
	bothSQL     = `BEGIN ` + insertSQL + `(u1, l1, a1, n1), (u2, l2, a2, n2); `

	postgresTransfer = transferSQL + `LANGUAGE plpgsql AS '` + bothSQL + `PERFORM pg_sleep(stall); RETURN 1; END'`
	mysqlTransfer    = transferSQL + `DETERMINISTIC ` + bothSQL + `RETURN SLEEP(stall); END`
)

func newSite(t *testing.T, r *run, kind testsupport.Kind) *site {
	return newSiteOn(t, r, testsupport.Private(t, kind, serverOptions(kind.IsPostgres())))
}

func serverOptions(postgres bool) (options testsupport.Options) {
	if postgres {
		// Little WAL between checkpoints keeps recovery short; what is kept lets a new standby catch up.
		options.Settings = map[string]string{"deadlock_timeout": "20ms", "jit": "off", "max_wal_size": "64MB", "wal_keep_size": "64MB"}
	}
	return options
}

func newSiteOn(t *testing.T, r *run, server *testsupport.Server) *site {
	kind := server.Kind
	s := &site{t: t, run: r, kind: kind, rand: rand.New(rand.NewPCG(r.seed, uint64(kind))),
		server: server, db: server.Fresh(t), records: map[int64]record{}, violations: map[check]int{}}
	routines := triggerSQL + updateSQL + mysqlTransfer + mysqlTenants
	if kind.IsPostgres() {
		routines = postgresTrigger + postgresTransfer + postgresTenants
	}
	rows := make([]string, accounts)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, 0)", id)
	}
	s.db.Exec(t, tablesSQL+unmarkedSQL+routines)
	s.db.Exec(t, "INSERT INTO accounts VALUES "+strings.Join(rows, ", "))
	if kind.IsPostgres() {
		s.bouncer = s.db.PgBouncer(t)
	}
	for _, a := range adaptersFor(kind) {
		s.routes = append(s.routes, s.newRoute(a))
	}
	require.NoError(t, s.routes[0].createKeyTable(t.Context()))
	return s
}

func (s *site) newRoute(a adapter) *route {
	r := &route{name: fmt.Sprintf("%v/%s", s.kind, a), adapter: a, proxy: s.newProxy(a)}
	var err error
	r.client, err = openClient(s.kind, a, r.proxy.DSN)
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if s.working.Load() == 0 { // or it would wait for a unit that hangs
			r.close()
		}
	})
	states, err := r.settings(s.t.Context(), 1)
	require.NoError(s.t, err)
	r.pristine = states[0].settings
	return r
}

func (s *site) newProxy(a adapter) *testsupport.Proxy {
	if a == bounced {
		return s.bouncer.Proxy(s.t)
	}
	return s.db.Proxy(s.t)
}

func (s *site) startWorkers() {
	s.t.Cleanup(s.stopWorkers)
	for _, r := range s.routes {
		for range r.workers() {
			s.working.Add(1)
			go s.work(r)
		}
	}
}

func (s *site) stopWorkers() {
	s.stopping.Store(true)
	s.await("every unit to return", func() bool { return s.working.Load() == 0 })
}

func (s *site) work(r *route) {
	defer s.working.Add(-1)
	for !s.stopping.Load() {
		p := newPlan(s.run.seed, s.lastID.Add(1))
		if provoke := s.provoke.Load(); provoke != nil {
			(*provoke)(p)
		}
		killing := s.killing.Load()
		rec := r.currentClient().perform(p)
		if !s.kind.IsPostgres() && (killing%2 == 1 || killing != s.killing.Load()) {
			// KILL CONNECTION can give its victim the same error as KILL QUERY.
			rec.Violations = slices.DeleteFunc(rec.Violations, func(v violation) bool { return v.Check == strayCancel })
		}
		s.file(r.name, p, rec)

		switch {
		case rec.committed():
			r.commits.Add(1)
		case rec.Lost:
			r.losses.Add(1)
		case rec.Refused:
			time.Sleep(50 * time.Millisecond) // refusals must not make up the count
		}
		if s.run.quota == 0 {
			time.Sleep(15 * time.Millisecond) // other packages' tests share the cores
		}
	}
}

// afterRetry is the column for units of any shape that committed on a later attempt.
const afterRetry = "after a retry"

// file counts a unit and keeps its record for checkStored.
func (s *site) file(route string, p plan, rec record) {
	s.run.units.Add(1)
	outcome := string(rec.Outcome)
	switch {
	case rec.Answer == unrecorded:
		outcome = "unrecorded"
	case rec.Answer == succeeded && !rec.committed():
		outcome = "repeat"
	case outcome == "": // database/sql turned away a context that had ended
		outcome = "not begun"
	}
	s.run.outcomes.add(route, outcome)
	if rec.Answer != unrecorded {
		s.run.shapeOutcomes.add(string(rec.Shape), outcome)
	}
	if rec.committed() {
		s.run.shapes.add(route, string(rec.Shape))
		if rec.Retried {
			s.run.shapes.add(route, afterRetry)
		}
	}
	for _, v := range rec.Violations {
		if s.excused != nil && s.excused(p, rec, v) {
			continue
		}
		s.violate(v.Check, "%s, on %s: %s", describe(p, rec), route, v.Detail)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[rec.ID] = rec
}

func (s *site) await(what string, done func() bool) {
	s.t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			_ = pprof.Lookup("goroutine").WriteTo(s.t.Output(), 1)
			s.violate(hang, "still waiting for %s", what)
			s.t.FailNow()
		}
	}
}

// hold lets a state of affairs last for between half of d and d.
func (s *site) hold(d time.Duration) { time.Sleep(between(s.rand, d/2, d)) }

// awaitRecovery waits until every route commits again, and inspects a connection of each.
func (s *site) awaitRecovery() {
	for _, r := range s.routes {
		enough := r.commits.Load() + int64(r.poolSize)
		s.await(r.name+" to commit again", func() bool {
			if r.adapter == bounced {
				s.reviveBouncer()
			}
			return r.commits.Load() >= enough
		})
		s.checkSettings(r, 1)
	}
	s.checkSessionLocks()
}

// reviveBouncer stands in for a supervisor: PgBouncer 1.18 crashes if a cancel's connection is cut.
func (s *site) reviveBouncer() {
	if conn, err := net.Dial("tcp", s.bouncer.Addr()); err == nil {
		_ = conn.Close()
		return
	}
	s.run.faults.add("PgBouncer died by itself", s.kind.String())
	require.NoError(s.t, s.bouncer.Restart(context.Background()))
}

// awaitCoverage keeps a run from passing because little happened in it.
func (s *site) awaitCoverage() {
	for _, r := range s.routes {
		for _, shape := range shapes {
			s.await(fmt.Sprintf("a %s unit to commit on %s", shape, r.name), func() bool {
				return !r.has(shape) || s.run.shapes.get(r.name, string(shape)) > 0
			})
		}
	}
}
