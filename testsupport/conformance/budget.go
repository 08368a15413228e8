package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func budgetCases() []testCase {
	return []testCase{{name: "Commits", run: func(t *testing.T, f *fixture) {
		db := f.open(setup{})
		require.NoError(t, db.RunInTx(t.Context(), ample, func(ctx context.Context) error { return db.insert(ctx, 1) }))
		assert.Equal(t, []int{1}, f.items())
	}}}
}
