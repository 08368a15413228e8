package oncetest

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func requireStored[T any](t *testing.T, db till, name, key string, want T) {
	t.Helper()
	spec := txn.Spec{Name: name, Timeout: patience}
	got, err := txn.Once(t.Context(), db, spec, key, func(context.Context) (zero T, _ error) {
		return zero, errors.New("the record was not found")
	})
	require.NoError(t, err)
	assert.Equal(t, want, got)
	status, err := txn.KeyStatus(t.Context(), db, spec, key)
	require.NoError(t, err)
	assert.Equal(t, txn.KeyCommitted, status)
}

// Users have tables like these. If this test fails, change the code and not the dumps.
func TestKeyTableOfFormat1StillAnswers(t *testing.T) {
	type order struct {
		ID     int64     `json:"id"`
		Placed time.Time `json:"placed"`
		Lines  []string  `json:"lines"`
	}
	onEach(t, testsupport.Kinds(), func(t *testing.T, kind testsupport.Kind) {
		file := "testdata/format1_mysql.sql"
		if kind.IsPostgres() {
			file = "testdata/format1_postgres.sql"
		}
		dump, err := os.ReadFile(file)
		require.NoError(t, err)
		d := testsupport.Fresh(t, kind)
		d.Exec(t, string(dump))
		d.Exec(t, createLedger)
		db := newTill(t, d.DSN, txn.Config{})

		requireStored(t, db, "checkout", "order-1", order{1<<53 + 1, time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC), []string{"tea"}})
		requireStored(t, db, "checkout", "Order-1 ", 42)
		requireStored(t, db, "refund", "order-1", (*order)(nil))
		requireStored(t, db, "café", "\x00\xff", "é")

		receipt, err := db.pay(payment, "new")
		require.NoError(t, err)
		pruned, err := txn.PruneKeys(t.Context(), db, payment, time.Hour)
		require.NoError(t, err)
		assert.EqualValues(t, 4, pruned)
		requireStored(t, db, payment.Name, "new", receipt)
	})
}
