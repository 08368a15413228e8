package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/txn"
)

func shedCases() []testCase {
	return []testCase{
		{name: "ShedsWhatHasLessLeftThanItsMinTimeout", run: shedsByMinTimeout},
		{name: "ShedsWhatHasLessLeftThanItsNameNeeds", run: shedsByLearnedNeed, only: plainRoute},
	}
}

// requireShed takes all n connections, and checks that spec then leaves the queue unbegun.
func (c *client) requireShed(n int, spec txn.Spec) {
	t := c.f.t
	if n > 0 {
		require.NoError(t, c.RunInTx(t.Context(), ample, func(context.Context) error { c.requireShed(n-1, spec); return nil }))
		return
	}
	assert.ErrorIs(t, c.RunInTx(t.Context(), spec, c.inserting(9)), txn.ErrTimeout)
	r := c.lastReport()
	assert.Equal(t, txn.Shed, r.Outcome)
	assert.Zero(t, r.Attempts)
	assert.Less(t, r.PoolWait, slack)
}

func shedsByMinTimeout(t *testing.T, f *fixture) {
	db, impatient := f.open(setup{}), txn.Spec{Timeout: long, MinTimeout: long}
	session := db.session()
	db.requireShed(1, txn.Spec{Timeout: long, MinTimeout: long - short/4})
	db.requireShed(1, impatient)
	for id := range 3 {
		require.NoError(t, db.RunInTx(t.Context(), impatient, db.inserting(id)), "the connection is free")
	}
	assert.Equal(t, []int{0, 1, 2}, f.items())
	if !f.PgBouncer {
		assert.Equal(t, session, db.session())
	}
}

func shedsByLearnedNeed(t *testing.T, f *fixture) {
	const n = 8
	db := f.open(setup{pool: n})
	var slow errgroup.Group
	for range n {
		slow.Go(func() error {
			return db.RunInTx(t.Context(), txn.Spec{Name: brief.Name, Timeout: long}, func(ctx context.Context) error {
				time.Sleep(short)
				return db.bump(ctx, 1)
			})
		})
	}
	require.NoError(t, slow.Wait())
	db.requireShed(n, brief)
	require.NoError(t, db.RunInTx(t.Context(), brief, db.inserting(1)), "a connection is free")
	assert.Equal(t, []int{1}, f.items())
}
