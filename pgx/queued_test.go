package pgxtx_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

func TestQueuedHoldsOnlyWhatSqlcMarksExec(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		const (
			add     = "-- name: Add :exec\nINSERT INTO t VALUES ($1, 'a')\n"
			counted = "-- name: Count :execrows\nUPDATE t SET v = v || 'b'\n"
		)
		id := 0
		addThree := func(db *pgxtx.DB) (trips int) {
			f.proxy.ResetStats()
			require.NoError(t, f.run(long, func(ctx context.Context) error {
				for range 3 {
					id++
					_, err := db.Exec(ctx, add, id)
					require.NoError(t, err)
				}
				tag, err := db.Exec(ctx, counted)
				assert.EqualValues(t, id, tag.RowsAffected())
				return err
			}))
			return f.proxy.Stats().RoundTrips
		}
		addThree(f.DB) // These two prepare the statements.
		addThree(f.Queued())
		assert.Equal(t, 5, addThree(f.DB))
		assert.Equal(t, 2, addThree(f.Queued()))
		assert.Equal(t, 2, addThree(f.Queued().Autocommit(time.Minute)))

		before := f.stored()
		assert.ErrorContains(t, f.run(long, func(ctx context.Context) error {
			_, err := f.Queued().Exec(ctx, add, 1)
			assert.NoError(t, err, "the error comes later")
			return nil
		}), "duplicate key")
		assert.Equal(t, before, f.stored())

		_, err := f.Queued().Exec(t.Context(), add, 0)
		assert.ErrorIs(t, err, txn.ErrNoUnit)
		tag, err := f.Autocommit(time.Minute).Queued().Exec(t.Context(), add, 0)
		require.NoError(t, err)
		assert.EqualValues(t, 1, tag.RowsAffected(), "with no unit, it runs at once")
	})
}
