package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func onceFaultCases() []testCase {
	return []testCase{
		{name: "KeyStatusWaitsOutACommitInDoubt", run: keyStatusWaits, only: readableWire},
		{name: "OnceSettlesALostCommit", run: onceSettles, only: readableWire},
		{name: "OnceTellsARivalsRecordFromItsOwn", run: onceMeetsARival, only: readableWire},
		{name: "OnceLogsACommitThatItCannotSettle", run: onceCannotSettle, only: readableWire},
		{name: "OnceAppliesOnceWhicheverRequestIsLost", run: onceCutAtEachPoint(testsupport.CutRequest, false), only: plainRoute},
		{name: "OnceAppliesOnceWhicheverReplyIsLost", run: onceCutAtEachPoint(testsupport.CutReply, false), only: plainRoute},
		{name: "OnceAppliesOnceWhicheverRequestIsLostOnFirstUse", run: onceCutAtEachPoint(testsupport.CutRequest, true), only: plainRoute},
		{name: "OnceAppliesOnceWhicheverReplyIsLostOnFirstUse", run: onceCutAtEachPoint(testsupport.CutReply, true), only: plainRoute},
	}
}

// awaitKeyWaiters returns once n statements are waiting for a key.
func (f *fixture) awaitKeyWaiters(n int) error {
	return f.await(func(a testsupport.Activity) bool { return a.Running("txbound_keys") >= n })
}

// lookAfter matches a use of the key table once rule has fired.
func lookAfter(rule *testsupport.Rule) testsupport.Match {
	return func(flight testsupport.Flight) bool {
		select {
		case <-rule.Fired():
			return testsupport.Contains("txbound_keys")(flight)
		default:
			return false
		}
	}
}

func keyStatusWaits(t *testing.T, f *fixture) {
	db, asker := f.openKeyed(setup{proxy: true}), f.open(setup{})
	gate := make(chan struct{})
	deliver := sync.OnceFunc(func() { close(gate) })
	defer deliver()
	held := db.proxy.On(testsupport.IsCommit, testsupport.HoldRequestUntil(gate))
	paid := background(func() error { _, err := db.payOnce(t.Context(), payment, "k", "first"); return err })
	held.Await(t)

	status, err := txn.KeyStatus(t.Context(), asker, txn.Spec{Name: "pay", Timeout: short}, "k")
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.Equal(t, txn.KeyUnknown, status)

	asked := background(func() (err error) { status, err = txn.KeyStatus(t.Context(), asker, payment, "k"); return err })
	require.NoError(t, f.awaitKeyWaiters(1))
	deliver()
	require.NoError(t, receive(t, asked))
	assert.Equal(t, txn.KeyCommitted, status)
	assert.NoError(t, receive(t, paid))
}

// payWithHooks is payOnce for the receipt "ours", with hooks.
func (c *client) payWithHooks(ctx context.Context, key string) (receipt string, hooks hookLog, err error) {
	receipt, err = txn.Once(ctx, c, payment, key, func(ctx context.Context) (string, error) {
		hooks.add(ctx, c.f.t, 1)
		return "ours", c.bump(ctx, 1)
	})
	return receipt, hooks, err
}

func onceSettles(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{proxy: true})
	for key, c := range map[string]struct {
		fault   testsupport.Action
		allowed []int // how many records it may leave
	}{
		"reply lost":   {testsupport.CutReply, []int{1}},
		"request lost": {testsupport.CutRequest, []int{0}},
		"request late": {testsupport.ResetThenDeliver(short / 4), []int{0, 1}}, // it races with MySQL's KILL
	} {
		before := f.counter(1)
		db.proxy.On(testsupport.IsCommit, c.fault)
		receipt, hooks, err := db.payWithHooks(t.Context(), key)
		f.requireIdle()
		stored := f.keyCount() - before
		assert.Contains(t, c.allowed, stored, key)
		assert.Equal(t, before+stored, f.counter(1), key)
		assert.True(t, db.lastReport().ConnLost, key)
		if stored == 1 {
			assert.NoError(t, err, key)
			assert.Equal(t, "ours", receipt, key)
			assert.Equal(t, hookLog{1}, hooks, key)
		} else {
			assert.ErrorContains(t, err, "did not commit", key)
			assert.NotErrorIs(t, err, txn.ErrCommitUnknown, key)
			assert.Equal(t, hookLog{-1}, hooks, key)
		}
	}
	assert.Empty(t, db.logged())
}

func onceMeetsARival(t *testing.T, f *fixture) {
	db, rival := f.openKeyed(setup{proxy: true}), f.open(setup{})
	rivalDone := make(chan struct{})
	cut := db.proxy.On(testsupport.IsCommit, testsupport.CutRequest)
	db.proxy.On(lookAfter(cut), testsupport.HoldRequestUntil(rivalDone))
	var receipt string
	var hooks hookLog
	paid := background(func() (err error) { receipt, hooks, err = db.payWithHooks(t.Context(), "k"); return err })
	cut.Await(t)
	rival.requireReceipt(payment, "k", "theirs", "theirs")
	close(rivalDone)

	require.NoError(t, receive(t, paid))
	assert.Equal(t, "theirs", receipt)
	assert.Equal(t, hookLog{-1}, hooks, "our work was not what committed")
	assert.Equal(t, 1, f.counter(1))
}

func onceCannotSettle(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{proxy: true})
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	look := lookAfter(db.proxy.On(testsupport.IsCommit, testsupport.CutReply))
	db.proxy.On(func(flight testsupport.Flight) bool {
		if !look(flight) {
			return false
		}
		leave() // so that this look is the last
		return true
	}, testsupport.CutRequest)

	_, hooks, err := db.payWithHooks(ctx, "order-17")
	assert.ErrorIs(t, err, txn.ErrCommitUnknown)
	assert.NotErrorIs(t, err, context.Canceled)
	assert.Empty(t, hooks)
	assert.Regexp(t, `level=ERROR msg=".*unknown.*" unit=pay key=order-17`, db.logged())
	db.requireReceipt(payment, "order-17", "again", "ours")
	assert.Equal(t, 1, f.counter(1))
}

// onceCutAtEachPoint cuts the first round trip, then the second, and so on
// until the exchange has no more. A cold connection has statements to prepare.
func onceCutAtEachPoint(cut testsupport.Action, cold bool) func(*testing.T, *fixture) {
	return func(t *testing.T, f *fixture) {
		db := f.openKeyed(setup{proxy: true})
		points := 0
		for fired := true; fired; points++ {
			if cold {
				db = f.open(setup{proxy: true, cold: true})
			} else {
				db.requireReceipt(payment, fmt.Sprint("warm-up ", points), "", "")
			}
			rule := db.proxy.On(testsupport.Nth(points+1), cut)
			key, before := fmt.Sprint("point ", points), f.counter(1)
			receipt, err := db.payOnce(t.Context(), payment, key, key)
			for repeats := 0; err != nil; repeats++ {
				require.Less(t, repeats, 3, "%s: %v", key, err)
				if !errors.Is(err, txn.ErrCommitUnknown) {
					require.Equal(t, before, f.counter(1), "%s: %v", key, err)
				}
				receipt, err = db.payOnce(t.Context(), payment, key, key)
			}
			fired = rule.Remove()
			require.Equal(t, key, receipt)
			db.requireReceipt(payment, key, "again", key)
			require.Equal(t, before+1, f.counter(1), key)
			if cold {
				db.proxy.Close()
			}
		}
		t.Logf("%d cut points", points-1)
		assert.Greater(t, points, 3, "the claim, the write and COMMIT")
		f.requireIdle()
	}
}
