package mysqlx_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestQueuedWritesShareTheFateOfTheirUnit(t *testing.T) {
	onBothServers(t, func(t *testing.T, f *fixture) {
		write := func(first, second int) error {
			return f.run(long, func(ctx context.Context) error {
				_ = f.Queue(ctx, insert, first, "a")
				_, _ = f.Queued().ExecContext(ctx, "-- name: Add :exec\n"+insert, second, "b")
				return nil
			})
		}
		require.NoError(t, write(1, 2))
		assert.ErrorContains(t, write(3, 1), "Duplicate entry")
		assert.ErrorContains(t, write(2, 4), "Duplicate entry")
		assert.ErrorIs(t, f.Queue(t.Context(), insert, 5, "c"), txn.ErrNoUnit)
		assert.Equal(t, "1=a 2=b", f.stored())
	})
}
