package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"
)

// A report is a whole run, as results.json has it. Durations are in nanoseconds.
type report struct {
	Started time.Time
	Machine string
	Scale   int
	Servers map[string]string // versions
	Cases   []*benchCase
	Targets []target
}

func newReport(opts options) *report {
	machine := fmt.Sprintf("%s, %s/%s, %d CPUs", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	return &report{Started: time.Now(), Machine: machine, Scale: opts.scale, Servers: map[string]string{}}
}

func (r *report) save(folder string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "results.json"), append(data, '\n'), 0o644)
}

// faults returns what txbound got wrong. The faults of a peer are only results.
func (r *report) faults() (err error) {
	for _, c := range r.Cases {
		for _, res := range c.Results {
			if res.ours && (res.FalseOutcomes > 0 || !res.Balanced || len(res.Crashes) > 0) {
				err = errors.Join(err, fmt.Errorf("%s: %s crashed, gave a false outcome or unbalanced the books", c.title(), res.Contender))
			}
		}
	}
	return err
}

func (r *report) print(out io.Writer) {
	fmt.Fprintf(out, "\n%s; scale %d\n", r.Machine, r.Scale)
	for _, name := range slices.Sorted(maps.Keys(r.Servers)) {
		fmt.Fprintf(out, "%s: %s\n", name, r.Servers[name])
	}
	fmt.Fprintln(out, "Rates and ratios are the median of the rounds (quartiles). Times are p50/p99/max in ms; a p99 needs 100 samples.")
	for _, c := range r.Cases {
		c.print(out)
	}
	if len(r.Targets) == 0 {
		fmt.Fprintln(out, "\nThis run covers no target.")
		return
	}
	fmt.Fprintln(out, "\nTargets")
	table := newTable(out, "case\tmeasure\ttarget\tmeasured\tverdict")
	for _, t := range r.Targets {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", t.Case, t.Measure, t.Want, t.Measured, t.Verdict)
	}
	table.Flush()
}

func newTable(out io.Writer, heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading)
	return table
}

func (c *benchCase) print(out io.Writer) {
	fmt.Fprint(out, "\n", c.title())
	if c.Rate > 0 {
		fmt.Fprintf(out, ": %.0f/s offered", c.Rate)
	}
	if c.Capacity > 0 {
		fmt.Fprintf(out, ", capacity %.0f/s", c.Capacity)
	}
	fmt.Fprintln(out)
	_, plain := c.sides()
	table := newTable(out, "contender\tcommits/s\t× "+plain+"\tgoodput/s\tlatency\tlock hold\tpast deadline\tprobes\ttrips\tfailed\tlost\tunknown\tfalse\tbooks")
	var notes []string
	for _, r := range c.Results {
		ratio, books := "-", "ok"
		if over, ok := r.speedOver(c.result(plain)); ok && c.stall == "" {
			ratio = over.format("%.2f")
		}
		if !r.Balanced {
			books = "WRONG"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.0f\t%v\t%v\t%v\t%d\t%.2f\t%d/%d\t%d\t%d\t%d\t%s\n",
			r.Contender, r.Throughput.format("%.0f"), ratio, r.Goodput.Median, r.Latency, r.LockHold, r.PastDeadline, r.LockHold.Samples,
			r.RoundTrips, r.Failed, r.Transfers, r.ConnectionsLost, r.UnknownOutcomes, r.FalseOutcomes, books)
		if len(r.Crashes) > 0 {
			notes = append(notes, fmt.Sprintf("%s crashed in %d of its slices: %s", r.Contender, len(r.Crashes), r.Crashes[0]))
		}
		if r.FirstError != "" && (c.closedLoop() || c.countsFailures()) {
			notes = append(notes, r.Contender+" failed: "+r.FirstError)
		}
	}
	table.Flush()
	for _, note := range notes {
		fmt.Fprintln(out, " ", note)
	}
}

func (s spread) format(verb string) string {
	return fmt.Sprintf(verb+" ("+verb+"-"+verb+")", s.Median, s.Low, s.High)
}
