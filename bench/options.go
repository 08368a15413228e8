package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/testsupport"
)

const dsnVar = "TXBOUND_BENCH_DSN"

// options are the flags. A zero number leaves the choice to each scenario.
type options struct {
	servers               []testsupport.Kind
	scenarios, contenders []string // nil for all
	brief                 bool     // nothing was chosen, so PostgreSQL 15 repeats only the main contenders

	dsn, out, profile               string
	clients, rounds, samples, scale int
	rate                            float64
	budget, duration                time.Duration
	latency                         *time.Duration
}

var defaultServers = []testsupport.Kind{testsupport.Postgres18, testsupport.Postgres15, testsupport.MySQL84, testsupport.MariaDB1011}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var (
		o                             options
		servers, scenarios, contended string
		serverNames                   = names(defaultServers, testsupport.Kind.String)
		contenderNames                = names(contender.All, func(c contender.Contender) string { return c.Name })
		scenarioNames                 = append([]string{singleRead, throughput, hotRow, overload, recovery, mixed, allStalls}, names(stalls, func(s contender.Stall) string { return string(s) })...)
	)
	anyOf := func(valid []string) string { return "a comma-separated `list` of " + strings.Join(valid, ", ") }
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.StringVar(&scenarios, "scenario", "", anyOf(scenarioNames))
	f.StringVar(&servers, "server", "", "private servers to start: "+anyOf(serverNames))
	f.StringVar(&contended, "contender", "", anyOf(contenderNames))
	f.StringVar(&o.dsn, "dsn", "", "your own server, in the form of pgx or go-sql-driver/mysql (default $"+dsnVar+")")
	f.IntVar(&o.clients, "clients", 0, "concurrent clients, on a pool of 16 (default 1 and 16)")
	f.Float64Var(&o.rate, "rate", 0, "transfers offered each second in overload (default twice txbound's capacity)")
	f.DurationVar(&o.budget, "budget", 0, "time allowed for a transfer (default 5s; overload 100ms; recovery 1s and 500ms; stalls 40ms)")
	latency := f.Duration("latency", 0, "time added to each round trip (default 0 and 1ms; stalls 0)")
	f.DurationVar(&o.duration, "duration", 0, "length of a contender's slice in a round (default 100ms; overload 700ms; recovery about 2s; mixed 3s)")
	f.IntVar(&o.rounds, "rounds", 0, "slices for each contender (default 5; overload 3; stalls 2; recovery and mixed 1)")
	f.IntVar(&o.samples, "samples", 0, "stalled transfers for each contender (default 220 for txbound and mysqlx, else 110)")
	f.IntVar(&o.scale, "scale", 10, "pgbench's scale: branches, of 100,000 accounts each")
	f.StringVar(&o.out, "out", "bench/out", "`folder` for JSON, charts and profiles")
	f.StringVar(&o.profile, "cpuprofile", "", "write a CPU profile of this `contender` for each case")
	if err := f.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			f.SetOutput(usage)
			f.Usage()
		}
		return o, err
	}
	if f.NArg() > 0 {
		return o, errors.New("only flags are allowed; give a server as -dsn")
	}
	f.Visit(func(set *flag.Flag) {
		if set.Name == "latency" {
			o.latency = latency
		}
	})

	chosen, serverErr := choose("server", servers, serverNames)
	o.servers = slices.DeleteFunc(slices.Clone(defaultServers), func(k testsupport.Kind) bool { return !wanted(chosen, k.String()) })
	var scenarioErr, contenderErr error
	o.scenarios, scenarioErr = choose("scenario", scenarios, scenarioNames)
	o.contenders, contenderErr = choose("contender", contended, contenderNames)
	o.brief = servers == "" && contended == ""
	err := errors.Join(serverErr, scenarioErr, contenderErr,
		within("clients", o.clients, 0, 10_000), within("rounds", o.rounds, 0, 10_000),
		within("samples", o.samples, 0, 40_000), within("scale", o.scale, 1, 1000),
		within("rate", o.rate, 0, 1e6), within("budget", o.budget, 0, time.Minute),
		within("duration", o.duration, 0, time.Hour), within("latency", *latency, 0, 500*time.Millisecond))
	if err != nil {
		return o, err
	}
	if o.dsn = cmp.Or(o.dsn, os.Getenv(dsnVar)); o.dsn != "" {
		if servers != "" {
			return o, errors.New("-server starts private servers, so it cannot go with -dsn or $" + dsnVar)
		}
		kind, err := kindOf(o.dsn)
		if err != nil {
			return o, err
		}
		o.servers = []testsupport.Kind{kind}
	}
	return o, o.checkPlan()
}

// checkPlan drops the servers that have nothing to do, and refuses flags that would do nothing.
func (o *options) checkPlan() error {
	o.servers = slices.DeleteFunc(o.servers, func(k testsupport.Kind) bool { return len(o.plan(k)) == 0 })
	var profiled, overloaded bool
	for _, kind := range o.servers {
		for _, c := range o.plan(kind) {
			profiled = profiled || c.result(o.profile) != nil
			overloaded = overloaded || c.Scenario == overload
		}
	}
	switch {
	case len(o.servers) == 0:
		return errors.New("none of these contenders runs these scenarios on these servers")
	case o.profile != "" && !profiled:
		return errors.New("-cpuprofile takes the name of a contender in this run")
	case o.rate > 0 && !overloaded:
		return errors.New("-rate applies only to the overload scenario")
	}
	return nil
}

// choose does not quote a bad name, which could be a misplaced DSN.
func choose(flagName, list string, valid []string) ([]string, error) {
	if list == "" {
		return nil, nil
	}
	chosen := strings.Split(list, ",")
	for _, name := range chosen {
		if !slices.Contains(valid, name) {
			return nil, fmt.Errorf("-%s takes a comma-separated list of %s", flagName, strings.Join(valid, ", "))
		}
	}
	return chosen, nil
}

func within[T cmp.Ordered](flagName string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("-%s must be between %v and %v", flagName, least, most)
}

func wanted(chosen []string, name string) bool { return chosen == nil || slices.Contains(chosen, name) }

func names[T any](items []T, name func(T) string) []string {
	var all []string
	for _, item := range items {
		all = append(all, name(item))
	}
	return all
}
