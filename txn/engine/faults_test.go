package engine_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func TestOnlyAConnectionThatWasIdleForLongIsPinged(t *testing.T) {
	silent := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	for name, c := range map[string]struct {
		idle    time.Duration
		ping    func(context.Context) error
		timeout time.Duration
		want    []string
	}{
		"in steady use":               {idle: 999 * ms, want: []string{"commit 0s"}},
		"healthy":                     {idle: time.Second, ping: nothing, want: []string{"ping 0s", "commit 0s"}},
		"closed":                      {idle: time.Second, ping: func(context.Context) error { return errLost }, want: []string{"ping 0s", "commit 0s"}},
		"silent":                      {idle: time.Second, ping: silent, timeout: 2 * time.Second, want: []string{"ping 0s", "drop idle 500ms", "commit 500ms"}},
		"silent, with a long budget":  {idle: time.Second, ping: silent, want: []string{"ping 0s", "drop idle 1s", "commit 1s"}},
		"silent, with a short budget": {idle: time.Second, ping: silent, timeout: 100 * ms, want: []string{"ping 0s", "drop idle 250ms"}},
	} {
		bubble(t, name, func(t *testing.T) {
			r, start := newRig(t, 1, txn.Config{}), time.Now()
			r.ping, r.idle = c.ping, func() time.Duration { defer func() { c.idle = 0 }(); return c.idle }
			_ = r.RunInTx(t.Context(), txn.Spec{Timeout: cmp.Or(c.timeout, time.Minute)}, nothing)
			require.NoError(t, r.Shutdown(t.Context()))
			assert.Equal(t, c.want, r.schedule(start))
			assert.Equal(t, 1, r.Free())
		})
	}
}

func TestFaultsHaveOneClassAndAreRetriedOnRequest(t *testing.T) {
	for fault, unavailable := range map[error]bool{errLost: true, errDemoted: true, errStale: false} {
		r, runs := newRig(t, 1, txn.Config{}), 0
		failOnce := func(ctx context.Context) error {
			if runs++; runs == 1 {
				return r.statement(ctx, fault)
			}
			return nil
		}
		err := r.RunInTx(t.Context(), spec, failOnce)
		assert.ErrorIs(t, err, fault)
		assert.Equal(t, unavailable, errors.Is(err, txn.ErrUnavailable), fault)
		assert.Equal(t, unavailable, r.last().ConnLost, fault)
		assert.Equal(t, errors.Is(fault, errDemoted), slices.Contains(r.events, "drop idle"), fault)

		runs = 0
		assert.NoError(t, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute, Attempts: 2}, failOnce), "after %v", fault)
	}
}

func TestAnOutcomeInDoubtFromADetachedUnitIsNotRetried(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	err := r.RunInTx(t.Context(), txn.Spec{Timeout: time.Minute, Attempts: 2}, func(ctx context.Context) error {
		return errors.Join(r.statement(ctx, errLost), txn.ErrCommitUnknown)
	})
	assert.ErrorIs(t, err, txn.ErrCommitUnknown)
	assert.NotErrorIs(t, err, txn.ErrUnavailable)
	assert.Equal(t, 1, r.last().Attempts)
}

func TestShutdownDoesNotWaitForGoodOnAStuckCallbackOrHook(t *testing.T) {
	for name, stuck := range map[string]func(context.Context, *rig) error{
		"callback": func(_ context.Context, r *rig) error { return r.Shutdown(context.Background()) },
		"hook": func(ctx context.Context, r *rig) error {
			return txn.AfterCommit(ctx, func(context.Context) { _ = r.Shutdown(context.Background()) })
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r, start := newRig(t, 1, txn.Config{}), time.Now()
			_ = r.RunInTx(t.Context(), spec, func(ctx context.Context) error { return stuck(ctx, r) })
			assert.Equal(t, 2100*ms, time.Since(start))
		})
	}
}
