package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func reportCases() []testCase {
	return []testCase{
		{name: "ReportTellsWhereTheTimeWent", run: reportFigures},
		{name: "TimeoutIsDescribedWithoutItsArguments", run: timeoutDescribed},
	}
}

func assertPhase(t *testing.T, err error, want txn.Phase) {
	t.Helper()
	var unit *txn.Error
	if assert.ErrorAs(t, err, &unit) {
		assert.Equal(t, want, unit.Phase, "of %q", err)
	}
}

func reportFigures(t *testing.T, f *fixture) {
	const step = 100 * time.Millisecond
	started := make(chan struct{})
	spec := txn.Spec{Name: "measured", Timeout: long}
	db := f.open(setup{config: txn.Config{Start: func(ctx context.Context, s txn.Spec) context.Context {
		if s.Name == spec.Name {
			close(started)
		}
		return ctx
	}}})

	var result <-chan error
	var entered, first, last time.Time
	start := time.Now()
	require.NoError(t, db.RunInTx(t.Context(), ample, func(context.Context) error {
		result = background(func() error {
			return db.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				entered = time.Now()
				time.Sleep(step) // not open yet
				first = time.Now()
				_ = db.exec(ctx, f.sql.sleep(step))
				time.Sleep(step) // open, but not in the database
				defer func() { last = time.Now() }()
				return db.RunInTx(ctx, txn.Spec{Name: "inner"}, func(ctx context.Context) error { return db.insert(ctx, 1) })
			})
		})
		receive(t, started)
		time.Sleep(short)
		return nil
	}))
	require.NoError(t, receive(t, result))
	end := time.Now()

	reports := db.reports()
	require.Len(t, reports, 2, "only outermost units are observed")
	r := reports[1]
	if r.Name != spec.Name {
		r = reports[0]
	}
	between := func(figure string, got, least, most time.Duration) {
		assert.True(t, least <= got && got <= most, "%s is %v, not between %v and %v", figure, got, least, most)
	}
	between("PoolWait", r.PoolWait, step, entered.Sub(start))
	between("Open", r.Open, 2*step, end.Sub(first))
	between("InDatabase", r.InDatabase, step, r.Open-step)
	between("Elapsed", r.Elapsed, r.PoolWait+last.Sub(entered), end.Sub(start))
	assert.Equal(t, []time.Duration{r.PoolWait}, r.PoolWaits)
	r.PoolWaits, r.PoolWait, r.Open, r.InDatabase, r.Elapsed = nil, 0, 0, 0, 0
	assert.Equal(t, txn.Report{Name: spec.Name, Outcome: txn.Committed, Attempts: 1, Budget: long}, r)
	assert.Empty(t, db.logged())
}

func timeoutDescribed(t *testing.T, f *fixture) {
	const secret = "4111-1111"
	f.server.HoldLock(t, lockCounter(1))
	db := f.open(setup{})
	err := db.RunInTx(t.Context(), brief, func(ctx context.Context) error {
		return db.exec(ctx, bumpSQL+" WHERE id = 1 AND ?"+f.sql.asText+" <> ''", secret)
	})
	db.assertFailed(err, txn.TimedOut)
	assert.Regexp(t, `"brief", in statement #1 after .* of `+short.String(), err)
	assert.NotContains(t, err.Error()+db.logged(), secret)
	assert.NotEmpty(t, code(err), "the driver's error is out of reach")

	r := db.lastReport()
	var unit *txn.Error
	require.ErrorAs(t, err, &unit)
	assert.Equal(t, brief.Name, unit.Name)
	assert.Equal(t, short, unit.Budget)
	assert.GreaterOrEqual(t, unit.Elapsed, short)
	assert.Equal(t, err, r.Err)
	assert.Positive(t, r.Unwind)
	assert.LessOrEqual(t, short+r.Unwind, r.Elapsed)
}
