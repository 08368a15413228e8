package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func idleCases() []testCase {
	return []testCase{
		{name: "ConnectionsCutWhileIdleCostNoUnit", run: badIdleConnections(func(db *client) {
			db.proxy.Cut()
			time.Sleep(50 * time.Millisecond)
		})},
		{name: "ConnectionsSilencedWhileIdleCostNoUnit", run: badIdleConnections(func(db *client) {
			db.proxy.Freeze()
			time.Sleep(1100 * time.Millisecond) // a connection in steady use is not pinged
		})},
	}
}

// badIdleConnections checks that after spoil, units run once each, and can still be stopped.
func badIdleConnections(spoil func(*client)) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		const pool = 8 // too many to try one by one within the budget
		db := f.open(setup{proxy: true, pool: pool})
		spoil(db)
		for id := range 3 {
			require.NoError(t, db.write(t.Context(), txn.Spec{Timeout: 5 * time.Second}, id, nil))
			assert.Equal(t, 1, db.lastReport().Attempts)
		}
		assert.Equal(t, []int{0, 1, 2}, f.items())

		release := f.server.HoldLock(t, lockCounter(1))
		err := db.RunInTx(f.hangUpDuring(t.Context(), bumpSQL), ample, func(ctx context.Context) error { return db.bump(ctx, 1) })
		db.assertFailed(err, txn.Canceled)
		f.requireIdle()
		release()
	}
}
