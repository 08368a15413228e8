// Package worker runs one contender in a process of its own, so that it shares
// no heap with the others and a crash is only its own result.
//
// The parent writes JSON to the worker's input: a [Setup], then one [Job] at a
// time. The worker answers with [Event] values, and ends when its input does.
package worker

import (
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
)

// The rows that pgbench makes for each unit of scale, which is one branch.
const (
	TellersPerBranch  = 10
	AccountsPerBranch = 100_000
)

// Setup says what a worker is.
type Setup struct {
	Contender string
	Server    contender.Server
	Scale     int
	Read      bool   // it runs single reads in place of transfers
	Profile   string // a file for a CPU profile, if one is wanted
}

// In a mixed job, each transfer sleeps in Go code while it has its connection.
const (
	quickWork, quickBudget = 10 * time.Millisecond, 300 * time.Millisecond
	slowWork, slowShare    = 400 * time.Millisecond, 0.13

	// MixedRate is how many of them keep a pool 70% busy.
	MixedRate = 0.7 * contender.PoolSize * float64(time.Second) / (slowShare*float64(slowWork) + (1-slowShare)*float64(quickWork))
)

// A Job is one slice of load. The transfers of its lead-in are audited too.
type Job struct {
	generator.Plan
	Hot    bool          // every transfer updates the same branch
	Mixed  bool          // most transfers are quick and have a short budget, and some are slow
	Watch  bool          // announce a sample of the locks taken
	Freeze time.Duration // the parent locks every branch for this long, soon after the start

	// With a Stall, the parent goes on to write an account for each transfer
	// that is to start, and zero at the end.
	Stall    contender.Stall
	StallFor time.Duration
}

// An Event has one field set.
type Event struct {
	Warm  bool   `json:",omitempty"` // the connections are ready and the job begins
	Lock  *Lock  `json:",omitempty"`
	Tally *Tally `json:",omitempty"` // the job has ended
}

// A Lock announces that a transfer has just locked an account.
type Lock struct {
	Transfer     int64
	Account      int
	At, Deadline time.Time
}

// A Tally is what the callers of a job's transfers saw.
type Tally struct {
	// The transfers are numbered from 1 to Started. Those in neither list failed.
	Started            int64
	Succeeded, InDoubt []int64
	FirstError         string
	HungUp             map[int64]time.Time

	RoundTrips, Lost int64

	generator.Timings
}
