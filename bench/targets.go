package main

import (
	"fmt"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/testsupport"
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

// statements is how many a transfer has.
const statements = 5

// speedTargets hold for the given case only.
var speedTargets = []struct {
	scenario   string
	clients    int
	latency    time.Duration
	ours, peer string
	ratio      float64
}{
	{throughput, 1, 0, contender.Txbound, contender.BeginFunc, 1},
	{throughput, contender.PoolSize, 0, contender.Txbound, contender.BeginFunc, 1},
	{throughput, 1, oneHop, contender.Txbound, contender.BeginFunc, 1.12},
	{throughput, 1, oneHop, contender.Txbound, contender.Recipe, 1.9},
	{throughput, 1, 0, contender.Queue, contender.BeginFunc, 2},
	{throughput, 1, oneHop, contender.Queue, contender.BeginFunc, 3},
	{hotRow, contender.PoolSize, oneHop, contender.Queue, contender.BeginFunc, 8},
}

// judge lists the targets that the cases cover.
func judge(cases []*benchCase) []target {
	var all []target
	for _, c := range cases {
		j := judgement{benchCase: c}
		j.roundTrips()
		j.speed()
		j.overload()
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

func (j *judgement) mariaDB() bool { return j.Server == testsupport.MariaDB1011.String() }

func (j *judgement) roundTrips() {
	if j.Scenario != throughput || j.Clients != 1 {
		return
	}
	most := map[string]float64{contender.Txbound: statements + 1, contender.Queue: 2, contender.Mysqlx: statements + 3}
	if j.mariaDB() {
		most[contender.Mysqlx] = statements + 2
	}
	for _, r := range j.Results {
		if want, ok := most[r.Contender]; ok {
			j.add(r.Contender+" round trips", fmt.Sprint("≤ ", want), fmt.Sprintf("%.2f", r.RoundTrips),
				r.RoundTrips < want+0.005 && r.Transfers > 0 && r.Failed == 0)
		}
	}
}

func (j *judgement) speed() {
	for _, t := range speedTargets {
		if j.Scenario == t.scenario && j.Clients == t.clients && j.Latency == t.latency {
			j.faster(t.ours, t.peer, t.ratio)
		}
	}
	if j.Scenario == throughput && j.Clients == 1 && j.Latency == oneHop {
		want := 1.4
		if j.mariaDB() {
			want = 1.6
		}
		j.faster(contender.Mysqlx, contender.DatabaseSQL, want)
	}
}

func (j *judgement) faster(ours, peer string, want float64) {
	if ratio, ok := j.result(ours).speedOver(j.result(peer)); ok {
		j.add(ours+" / "+peer, fmt.Sprintf("≥ %v×", want), ratio.format("%.3f"), ratio.Median >= want)
	}
}

func (j *judgement) overload() {
	ours := j.result(contender.Txbound)
	if j.Scenario != overload || ours == nil || j.Latency != oneHop || j.Budget != overloadBudget || j.Rate != 2*j.Capacity {
		return
	}
	var best *result
	for _, r := range j.Results {
		if !r.ours && (best == nil || r.Goodput.Median > best.Goodput.Median) {
			best = r
		}
	}
	if best != nil {
		var ratios []float64
		for i, theirs := range best.Rounds {
			// A peer that commits nothing is credited with one transfer, which keeps the ratio finite.
			ratios = append(ratios, ours.Rounds[i].Goodput/max(theirs.Goodput, 1/j.Slice.Seconds()))
		}
		ratio := spreadOf(ratios)
		j.add("goodput / best peer ("+best.Contender+")", "≥ 10×", ratio.format("%.1f"), ratio.Median >= 10)
	}
	share := 100 * ours.Goodput.Median / j.Capacity
	j.add("goodput / capacity", "≥ 80%", fmt.Sprintf("%.1f%%", share), share >= 80)
	j.add("connections lost", "0", fmt.Sprint(ours.ConnectionsLost), ours.ConnectionsLost == 0 && len(ours.Crashes) == 0)
}

func (j *judgement) stalls() {
	name, _ := j.sides()
	ours := j.result(name)
	if j.stall == "" || ours == nil || j.Latency != 0 {
		return
	}
	measure, most := "locks held past the deadline, p99", 10*time.Millisecond
	if j.stall == contender.HangUp {
		measure, most = "cancel to locks free, p99", 15*time.Millisecond
	}
	past := ours.PastDeadline
	j.add(measure, fmt.Sprint("≤ ", most), fmt.Sprintf("%.2fms of %d", milliseconds(past.P99), past.Samples), past.P99 <= most)
	if past.Samples < enoughSamples {
		j.targets[len(j.targets)-1].Verdict = undecided
	}
}
