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
		{name: "SlowUnitsThatCommitShedNothing", run: slowCommitsShedNothing, only: plainRoute},
		{name: "MaxConnsCapsOneNameAndLetsOthersBy", run: maxConnsCapsOneName, only: plainRoute},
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

// slowCommitsShedNothing stands for a stall that has passed, and for slow work that
// shares a name with quick work: either way, the latest units of the name were slow.
func slowCommitsShedNothing(t *testing.T, f *fixture) {
	const n = 8
	db := f.open(setup{pool: n})
	var units errgroup.Group
	for id := range n {
		units.Go(func() error {
			return db.RunInTx(t.Context(), txn.Spec{Name: "order", Timeout: long}, func(ctx context.Context) error {
				time.Sleep(2 * short)
				return db.insert(ctx, id)
			})
		})
	}
	require.NoError(t, units.Wait())
	for id := range 4 * n {
		units.Go(func() error {
			return db.RunInTx(t.Context(), txn.Spec{Name: "order", Timeout: 2 * short}, db.inserting(n+id))
		})
	}
	require.NoError(t, units.Wait())
	assert.Len(t, f.items(), 5*n)
}

func maxConnsCapsOneName(t *testing.T, f *fixture) {
	const maxConns, exports = 2, 6
	db, export := f.open(setup{pool: maxConns + 1}), txn.Spec{Name: "export", Timeout: long, MaxConns: maxConns}
	began, finish := make(chan struct{}, exports), make(chan struct{})
	var units errgroup.Group
	for id := range exports {
		units.Go(func() error {
			return db.RunInTx(t.Context(), export, func(ctx context.Context) error {
				err := db.insert(ctx, id)
				began <- struct{}{}
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return err
			})
		})
	}
	for range maxConns {
		receive(t, began)
	}

	impatient := export
	impatient.Timeout = short / 4
	err := db.RunInTx(t.Context(), impatient, db.inserting(99))
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.ErrorContains(t, err, "MaxConns")
	assert.Equal(t, txn.Shed, db.lastReport().Outcome)
	assert.Empty(t, began, "only two have begun")
	assert.NoError(t, db.RunInTx(t.Context(), ample, db.inserting(exports)))
	assert.Equal(t, []int{exports}, f.items(), "another name has gone ahead")

	close(finish)
	require.NoError(t, units.Wait())
	assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6}, f.items())
}
