package oncetest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestCommitThatNoStandbyHasIsNeverASuccess(t *testing.T) {
	onEach(t, []testsupport.Kind{testsupport.Postgres15, testsupport.Postgres18}, func(t *testing.T, kind testsupport.Kind) {
		// Only the sessions that ask for it wait for the standby.
		server := testsupport.Private(t, kind, testsupport.Options{
			Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"},
		})
		var running sync.WaitGroup
		for name, operator := range map[string]string{
			"deadline passes":     "",
			"operator cancels":    "pg_cancel_backend",
			"operator terminates": "pg_terminate_backend",
		} {
			running.Go(func() { t.Run(name, func(t *testing.T) { withoutStandby(t, server.Fresh(t), operator) }) })
		}
		running.Wait()
	})
}

// endWaits applies a function to each session that waits for the standby, until stop is called.
func endWaits(t *testing.T, d *testsupport.Database, function string) (stop func()) {
	done := make(chan struct{})
	var operator sync.WaitGroup
	operator.Go(func() {
		for {
			_, err := d.Admin.Exec("SELECT " + function + "(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'SyncRep'")
			assert.NoError(t, err)
			select {
			case <-done:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	return func() { close(done); operator.Wait() }
}

// requireUnknown checks what call says of its COMMIT. A call may wait out its
// whole budget, so that starts small, and grows if it ends before COMMIT.
func requireUnknown(t *testing.T, call func(txn.Spec) error) {
	t.Helper()
	err := txn.ErrTimeout
	for budget := 300 * time.Millisecond; budget < patience/4 && errors.Is(err, txn.ErrTimeout); budget *= 2 {
		err = call(txn.Spec{Name: payment.Name, Timeout: budget, Attempts: 3})
	}
	require.ErrorIs(t, err, txn.ErrCommitUnknown)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
}

func withoutStandby(t *testing.T, d *testsupport.Database, operator string) {
	d.Exec(t, createLedger)
	local := newTill(t, d.DSN, txn.Config{})
	db := newTill(t, d.DSN+"&synchronous_commit=on", txn.Config{Grace: 200 * time.Millisecond})
	pay := func(spec txn.Spec) error { _, err := db.pay(spec, "keyed"); return err }
	if operator != "" {
		defer endWaits(t, d, operator)()
	}

	requireUnknown(t, func(spec txn.Spec) error {
		return db.RunInTx(t.Context(), spec, func(ctx context.Context) error { _, err := db.book(ctx, "plain"); return err })
	})
	requireUnknown(t, pay)

	// Once its wait has ended the record can be read here, yet a failover would lose it.
	stop := endWaits(t, d, "pg_cancel_backend")
	d.AwaitIdle(t)
	stop()
	booked := ledger(t, d)
	require.Len(t, booked["plain"], 1)
	require.Len(t, booked["keyed"], 1)

	requireUnknown(t, pay)
	requireUnknown(t, func(spec txn.Spec) error {
		status, err := txn.KeyStatus(t.Context(), db, spec, "keyed")
		assert.Equal(t, txn.KeyUnknown, status)
		return err
	})

	receipt, err := local.pay(payment, "keyed")
	require.NoError(t, err, "for a session that needs no standby")
	assert.Equal(t, []string{receipt}, booked["keyed"])
	assert.Equal(t, booked, ledger(t, d))
}
