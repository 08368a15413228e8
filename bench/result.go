package main

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/worker"
)

// A result is what one contender did in one case.
type result struct {
	Contender           string
	Rounds              []round
	Throughput, Goodput spread

	Latency, LockHold, PastDeadline generator.Distribution

	Transfers, Failed int64 // in the timed slices, lead-in included
	RoundTrips        float64
	ConnectionsLost   int64
	UnknownOutcomes   int
	FalseOutcomes     int
	Balanced          bool
	Crashes           []string `json:",omitempty"`
	FirstError        string   `json:",omitempty"`

	ours  bool
	trips int64

	latency, lockHold, pastDeadline generator.Histogram
}

// A round has rates for each second, which are zero after a crash.
type round struct {
	Throughput float64 // commits
	Goodput    float64 // commits that returned within the budget
}

func newResult(who contender.Contender) *result {
	return &result{Contender: who.Name, ours: who.Ours, Balanced: true}
}

// addEvidence takes in what the server showed of a slice, timed or not.
func (r *result) addEvidence(s slice) {
	r.Balanced = r.Balanced && s.balanced
	if s.crash != nil {
		// Its locks went with its process, which says nothing of its deadlines.
		r.Crashes = append(r.Crashes, s.crash.Error())
		return
	}
	if !s.read {
		r.FalseOutcomes += falseOutcomes(s.tally, s.stored)
	}
	r.UnknownOutcomes += len(s.tally.InDoubt)
	r.ConnectionsLost += s.tally.Lost
	r.FirstError = cmp.Or(r.FirstError, s.tally.FirstError)
	for _, h := range s.holds {
		r.lockHold.Add(h.freed.Sub(h.At))
		r.pastDeadline.Add(h.freed.Sub(cmp.Or(s.tally.HungUp[h.Transfer], h.Deadline)))
	}
}

func (r *result) addRound(t *worker.Tally) {
	if t == nil {
		r.Rounds = append(r.Rounds, round{})
		return
	}
	seconds := t.Elapsed.Seconds()
	r.Rounds = append(r.Rounds, round{float64(t.Commits) / seconds, float64(t.InTime) / seconds})
	r.Transfers += t.Started
	r.Failed += t.Started - int64(len(t.Succeeded)+len(t.InDoubt))
	r.trips += t.RoundTrips
	r.latency.Add(t.Latencies...)
}

func (r *result) summarize() {
	var throughputs, goodputs []float64
	for _, round := range r.Rounds {
		throughputs, goodputs = append(throughputs, round.Throughput), append(goodputs, round.Goodput)
	}
	r.Throughput, r.Goodput = spreadOf(throughputs), spreadOf(goodputs)
	r.RoundTrips = float64(r.trips) / float64(max(1, r.Transfers))
	r.Latency, r.LockHold, r.PastDeadline = r.latency.Distribution(), r.lockHold.Distribution(), r.pastDeadline.Distribution()
}

// speedOver compares throughput round by round, since the machine's speed
// varies less within a round than between two.
func (r *result) speedOver(peer *result) (spread, bool) {
	if r == nil || peer == nil {
		return spread{}, false
	}
	var ratios []float64
	for i, theirs := range peer.Rounds {
		if theirs.Throughput > 0 {
			ratios = append(ratios, r.Rounds[i].Throughput/theirs.Throughput)
		}
	}
	return spreadOf(ratios), len(ratios) > 0
}

// A spread is the median of the rounds, and their lower and upper quartiles.
type spread struct{ Median, Low, High float64 }

func spreadOf(values []float64) spread {
	n := len(values)
	if n == 0 {
		return spread{}
	}
	values = slices.Sorted(slices.Values(values))
	return spread{
		Median: (values[(n-1)/2] + values[n/2]) / 2,
		Low:    stat.Quantile(0.25, stat.Empirical, values, nil),
		High:   stat.Quantile(0.75, stat.Empirical, values, nil),
	}
}
