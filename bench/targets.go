package main

import (
	"fmt"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
)

// A target is one of the project's performance targets, as this run measured it.
type target struct {
	Case, Measure, Want, Measured, Verdict string
}

const (
	met       = "met"
	missed    = "MISSED"
	undecided = "too few samples"
)

// statements is how many a transfer has. Only one of them has a result.
const statements = 5

// tripTargets give the most round trips: the peer's if there is one, or else a number.
var tripTargets = []struct {
	scenario, ours, peer string
	trips                float64
}{
	{singleRead, contender.Txbound, "", 1},
	{singleRead, contender.ThroughSQL, "", 1},
	{singleRead, contender.Mysqlx, contender.DatabaseSQL, 0},
	{singleRead, contender.MysqlxThroughSQL, contender.DatabaseSQL, 0},
	{singleRead, contender.MysqlxInterpolated, contender.Interpolated, 0},
	{singleRead, contender.MysqlxBothFlags, contender.Interpolated, 0},
	{throughput, contender.Txbound, "", statements + 1},
	{throughput, contender.Queue, "", 2},
	{throughput, contender.Sqlc, "", 2},
	{throughput, contender.MysqlxBothFlags, "", statements + 1},
	{throughput, contender.MysqlxQueue, "", 2},
	{throughput, contender.MysqlxSqlc, "", 2},
}

// speedTargets give the least ratio for one client and for a full pool of them
// directly, for one client at a distance, and on the hot row. Zero is no target.
var speedTargets = []struct {
	scenario, ours, peer string
	one, all, far, hot   float64
}{
	{singleRead, contender.Txbound, contender.BarePool, 0.8, 0.9, 0.97, 0},
	{singleRead, contender.Txbound, contender.Recipe, 2, 2, 3.5, 0},
	{throughput, contender.Txbound, contender.BeginFunc, 1, 1, 1.12, 0},
	{throughput, contender.Queue, contender.BeginFunc, 2, 0, 3, 9},
	{throughput, contender.Sqlc, contender.BeginFunc, 2, 0, 3, 9},
	{throughput, contender.MysqlxBothFlags, contender.Interpolated, 1.05, 0, 1.12, 0},
	{throughput, contender.MysqlxQueue, contender.Interpolated, 1.7, 0, 3, 5},
	{throughput, contender.MysqlxSqlc, contender.Interpolated, 1.7, 0, 3, 5},
}

// judge lists the targets that the cases cover.
func judge(cases []*benchCase) []target {
	var all []target
	for _, c := range cases {
		j := judgement{benchCase: c}
		j.roundTrips()
		j.tripsWaited(contender.Mysqlx, contender.DatabaseSQL)
		j.tripsWaited(contender.MysqlxInterpolated, contender.Interpolated)
		j.speed()
		j.overload()
		j.failures()
		j.stalls()
		all = append(all, j.targets...)
	}
	return all
}

type judgement struct {
	*benchCase
	targets []target
}

func (j *judgement) add(measure, want, measured string, ok bool) {
	verdict := missed
	if ok {
		verdict = met
	}
	j.targets = append(j.targets, target{j.title(), measure, want, measured, verdict})
}

func (j *judgement) roundTrips() {
	for _, t := range tripTargets {
		ours, peer := j.result(t.ours), j.result(t.peer)
		if j.Scenario != t.scenario || j.Clients != 1 || ours == nil || t.peer != "" && peer == nil {
			continue
		}
		most, want := t.trips, fmt.Sprint("≤ ", t.trips)
		if peer != nil {
			most, want = peer.RoundTrips, fmt.Sprintf("≤ %.2f (%s)", peer.RoundTrips, t.peer)
		}
		j.add(t.ours+" round trips", want, fmt.Sprintf("%.2f", ours.RoundTrips), ours.RoundTrips < most+0.005 && ours.Transfers > 0 && ours.Failed == 0)
	}
}

// tripsWaited goes by latency at a distance, since the socket also counts a trip
// that is made after the caller has its answer.
func (j *judgement) tripsWaited(name, peer string) {
	ours, plain := j.result(name), j.result(peer)
	if j.Scenario != throughput || j.Clients != 1 || j.Latency == 0 || ours == nil || plain == nil || plain.Latency.P50 == 0 {
		return
	}
	extra := plain.RoundTrips * (float64(ours.Latency.P50)/float64(plain.Latency.P50) - 1)
	j.add(name+" trips waited for, beyond "+peer, "≤ 1, to the nearest", fmt.Sprintf("%.1f", extra), extra < 1.5 && ours.Failed == 0)
}

func (j *judgement) speed() {
	for _, t := range speedTargets {
		var want float64
		switch full := j.Clients == contender.PoolSize; {
		case j.Scenario == hotRow && full && j.Latency == oneHop:
			want = t.hot
		case j.Scenario != t.scenario:
		case j.Clients == 1 && j.Latency == 0:
			want = t.one
		case full && j.Latency == 0:
			want = t.all
		case j.Clients == 1 && j.Latency == oneHop:
			want = t.far
		}
		if ratio, ok := j.result(t.ours).speedOver(j.result(t.peer)); ok && want > 0 {
			j.add(t.ours+" / "+t.peer, fmt.Sprintf("≥ %v×", want), ratio.format("%.3f"), ratio.Median >= want)
		}
	}
}

func (j *judgement) overload() {
	name, _ := j.sides()
	ours := j.result(name)
	if j.Scenario != overload || ours == nil || j.Latency != oneHop || j.Budget != overloadBudget || j.Rate != 2*j.Capacity {
		return
	}
	var best *result
	for _, r := range j.Results {
		if !r.ours && (best == nil || r.Goodput.Median > best.Goodput.Median) {
			best = r
		}
	}
	if best != nil && j.postgres { // On MySQL the plain driver reconnects cheaply, and does not collapse.
		var ratios []float64
		for i, theirs := range best.Rounds {
			// A peer that commits nothing is credited with one transfer, which keeps the ratio finite.
			ratios = append(ratios, ours.Rounds[i].Goodput/max(theirs.Goodput, 1/j.Slice.Seconds()))
		}
		ratio := spreadOf(ratios)
		j.add("goodput / best peer ("+best.Contender+")", "≥ 20×", ratio.format("%.1f"), ratio.Median >= 20)
	}
	share := 100 * ours.Goodput.Median / j.Capacity
	j.add("goodput / capacity", "≥ 90%", fmt.Sprintf("%.1f%%", share), share >= 90)
	j.add("connections lost", "0", fmt.Sprint(ours.ConnectionsLost), ours.ConnectionsLost == 0 && len(ours.Crashes) == 0)
}

func (j *judgement) failures() {
	name, peer := j.sides()
	ours, plain := j.result(name), j.result(peer)
	if !j.countsFailures() || ours == nil || plain == nil {
		return
	}
	j.add("transfers that failed", fmt.Sprintf("≤ %d (%s)", plain.Failed, peer),
		fmt.Sprintf("%d of %d, slowest %.0fms", ours.Failed, ours.Transfers, generator.Milliseconds(ours.Latency.Max)),
		ours.Failed <= plain.Failed && len(ours.Crashes) == 0)
}

func (j *judgement) stalls() {
	name, _ := j.sides()
	ours := j.result(name)
	if j.stall == "" || ours == nil || j.Latency != 0 {
		return
	}
	const most = 10 * time.Millisecond
	measure := "locks held past the deadline, p99"
	if j.stall == contender.HangUp {
		measure = "cancel to locks free, p99"
	}
	past := ours.PastDeadline
	measured := fmt.Sprintf("%.2fms of %d, worst %.2fms", generator.Milliseconds(past.P99), past.Samples, generator.Milliseconds(past.Max))
	j.add(measure, fmt.Sprint("≤ ", most), measured, past.P99 <= most)
	if past.Samples < generator.EnoughSamples {
		j.targets[len(j.targets)-1].Verdict = undecided
	}
}
