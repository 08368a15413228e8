// Package worker runs one contender in a process of its own, so that it shares
// no heap with the others and a crash is only its own result.
//
// The parent writes JSON to the worker's input: a [Setup], then one [Job] at a
// time. The worker answers with [Event] values, and ends when its input does.
package worker

import (
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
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
	Profile   string // a file for a CPU profile, if one is wanted
}

// A Job is one slice of load. With neither Rate nor Stall, each client starts a
// transfer as soon as its last one returns.
type Job struct {
	Clients  int
	Hot      bool // every transfer updates the same branch
	Budget   time.Duration
	Duration time.Duration
	Watch    bool // announce a sample of the locks taken

	// Rate is how many transfers start each second, whatever became of earlier
	// ones. Those of the first LeadIn are audited but not timed.
	Rate   float64
	LeadIn time.Duration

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

	// These leave out the lead-in.
	Elapsed         time.Duration
	Commits, InTime int
	Latencies       []time.Duration
}
