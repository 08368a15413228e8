package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/txn"
)

func onceCases() []testCase {
	return append(onceFaultCases(), []testCase{
		{name: "OnceRepeatsTheFirstResult", run: onceRepeats},
		{name: "OnceComparesKeysExactly", run: onceComparesExactly},
		{name: "OnceTakesTheLargestResult", run: onceTakesTheLargestResult, only: plainRoute},
		{name: "OnceThatFailsLeavesItsKeyFree", run: onceFails},
		{name: "OnceNestedSharesTheOuterCommit", run: onceNested},
		{name: "OnceWaitersTakeOverFromAFailure", run: onceWaitersTakeOver, only: plainRoute},
		{name: "OnceWithUnrelatedKeysDoesNotConflict", run: onceUnrelatedKeys, only: plainRoute},
		{name: "KeyTableIsMissedAndThenCreatedByManyAtOnce", run: keyTableCreation},
		{name: "PruneKeysDeletesOldKeysInBatches", run: pruneInBatches},
	}...)
}

var payment = txn.Spec{Name: "pay", Timeout: long}

// openKeyed is open, with the key table made.
func (f *fixture) openKeyed(s setup) *client {
	db := f.open(s)
	require.NoError(f.t, db.CreateKeyTable(f.t.Context()))
	db.forget()
	return db
}

// keyCount returns how many records are committed.
func (f *fixture) keyCount() int { return f.server.Int(f.t, "SELECT count(*) FROM txbound_keys") }

// payOnce is a Once that adds one to counter 1, and whose result is receipt.
func (c *client) payOnce(ctx context.Context, spec txn.Spec, key, receipt string) (string, error) {
	return txn.Once(ctx, c, spec, key, func(ctx context.Context) (string, error) { return receipt, c.bump(ctx, 1) })
}

// requireReceipt checks what payOnce answers when it offers a receipt.
func (c *client) requireReceipt(spec txn.Spec, key, offered, want string) {
	c.f.t.Helper()
	got, err := c.payOnce(c.f.t.Context(), spec, key, offered)
	require.NoError(c.f.t, err)
	require.Equal(c.f.t, want, got)
}

func (c *client) requireKeyStatus(key string, want txn.Status) {
	c.f.t.Helper()
	got, err := txn.KeyStatus(c.f.t.Context(), c, payment, key)
	require.NoError(c.f.t, err)
	require.Equal(c.f.t, want, got)
}

func onceRepeats(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	const receipt = "é😀 \x00 \\ ' \" ? $1"
	var hooks hookLog
	db.requireKeyStatus("k", txn.KeyAbsent)
	for i, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		got, err := txn.Once(t.Context(), db, txn.Spec{Name: "pay", Timeout: long, Isolation: level}, "k", func(ctx context.Context) (string, error) {
			hooks.add(ctx, t, i+1)
			return fmt.Sprint(receipt, i), db.bump(ctx, 1)
		})
		require.NoError(t, err)
		assert.Equal(t, receipt+"0", got)
		assert.Equal(t, "k", db.lastReport().Key)
	}
	db.requireKeyStatus("k", txn.KeyCommitted)
	_, err := txn.Once(t.Context(), db, payment, "k", func(ctx context.Context) (int, error) { return 0, db.bump(ctx, 1) })
	assert.ErrorContains(t, err, "the stored result does not fit int")
	assert.Equal(t, hookLog{1}, hooks)
	assert.Equal(t, 1, f.counter(1))
	assert.Equal(t, 1, f.keyCount())
}

func onceComparesExactly(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	noise := make([]byte, txn.MaxKeySize-1) // which no index can compress
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	longName := string(noise[len(noise)-txn.MaxNameSize:])
	pairs := [][2]string{{"Pay", "a"}, {"pay ", "a"}, {"pa", "ya"}, {longName, string(noise) + "1"}, {longName, string(noise) + "2"}}
	for _, key := range []string{"a", "A", "a ", "a\x00", "a\x00b", "á", "a\u0301", "\xff", "\xfe", "\ufffd", `\x61`, "'", "%"} {
		pairs = append(pairs, [2]string{"pay", key})
	}
	for _, offered := range []string{"first", "second"} {
		for i, pair := range pairs {
			db.requireReceipt(txn.Spec{Name: pair[0], Timeout: long}, pair[1], fmt.Sprint(offered, i), fmt.Sprint("first", i))
		}
	}
	assert.Equal(t, len(pairs), f.counter(1))
	assert.Equal(t, len(pairs), f.keyCount())
}

func onceTakesTheLargestResult(t *testing.T, f *fixture) {
	db, largest := f.openKeyed(setup{}), strings.Repeat("x", txn.MaxResultSize-len(`""`))
	for _, offered := range []string{largest, "second"} {
		got, err := db.payOnce(t.Context(), payment, "k", offered)
		require.NoError(t, err)
		assert.Len(t, got, len(largest))
	}
	assert.Equal(t, txn.MaxResultSize, f.server.Int(t, "SELECT length(result) FROM txbound_keys"))
}

func onceFails(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	_, err := txn.Once(t.Context(), db, payment, "k", func(ctx context.Context) (int, error) {
		return 1, errors.Join(db.bump(ctx, 1), errDeclined)
	})
	assert.ErrorIs(t, err, errDeclined)
	_, err = db.payOnce(t.Context(), payment, "k", "\xff")
	assert.ErrorContains(t, err, "would not read back the same")
	_, err = txn.Once(t.Context(), db, payment, "k", func(ctx context.Context) (string, error) { return db.payOnce(ctx, payment, "k", "inner") })
	assert.ErrorContains(t, err, "in use by a Once around it")
	f.requireUntouched()
	assert.Zero(t, f.keyCount())
	db.requireReceipt(payment, "k", "at last", "at last")
}

func onceNested(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	for stored, result := range []error{errDeclined, nil} {
		assert.Equal(t, result, db.RunInTx(t.Context(), ample, func(ctx context.Context) error {
			for _, offered := range []string{"first", "second"} {
				got, err := db.payOnce(ctx, payment, "k", offered)
				require.NoError(t, err)
				assert.Equal(t, "first", got)
			}
			_, err := txn.KeyStatus(ctx, db, payment, "k")
			assert.ErrorIs(t, err, txn.ErrNesting)
			return result
		}))
		assert.Equal(t, stored, f.keyCount())
		assert.Equal(t, stored, f.counter(1))
	}
}

// InnoDB deadlocks those who wait for an insert that is rolled back.
func onceWaitersTakeOver(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	var waiters errgroup.Group
	var receipts [3]string
	_, err := txn.Once(t.Context(), db, payment, "k", func(context.Context) (string, error) {
		for i := range receipts {
			elsewhere := f.open(setup{}) // in one process, only one of them would wait on the server
			waiters.Go(func() (err error) {
				receipts[i], err = elsewhere.payOnce(t.Context(), payment, "k", fmt.Sprint("waiter ", i))
				return err
			})
		}
		assert.NoError(t, f.awaitKeyWaiters(len(receipts)))
		return "", errDeclined
	})
	assert.ErrorIs(t, err, errDeclined)
	require.NoError(t, waiters.Wait())
	assert.Contains(t, receipts[0], "waiter")
	assert.Equal(t, [3]string{receipts[0], receipts[0], receipts[0]}, receipts)
	assert.Equal(t, 1, f.counter(1))
}

// Each unit takes a second key after all have stored a first, which would
// close a cycle if storing a result locked more than its own row.
func onceUnrelatedKeys(t *testing.T, f *fixture) {
	const n = 4
	db, spec := f.openKeyed(setup{pool: n}), txn.Spec{Name: "pay", Timeout: long, Isolation: sql.LevelSerializable}
	var callers errgroup.Group
	var inside sync.WaitGroup
	inside.Add(n)
	for id := range n {
		arrive := sync.OnceFunc(inside.Done)
		callers.Go(func() error {
			defer arrive()
			return db.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				use := func(key int) error {
					_, err := txn.Once(ctx, db, spec, fmt.Sprint(key), func(context.Context) (int, error) { return key, nil })
					return errors.Join(err, db.insert(ctx, key))
				}
				first := use(id)
				arrive()
				inside.Wait()
				return errors.Join(first, use(n+id))
			})
		})
	}
	require.NoError(t, callers.Wait())
	assert.Len(t, f.items(), 2*n)
	assert.Equal(t, 2*n, f.keyCount())
}

func keyTableCreation(t *testing.T, f *fixture) {
	const n, remedy = 6, "the key table is missing; call CreateKeyTable"
	db := f.open(setup{pool: n})
	_, err := db.payOnce(t.Context(), payment, "k", "lost")
	assert.ErrorContains(t, err, remedy)
	_, err = txn.KeyStatus(t.Context(), db, payment, "k")
	assert.ErrorContains(t, err, remedy)
	_, err = txn.PruneKeys(t.Context(), db, ample, time.Hour)
	assert.ErrorContains(t, err, remedy)
	f.requireUntouched()

	var creators errgroup.Group
	for range n {
		creators.Go(func() error { return db.CreateKeyTable(t.Context()) })
	}
	require.NoError(t, creators.Wait())
	db.requireReceipt(payment, "k", "first", "first")
	require.NoError(t, db.CreateKeyTable(t.Context()))
	db.requireReceipt(payment, "k", "second", "first")
}

func pruneInBatches(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{})
	old := make([]string, 1005)
	for i := range old {
		old[i] = fmt.Sprintf(`('pay', 'old %d', '0123456789abcdef', '"old"', '2020-01-01')`, i)
	}
	f.server.Exec(t, "INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at) VALUES "+strings.Join(old, ","))
	db.requireReceipt(payment, "young", "first", "first")
	db.requireReceipt(payment, "old 7", "new", "old")

	var left []int
	pruner := f.open(setup{config: txn.Config{Observe: func(context.Context, txn.Report) { left = append(left, f.keyCount()) }}})
	pruned, err := txn.PruneKeys(t.Context(), pruner, ample, time.Hour)
	require.NoError(t, err)
	assert.EqualValues(t, len(old), pruned)
	assert.Equal(t, []int{6, 1}, left, "each batch commits by itself")
	db.requireReceipt(payment, "young", "second", "first")
	db.requireReceipt(payment, "old 7", "new", "new")
}
