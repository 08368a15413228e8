package orms_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// The manual lists these as limits of SQL(). They come from database/sql, so
// one server is enough.
func TestErrorsThatDatabaseSQLHidesDoNotFailTheUnit(t *testing.T) {
	t.Parallel()
	d := openDatabase(t, testsupport.AnyPostgres)
	require.NoError(t, d.RunInTx(t.Context(), long, func(ctx context.Context) error {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_, err := d.guarded.ExecContext(ended, "INSERT INTO accounts VALUES (1, 0)")
		assert.Equal(t, context.Canceled, err)

		var n int
		assert.ErrorContains(t, d.guarded.QueryRowContext(ctx, "SELECT 'x'").Scan(&n), "converting")

		_, err = d.guarded.ExecContext(ctx, "INSERT INTO accounts VALUES (2, 0)")
		return err
	}))
	assert.Equal(t, []int64{2}, d.stored(t))
}
