package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/worker"
	"github.com/txbound/txbound/testsupport"
)

// The scenarios. Each stall is one too.
const (
	throughput = "throughput"
	hotRow     = "hot-row"
	overload   = "overload"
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
	Capacity float64 `json:",omitempty"` // of txbound or mysqlx, in a closed loop
	Rate     float64 `json:",omitempty"`
	Results  []*result

	postgres bool
	stall    contender.Stall
}

// plan lists the cases for one kind of server.
func (o *options) plan(kind testsupport.Kind) []*benchCase {
	const all, brief = contender.PoolSize, 100 * time.Millisecond
	defaults := []benchCase{
		{Scenario: throughput, Clients: 1, Budget: 5 * time.Second, Slice: brief, Rounds: 7},
		{Scenario: throughput, Clients: all, Budget: 5 * time.Second, Slice: brief, Rounds: 7},
		{Scenario: throughput, Clients: 1, Latency: oneHop, Budget: 5 * time.Second, Slice: brief, Rounds: 7},
		{Scenario: hotRow, Clients: all, Latency: oneHop, Budget: 5 * time.Second, Slice: brief, Rounds: 7},
		{Scenario: overload, Clients: all, Latency: oneHop, Budget: overloadBudget, Slice: 700 * time.Millisecond, Rounds: 3, Rate: o.rate},
	}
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
			c.Slice = cmp.Or(o.duration, c.Slice)
		}
		for _, who := range contender.All {
			repeats := o.brief && kind == testsupport.Postgres15 && who.Name != contender.Txbound && who.Name != contender.BeginFunc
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
	switch {
	case who.Postgres != c.postgres:
		return false
	case who.Name == contender.Batched: // It has no deadline to keep.
		return c.Scenario == throughput || c.Scenario == hotRow
	case c.stall == contender.SlowBatch: // database/sql has no batches.
		return who.Postgres && who.Name != contender.ThroughSQL
	}
	return true
}

// sides names the contender that the targets are about, and the plain driver.
func (c *benchCase) sides() (ours, plain string) {
	if c.postgres {
		return contender.Txbound, contender.BeginFunc
	}
	return contender.Mysqlx, contender.DatabaseSQL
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
	case c.stall != "" || c.Scenario == overload:
		load = fmt.Sprint(c.Budget, " budget")
	case c.Clients == 1:
		load = "1 client"
	}
	return fmt.Sprintf("%s, %s, %s, %s", c.Server, c.Scenario, load, link)
}

func (c *benchCase) job() worker.Job {
	job := worker.Job{Clients: c.Clients, Hot: c.Scenario == hotRow, Budget: c.Budget, Duration: c.Slice}
	switch {
	case c.stall != "":
		job.Stall, job.StallFor, job.Watch = c.stall, stallBudgets*c.Budget, true
	case c.Scenario == overload:
		// Everyone keeps up until the queue is one budget long, so that part is not timed.
		job.Hot, job.Rate, job.LeadIn, job.Watch = true, c.Rate, 3*c.Budget, true
	}
	return job
}
