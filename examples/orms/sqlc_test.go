package orms_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/examples/orms/ledger"
	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestSqlcCodeTakesTheMySQLAdapterUnchanged(t *testing.T) {
	t.Parallel()
	for _, kind := range []testsupport.Kind{testsupport.MySQL84, testsupport.MariaDB1011} {
		t.Run(kind.String(), func(t *testing.T) {
			server := testsupport.Fresh(t, kind)
			db, err := mysqlx.Open(server.DSN, txn.Config{})
			require.NoError(t, err)
			defer db.Close()
			_, err = db.Pool().ExecContext(t.Context(), ledger.Schema)
			require.NoError(t, err)
			prepared, err := ledger.Prepare(t.Context(), db)
			require.NoError(t, err)
			defer prepared.Close()

			for _, q := range []*ledger.Queries{ledger.New(db), prepared} {
				server.Exec(t, "DELETE FROM balances")
				assert.ErrorIs(t, q.Open(t.Context(), ledger.OpenParams{ID: 1}), txn.ErrNoUnit)

				require.NoError(t, db.RunInTx(t.Context(), long, func(ctx context.Context) error {
					require.NoError(t, q.Open(ctx, ledger.OpenParams{ID: 1, Cents: 5}))
					return q.Open(ctx, ledger.OpenParams{ID: 2})
				}))
				overdrawn := db.RunInTx(t.Context(), long, func(ctx context.Context) error {
					require.NoError(t, q.Add(ctx, ledger.AddParams{ID: 2, Cents: 9}))
					cents, err := q.Cents(ctx, 2)
					require.NoError(t, err)
					assert.EqualValues(t, 9, cents)
					return q.Add(ctx, ledger.AddParams{ID: 1, Cents: -9})
				})
				assert.Regexp(t, "(?i)constraint", overdrawn)

				all, err := txn.Get(t.Context(), db, long, q.List)
				require.NoError(t, err)
				assert.Equal(t, []ledger.Balance{{ID: 1, Cents: 5}, {ID: 2}}, all)
			}
		})
	}
}
