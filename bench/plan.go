package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/worker"
	"github.com/txbound/txbound/testsupport"
)

// The scenarios. Each stall is one too.
const (
	singleRead = "read"
	throughput = "throughput"
	hotRow     = "hot-row"
	overload   = "overload"
	recovery   = "recovery"
	mixed      = "mixed"
	allStalls  = "stalls"
)

const (
	oneHop         = time.Millisecond
	overloadBudget = 100 * time.Millisecond
	stallBudgets   = 3 // a stall lasts this many budgets
)

var stalls = []contender.Stall{contender.LockWait, contender.SlowStatement, contender.SlowBatch, contender.StuckCallback, contender.HangUp}

// A benchCase is one scenario with one set of parameters on one server.
type benchCase struct {
	Server   string
	Scenario string
	Clients  int
	Latency  time.Duration
	Budget   time.Duration
	Slice    time.Duration `json:",omitempty"`
	Rounds   int
	Capacity float64 `json:",omitempty"` // in a closed loop: of txbound, or in recovery of the plain driver
	Rate     float64 `json:",omitempty"`
	Freeze   float64 `json:",omitempty"` // in recovery, for how many budgets no transfer can finish
	Results  []*result

	postgres bool
	stall    contender.Stall
}

// plan lists the cases for one kind of server.
func (o *options) plan(kind testsupport.Kind) []*benchCase {
	const all, ample = contender.PoolSize, 5 * time.Second
	var defaults []benchCase
	closedLoop := func(scenario string, clients int, latency time.Duration) {
		defaults = append(defaults, benchCase{Scenario: scenario, Clients: clients, Latency: latency, Budget: ample, Slice: 100 * time.Millisecond, Rounds: 5})
	}
	for _, scenario := range []string{singleRead, throughput} {
		closedLoop(scenario, 1, 0)
		closedLoop(scenario, all, 0)
		closedLoop(scenario, 1, oneHop)
	}
	closedLoop(hotRow, all, oneHop)
	defaults = append(defaults,
		benchCase{Scenario: overload, Clients: all, Latency: oneHop, Budget: overloadBudget, Slice: 700 * time.Millisecond, Rounds: 3, Rate: o.rate},
		benchCase{Scenario: recovery, Clients: all, Latency: oneHop, Budget: time.Second, Freeze: 0.95, Rounds: 1},
		benchCase{Scenario: recovery, Clients: all, Latency: oneHop, Budget: 500 * time.Millisecond, Freeze: 1.5, Rounds: 1},
		benchCase{Scenario: mixed, Clients: all, Budget: ample, Slice: 3 * time.Second, Rounds: 1, Rate: worker.MixedRate})
	for _, stall := range stalls {
		defaults = append(defaults, benchCase{Scenario: string(stall), stall: stall, Clients: all, Budget: 40 * time.Millisecond, Rounds: 2})
	}

	var cases []*benchCase
	for _, c := range defaults {
		if !wanted(o.scenarios, c.Scenario) && (c.stall == "" || !wanted(o.scenarios, allStalls)) {
			continue
		}
		c.Server, c.postgres = kind.String(), kind.IsPostgres()
		c.Clients, c.Rounds, c.Budget = cmp.Or(o.clients, c.Clients), cmp.Or(o.rounds, c.Rounds), cmp.Or(o.budget, c.Budget)
		c.Latency = *cmp.Or(o.latency, &c.Latency)
		if c.stall == "" {
			c.Slice = cmp.Or(o.duration, c.Slice, 2*c.freeze()+c.Budget/2)
		}
		ours, plain := c.sides()
		for _, who := range contender.All {
			repeats := o.brief && kind == testsupport.Postgres15 && (who.Name != ours && who.Name != plain || c.countsFailures())
			if wanted(o.contenders, who.Name) && c.admits(who) && !repeats {
				c.Results = append(c.Results, newResult(who))
			}
		}
		if len(c.Results) > 0 && !slices.ContainsFunc(cases, func(other *benchCase) bool { return other.title() == c.title() }) {
			cases = append(cases, &c)
		}
	}
	return cases
}

func (c *benchCase) admits(who contender.Contender) bool {
	ours, plain := c.sides()
	switch {
	case who.Postgres != c.postgres || !who.Runs(c.Scenario == singleRead):
		return false
	case c.closedLoop() || who.Name == ours || who.Name == plain:
		return c.stall != contender.SlowBatch || who.Postgres // database/sql has no batches.
	case c.countsFailures() || !who.Postgres || who.Name == contender.Batched || who.Name == contender.Sqlc:
		return false
	}
	return c.stall != contender.SlowBatch || who.Name != contender.ThroughSQL
}

func (c *benchCase) closedLoop() bool {
	return c.Scenario == singleRead || c.Scenario == throughput || c.Scenario == hotRow
}

// countsFailures reports whether the load is within capacity, so that the figure
// of interest is how many transfers fail.
func (c *benchCase) countsFailures() bool { return c.Scenario == recovery || c.Scenario == mixed }

func (c *benchCase) freeze() time.Duration { return time.Duration(c.Freeze * float64(c.Budget)) }

// sides names the contender that the case is about, and the plain driver. On MySQL
// they have the same DSN, which is the plain driver's best unless locks are timed.
func (c *benchCase) sides() (ours, plain string) {
	switch {
	case !c.postgres && c.stall != "":
		return contender.Mysqlx, contender.DatabaseSQL
	case !c.postgres:
		return contender.MysqlxInterpolated, contender.Interpolated
	case c.Scenario == singleRead:
		return contender.Txbound, contender.BarePool
	}
	return contender.Txbound, contender.BeginFunc
}

func (c *benchCase) result(name string) *result {
	if i := slices.IndexFunc(c.Results, func(r *result) bool { return r.Contender == name }); i >= 0 {
		return c.Results[i]
	}
	return nil
}

func (c *benchCase) title() string {
	link := "direct"
	if c.Latency > 0 {
		link = fmt.Sprint("+", c.Latency)
	}
	load := fmt.Sprint(c.Clients, " clients")
	switch {
	case c.Scenario == recovery:
		load = fmt.Sprintf("%v stall, %v budget", c.freeze(), c.Budget)
	case c.Scenario == mixed:
		load = "quick and slow under one name"
	case !c.closedLoop():
		load = fmt.Sprint(c.Budget, " budget")
	case c.Clients == 1:
		load = "1 client"
	}
	return fmt.Sprintf("%s, %s, %s, %s", c.Server, c.Scenario, load, link)
}

func (c *benchCase) job() worker.Job {
	job := worker.Job{
		Plan: generator.Plan{Clients: c.Clients, Budget: c.Budget, Duration: c.Slice, Rate: c.Rate},
		Hot:  c.Scenario == hotRow || c.Scenario == overload, Mixed: c.Scenario == mixed, Freeze: c.freeze(),
	}
	switch {
	case c.stall != "":
		job.Stall, job.StallFor, job.Watch = c.stall, stallBudgets*c.Budget, true
	case c.Scenario == overload:
		// Everyone keeps up until the queue is one budget long, so that part is not timed.
		job.LeadIn, job.Watch = 3*c.Budget, true
	}
	return job
}
