package main

import (
	"context"
	"encoding/json"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/worker"
	"github.com/txbound/txbound/testsupport"
)

func TestMain(m *testing.M) {
	worker.Main()
	os.Unsetenv(dsnVar)
	os.Setenv("GORACE", "atexit_sleep_ms=0") // Else each worker lingers for a second.
	goleak.VerifyTestMain(m)
}

func runOn(t *testing.T, dsn, flags string) (r report, folder string) {
	t.Parallel()
	folder = t.TempDir()
	var output strings.Builder
	args := append(strings.Fields(flags), "-dsn", dsn, "-out", folder, "-scale", "1", "-rounds", "1")
	require.Zero(t, command(t.Context(), args, &output, &output), "%s", &output)
	assert.NotContains(t, output.String(), dsn)
	data, err := os.ReadFile(filepath.Join(folder, "results.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &r))
	return r, folder
}

func TestEveryPostgresContenderRunsAndIsCharted(t *testing.T) {
	r, folder := runOn(t, testsupport.Postgres(t).TLSDSN(), "-scenario hot-row -clients 1 -duration 30ms")

	require.Len(t, r.Cases, 1)
	require.Len(t, r.Cases[0].Results, 9)
	for _, res := range r.Cases[0].Results {
		assert.Positive(t, res.Throughput.Median, res.Contender)
		assert.Positive(t, res.LockHold.Samples, res.Contender)
		assert.True(t, res.Balanced, res.Contender)
		assert.Zero(t, res.FalseOutcomes, res.Contender)
	}
	for name, trips := range map[string]float64{contender.BeginFunc: 7, contender.Recipe: 12, contender.Batched: 2, contender.Sqlc: 2} {
		assert.InDelta(t, trips, r.Cases[0].result(name).RoundTrips, 0, name)
	}
	chart, err := os.Open(filepath.Join(folder, "postgres-throughput.png"))
	require.NoError(t, err)
	defer chart.Close()
	_, err = png.DecodeConfig(chart)
	assert.NoError(t, err)
}

func TestEveryMySQLContenderStoresItsTextIntact(t *testing.T) {
	r, _ := runOn(t, testsupport.MariaDB(t).DSN, "-scenario hot-row -clients 1 -duration 30ms")

	require.Len(t, r.Cases[0].Results, 7)
	for _, res := range r.Cases[0].Results {
		assert.Positive(t, res.Throughput.Median, res.Contender)
		assert.True(t, res.Balanced, res.Contender)
		assert.Zero(t, res.FalseOutcomes, res.Contender)
	}
	for name, trips := range map[string]float64{contender.DatabaseSQL: 12, contender.Interpolated: 7} {
		assert.InDelta(t, trips, r.Cases[0].result(name).RoundTrips, 0, name)
	}
}

func TestSingleReadsAreCountedOnBothFamilies(t *testing.T) {
	t.Parallel()
	for kind, trips := range map[testsupport.Kind]map[string]float64{
		testsupport.Postgres18:  {contender.BarePool: 1, contender.Recipe: 4},
		testsupport.MariaDB1011: {contender.Interpolated: 1, contender.DatabaseSQL: 2},
	} {
		t.Run(kind.String(), func(t *testing.T) {
			r, _ := runOn(t, testsupport.Fresh(t, kind).DSN, "-scenario read -clients 1 -latency 0 -duration 30ms")
			for _, res := range r.Cases[0].Results {
				assert.Positive(t, res.Transfers, res.Contender)
				assert.Zero(t, res.Failed, res.FirstError)
			}
			for name, want := range trips {
				assert.InDelta(t, want, r.Cases[0].result(name).RoundTrips, 0, name)
			}
			assert.Len(t, r.Targets, 4)
		})
	}
}

func TestAFreezeHoldsUpEveryoneAndThenPasses(t *testing.T) {
	r, _ := runOn(t, testsupport.Postgres(t).DSN, "-scenario recovery -budget 300ms -clients 1")

	require.Len(t, r.Cases, 2)
	require.Len(t, r.Targets, 2)
	require.Len(t, r.Cases[1].Results, 2)
	for _, res := range r.Cases[1].Results {
		assert.Positive(t, res.Failed, "the stall outlasts the budget")
		assert.Less(t, res.Failed, res.Transfers)
	}
}

func TestMixedLoadHasQuickAndSlowTransfers(t *testing.T) {
	r, _ := runOn(t, testsupport.Postgres(t).DSN, "-scenario mixed -duration 300ms")

	require.Len(t, r.Targets, 1)
	for _, res := range r.Cases[0].Results {
		assert.Less(t, res.Latency.P50, 400*time.Millisecond)
		assert.GreaterOrEqual(t, res.Latency.Max, 400*time.Millisecond)
	}
}

func TestLocksThatOutliveTheirCallerAreSeenOnTheServer(t *testing.T) {
	const budget = 400 * time.Millisecond
	r, _ := runOn(t, testsupport.MariaDB(t).DSN, "-scenario lock-wait -samples 2 -budget "+budget.String())

	ours, plain := r.Cases[0].result(contender.Mysqlx), r.Cases[0].result(contender.DatabaseSQL)
	assert.EqualValues(t, 2, ours.PastDeadline.Samples)
	assert.Less(t, ours.PastDeadline.P50, plain.PastDeadline.P50)
	assert.Zero(t, ours.ConnectionsLost)
	assert.Positive(t, plain.ConnectionsLost)
	require.Len(t, r.Targets, 1)
	assert.Contains(t, r.Targets[0].Measured, "worst")
	assert.Equal(t, undecided, r.Targets[0].Verdict)
}

func TestOverloadOffersItsRateWhateverIsServed(t *testing.T) {
	r, _ := runOn(t, testsupport.Postgres(t).DSN, "-scenario overload -contender txbound -clients 2 -rate 1000 -budget 50ms -duration 100ms")

	assert.Positive(t, r.Cases[0].Capacity)
	res := r.Cases[0].Results[0]
	assert.EqualValues(t, 250, res.Transfers)
	assert.InDelta(t, 100, res.Latency.Samples, 1, "the lead-in is not timed")
	assert.Positive(t, res.Failed)
}

// An interrupter cancels a run once it has announced its first case.
type interrupter context.CancelFunc

func (cancel interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), hotRow) {
		time.AfterFunc(200*time.Millisecond, cancel)
	}
	return len(p), nil
}

func TestAnInterruptedRunLeavesTheUsersDatabaseAsItWas(t *testing.T) {
	t.Parallel()
	db := testsupport.Postgres(t)
	db.Exec(t, "CREATE TABLE history AS SELECT 1 AS n")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	args := []string{"-dsn", db.DSN, "-out", t.TempDir(), "-scale", "1", "-scenario", hotRow, "-duration", "1m", "-clients", "1"}

	assert.Equal(t, 1, command(ctx, args, interrupter(cancel), interrupter(cancel)))
	assert.Error(t, ctx.Err())
	assert.Zero(t, db.Int(t, "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'txbound_bench%'"))
	assert.Equal(t, 1, db.Int(t, "SELECT count(*) FROM history"))
}

func TestTheAuditFindsWhatWasStoredInPart(t *testing.T) {
	t.Parallel()
	s := &site{kind: testsupport.AnyPostgres}
	defer func() { assert.NoError(t, s.close()) }()
	require.NoError(t, s.open(t.Context(), testsupport.Postgres(t).DSN, 1))
	require.NoError(t, s.finish(s.query("INSERT INTO @history (transfer, delta, tid, bid, aid) VALUES (2, 5, 1, 1, 1), (3, 0, 1, 1, 1), (4, 0, 1, 1, 1)")))

	stored, balanced, err := s.audit(t.Context())
	require.NoError(t, err)
	assert.False(t, balanced)
	balanced, err = s.auditAccounts(t.Context())
	require.NoError(t, err)
	assert.False(t, balanced)
	tally := &worker.Tally{Started: 6, Succeeded: []int64{1, 2}, InDoubt: []int64{4, 5}}
	assert.Equal(t, 2, falseOutcomes(tally, stored), "1 succeeded but is missing, and 3 failed but is stored")
}

func TestAWorkerThatDiesIsReportedWithItsLastWords(t *testing.T) {
	t.Parallel()
	server := contender.Server{Postgres: true, DSN: testsupport.Postgres(t).DSN, Schema: "absent"}
	p, err := worker.Start(t.Context(), worker.Setup{Contender: contender.BeginFunc, Server: server, Scale: 1})
	require.NoError(t, err)
	_, err = p.Run(worker.Job{Plan: generator.Plan{Clients: 1}}, time.Minute, func(worker.Event) {})
	assert.ErrorContains(t, err, "absent.accounts")
}

func TestBadFlagsAreExplainedWithoutThePassword(t *testing.T) {
	for flags, want := range map[string]string{
		"-scenario fast":                       "-scenario takes",
		"-server u:secret@tcp(h)/":             "-server takes",
		"u:secret@tcp(h)/":                     "only flags",
		"-dsn postgres://u:secret@h:port/":     "DSN is not valid",
		"-dsn mysql://u:secret@h/db":           "DSN is not valid",
		"-clients -1":                          "-clients must be",
		"-rate NaN":                            "-rate must be",
		"-budget soon":                         "-budget",
		"-rate 5 -scenario stalls":             "only to the overload",
		"-server mysql84 -contender recipe":    "none of these",
		"-contender recipe -cpuprofile mysqlx": "-cpuprofile takes",
	} {
		_, err := parseOptions(strings.Fields(flags), nil)
		require.ErrorContains(t, err, want, flags)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTripsWaitedForGoByLatency(t *testing.T) {
	side := func(name string, trips float64, p50 time.Duration) *result {
		return &result{Contender: name, RoundTrips: trips, Latency: generator.Distribution{P50: p50}}
	}
	for p50, want := range map[time.Duration]string{13 * oneHop: met, 14 * oneHop: missed} {
		targets := judge([]*benchCase{{Scenario: throughput, Clients: 1, Latency: oneHop, Results: []*result{
			side(contender.Mysqlx, 14, p50), side(contender.DatabaseSQL, 12, 12*oneHop),
		}}})
		require.Len(t, targets, 1)
		assert.Equal(t, want, targets[0].Verdict)
	}
}

func TestSpeedTargetsPairTheRounds(t *testing.T) {
	rounds := func(name string, a, b, c float64) *result {
		return &result{Contender: name, Rounds: []round{{Throughput: a}, {Throughput: b}, {Throughput: c}}}
	}
	// The medians alone would give 90/200.
	c := &benchCase{Scenario: throughput, Clients: contender.PoolSize, Results: []*result{
		rounds(contender.Txbound, 90, 60, 330), rounds(contender.BeginFunc, 200, 50, 300),
	}}
	targets := judge([]*benchCase{c})
	require.Len(t, targets, 1)
	assert.Equal(t, "1.100 (0.450-1.200)", targets[0].Measured)
	assert.Equal(t, met, targets[0].Verdict)

	c.Results[0].Rounds[2].Throughput = 299
	assert.Equal(t, missed, judge([]*benchCase{c})[0].Verdict)
}
