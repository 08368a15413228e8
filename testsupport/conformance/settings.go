package conformance

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func settingsCases() []testCase {
	return []testCase{
		{name: "SettingsHoldInEveryTransactionAndNoLonger", run: settingsHold},
		{name: "SettingsFailClosed", run: settingsFailClosed},
	}
}

type tenantKey struct{}

func as(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

var errNoTenant = errors.New("no tenant")

// openTenanted returns a client with a setting for the context's tenant, and a
// query for that setting, which gives "none" if it is not set.
func (f *fixture) openTenanted(s setup, more map[string]string) (_ *client, query string) {
	s.cold, s.config.Settings = true, func(ctx context.Context) (map[string]string, error) {
		tenant, ok := ctx.Value(tenantKey{}).(string)
		if !ok {
			return nil, errNoTenant
		}
		settings := map[string]string{"app.tenant": tenant}
		maps.Copy(settings, more)
		return settings, nil
	}
	if f.Kind.IsPostgres() {
		return f.open(s), "SELECT coalesce(nullif(current_setting('app.tenant', true), ''), 'none')"
	}
	return f.open(s), "SELECT coalesce(@app.tenant, 'none')"
}

func settingsHold(t *testing.T, f *fixture) {
	db, query := f.openTenanted(setup{}, nil)
	tenant := func(ctx context.Context, q Querier) (got string) {
		t.Helper()
		require.NoError(t, q.QueryRow(ctx, query).Scan(&got))
		return got
	}
	for _, want := range []string{"acme", `x'; COMMIT; -- \' "$1" ? 日本 😀`, "acme"} {
		ctx := as(t.Context(), want)
		assert.Equal(t, want, tenant(ctx, db.Autocommit(long)))
		require.NoError(t, db.RunInTx(ctx, ample, func(ctx context.Context) error {
			require.Error(t, db.RunInTx(ctx, ampleStep, func(ctx context.Context) error { // whose rollback must not undo them
				assert.Equal(t, want, tenant(ctx, db))
				return errSoldOut
			}))
			assert.Equal(t, want, tenant(ctx, db))
			return nil
		}))
		require.Error(t, db.RunInTx(ctx, ample, func(ctx context.Context) error { return db.exec(ctx, "SELECT * FROM missing") }))
		assert.NotEmpty(t, db.lastReport().Code)

		tx, err := db.SQL(long).BeginTx(ctx, nil)
		require.NoError(t, err)
		var got string
		require.NoError(t, errors.Join(tx.QueryRow(query).Scan(&got), tx.Commit()))
		assert.Equal(t, want, got, "in an ORM's transaction, with no context")
		assert.Equal(t, "none", tenant(t.Context(), db.Raw()))
	}
	for _, r := range db.reports() {
		assert.False(t, r.ConnLost)
	}
}

func settingsFailClosed(t *testing.T, f *fixture) {
	db, _ := f.openTenanted(setup{}, nil)
	assert.ErrorIs(t, db.RunInTx(t.Context(), ample, f.unreached), errNoTenant)
	assertEveryMethodFails(t.Context(), t, db.Autocommit(long), errNoTenant)
	_, err := txn.KeyStatus(t.Context(), db, payment, "k")
	assert.ErrorIs(t, err, errNoTenant)

	assert.Error(t, db.write(as(t.Context(), "a"), ample, 1, func(ctx context.Context) error {
		assert.ErrorIs(t, db.RunInTx(as(ctx, "b"), ample, f.unreached), txn.ErrNesting)
		assert.NoError(t, db.insert(as(ctx, "a"), 2))
		assert.ErrorContains(t, db.insert(as(ctx, "b"), 3), "other values")
		return nil
	}))

	refusing, _ := f.openTenanted(setup{}, map[string]string{"no such` setting'=" + strings.Repeat("x", 70): "1"})
	ctx := as(t.Context(), "a")
	assert.Error(t, refusing.RunInTx(ctx, ample, refusing.inserting(4)))
	for _, run := range statementMethods {
		assert.Error(t, run(ctx, refusing.Autocommit(long), "SELECT 1"))
	}
	f.requireUntouched()
}
