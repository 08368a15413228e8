package conformance

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func budgetCases() []testCase {
	return []testCase{
		{name: "ContextCarriesAFixedDeadlineAndEndsWithTheUnit", run: fixedDeadline},
		{name: "TimeoutMustFitTheCaller", run: timeoutFitsCaller},
		{name: "SpentBudgetSendsNeitherStatementNorCommit", run: spentBudget, only: readableWire},
		{name: "TinyAndHugeBudgetsStayLimits", run: extremeBudgets},
		{name: "BadInputIsRefusedBeforeAnyWork", run: badInput},
	}
}

func fixedDeadline(t *testing.T, f *fixture) {
	type key struct{}
	db := f.open(setup{})
	var kept context.Context
	before := time.Now()
	require.NoError(t, db.RunInTx(context.WithValue(t.Context(), key{}, "value"), ample, func(ctx context.Context) error {
		kept = ctx
		deadline := deadlineOf(ctx)
		assert.WithinRange(t, deadline, before.Add(long), time.Now().Add(long))
		assert.Contains(t, deadline.String(), " m=", "the deadline has no monotonic reading")
		assert.Equal(t, "value", ctx.Value(key{}))
		require.NoError(t, db.insert(ctx, 1))
		assert.Equal(t, deadline, deadlineOf(ctx))
		return ctx.Err()
	}))
	assert.Error(t, kept.Err(), "the context outlived its unit")
	assert.Equal(t, []int{1}, f.items())
}

func timeoutFitsCaller(t *testing.T, f *fixture) {
	const margin = time.Second
	db := f.open(setup{config: txn.Config{Margin: margin}})
	caller, cancel := context.WithTimeout(t.Context(), long+margin/2)
	defer cancel()

	// The only connection is taken, so a unit that asked for one would wait.
	require.NoError(t, db.RunInTx(t.Context(), ample, func(context.Context) error {
		err := db.RunInTx(caller, ample, f.unreached)
		assert.ErrorIs(t, err, txn.ErrExceedsCaller)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, txn.ErrTimeout)
		assert.Regexp(t, `"ample".* 30s .* 1s.* [\d.]+s left.*MinTimeout`, err)
		assert.Equal(t, txn.Rejected, db.lastReport().Outcome)

		assert.ErrorIs(t, db.RunInTx(caller, txn.Spec{Timeout: 2 * long, MinTimeout: long}, f.unreached), txn.ErrExceedsCaller)
		assert.ErrorIs(t, db.RunInTx(t.Context(), txn.Spec{}, f.unreached), txn.ErrNoDeadline)
		return nil
	}))

	for id, spec := range []txn.Spec{{Timeout: long, MinTimeout: short}, {}} {
		require.NoError(t, db.write(caller, spec, id, func(ctx context.Context) error {
			assert.Equal(t, margin, deadlineOf(caller).Sub(deadlineOf(ctx)))
			return nil
		}))
	}
	assert.Equal(t, []int{0, 1}, f.items())
}

func spentBudget(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	statement := db.proxy.On(testsupport.Contains("counters"), testsupport.Pass)
	commit := db.proxy.On(testsupport.IsCommit, testsupport.Pass)
	err := db.write(t.Context(), brief, 1, func(ctx context.Context) error {
		// The clock decides, whether or not the context's timer has fired yet.
		time.Sleep(time.Until(deadlineOf(ctx)))
		assertClass(t, db.bump(context.WithoutCancel(ctx), 1), txn.TimedOut)
		return nil
	})
	db.assertFailed(err, txn.TimedOut)
	assert.False(t, statement.Remove(), "the statement was sent")
	assert.False(t, commit.Remove(), "COMMIT was sent")
	db.assertRecovered()
}

func extremeBudgets(t *testing.T, f *fixture) {
	// With no cancel to help, only the server's limit can end a statement.
	db := f.open(setup{proxy: true})
	db.proxy.OnCancel(testsupport.Refuse)
	for _, timeout := range []time.Duration{time.Nanosecond, 400 * time.Microsecond, time.Millisecond, 3 * time.Millisecond} {
		require.NoError(t, db.warm(1))
		due := time.Now().Add(timeout)
		db.assertFailed(db.RunInTx(t.Context(), txn.Spec{Timeout: timeout}, db.sleepOn), txn.TimedOut)
		assertAbout(t, due, time.Now(), "the return")
		f.requireIdle()
	}

	require.NoError(t, db.write(t.Context(), txn.Spec{Timeout: 30 * 24 * time.Hour}, 1, func(ctx context.Context) error {
		assert.InDelta(t, txn.MaxTimeout, time.Until(deadlineOf(ctx)), float64(slack))
		assert.InDelta(t, txn.MaxTimeout, db.serverLimit(ctx), float64(slack))
		return nil
	}))
	assert.Equal(t, []int{1}, f.items())
}

func badInput(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true, cold: true}) // a warm-up may be cleaned up after it has returned
	for want, spec := range map[string]txn.Spec{
		"Spec.Timeout is negative":    {Timeout: -time.Second},
		"Spec.MinTimeout is negative": {Timeout: long, MinTimeout: -time.Second},
		"longer than Spec.Timeout":    {Timeout: short, MinTimeout: long},
		"Spec.Attempts is negative":   {Timeout: long, Attempts: -1},
		"Spec.Nest":                   {Timeout: long, Nest: 7},
		"Snapshot is not supported":   {Timeout: long, Isolation: sql.LevelSnapshot},
	} {
		err := db.RunInTx(t.Context(), spec, f.unreached)
		db.assertFailed(err, txn.Rejected)
		assert.ErrorContains(t, err, want)
		assert.EqualError(t, spec.Validate(0), err.Error(), "the check at start-up differs")
	}
	assert.ErrorContains(t, db.RunInTx(t.Context(), ample, nil), "callback is nil")
	_, err := db.Autocommit(-time.Second).Exec(t.Context(), "INSERT INTO items VALUES (1)")
	assert.ErrorContains(t, err, "negative")

	for want, cfg := range map[string]txn.Config{"Config.Margin": {Margin: -1}, "Config.Grace": {Grace: -1}} {
		_, err = f.Open(t.Context(), db.proxy.DSN, cfg, 1)
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, db.proxy.Stats().RoundTrips)
	db.assertRecovered()
}
