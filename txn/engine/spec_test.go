package engine_test

import (
	"context"
	"database/sql"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

func TestInvalidSpecIsRefusedEverywhere(t *testing.T) {
	for message, bad := range map[string]txn.Spec{
		"Spec.Timeout is negative (-1s)":                         {Timeout: -time.Second},
		"Spec.MaxConns is negative (-1)":                         {MaxConns: -1},
		"Spec.MinTimeout is negative (-1ns)":                     {MinTimeout: -1},
		"Spec.MinTimeout (2s) is longer than Spec.Timeout (1s)":  {Timeout: time.Second, MinTimeout: 2 * time.Second},
		"Spec.Attempts is negative (-1)":                         {Attempts: -1},
		"Spec.Nest is not Join":                                  {Nest: -1},
		"is not Join, Savepoint or Outermost":                    {Nest: txn.Outermost + 1},
		"isolation level Snapshot is not supported":              {Isolation: sql.LevelSnapshot},
		"isolation level Linearizable is not supported":          {Isolation: sql.LevelLinearizable},
		"isolation level IsolationLevel(-1) is not supported: u": {Isolation: -1},
	} {
		bubble(t, message, func(t *testing.T) {
			bad.Name = "bad"
			r := newRig(t, 1, txn.Config{})
			assert.ErrorContains(t, bad.Validate(time.Minute), message)

			err := r.RunInTx(t.Context(), bad, nothing)
			assert.ErrorContains(t, err, message)
			assert.ErrorContains(t, err, `unit "bad"`)
			assert.Equal(t, txn.Rejected, r.last().Outcome)
			assert.Empty(t, r.events)

			assert.NoError(t, r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				assert.ErrorContains(t, r.RunInTx(ctx, bad, nothing), message)
				return nil
			}))
		})
	}
}

func TestInvalidConfigIsRefused(t *testing.T) {
	for message, bad := range map[string]txn.Config{
		"Config.Margin is negative (-1ms)":                  {Margin: -ms},
		"Config.Grace is negative (-1ms)":                   {Grace: -ms},
		"Config.Grace (2h0m0s) is over the limit of 1h0m0s": {Grace: 2 * time.Hour},
	} {
		_, err := engine.New(new(rig), bad)
		assert.ErrorContains(t, err, message)
		assert.ErrorContains(t, bad.Validate(spec, 0), message)
	}
	_, err := engine.New(nil, txn.Config{})
	assert.ErrorContains(t, err, "the pool is nil")
}

func TestBudgetFollowsSpecAndCaller(t *testing.T) {
	const s, forever = time.Second, time.Duration(math.MaxInt64)
	for name, c := range map[string]struct {
		timeout, least, margin, caller time.Duration
		want                           time.Duration
		err                            error
	}{
		"no caller deadline":         {timeout: s, want: s},
		"no limit at all":            {err: txn.ErrNoDeadline},
		"MinTimeout is no limit":     {least: s, err: txn.ErrNoDeadline},
		"fits exactly":               {timeout: s, caller: s + 10*ms, want: s},
		"a nanosecond short":         {timeout: s, caller: s + 10*ms - 1, err: txn.ErrExceedsCaller},
		"inherits":                   {caller: s, want: 990 * ms},
		"own margin":                 {margin: 300 * ms, caller: s, want: 700 * ms},
		"only the margin is left":    {caller: 10 * ms, err: txn.ErrExceedsCaller},
		"shrinks":                    {timeout: s, least: 100 * ms, caller: 500 * ms, want: 490 * ms},
		"shrinks to MinTimeout":      {timeout: s, least: 100 * ms, caller: 110 * ms, want: 100 * ms},
		"not below MinTimeout":       {timeout: s, least: 100 * ms, caller: 109 * ms, err: txn.ErrExceedsCaller},
		"inherits under MinTimeout":  {least: s, caller: s, err: txn.ErrExceedsCaller},
		"caller is already late":     {timeout: s, least: ms, caller: -s, err: txn.ErrExceedsCaller},
		"tiny":                       {timeout: 400 * time.Microsecond, want: 400 * time.Microsecond},
		"thirty days":                {timeout: 30 * 24 * time.Hour, want: txn.MaxTimeout},
		"longest timeout":            {timeout: forever, want: txn.MaxTimeout},
		"patient caller":             {caller: 365 * 24 * time.Hour, want: txn.MaxTimeout},
		"timeout plus margin wraps":  {timeout: forever, caller: s, err: txn.ErrExceedsCaller},
		"margin plus timeout wraps":  {timeout: s, margin: forever, caller: time.Hour, err: txn.ErrExceedsCaller},
		"caller minus margin wraps":  {margin: forever, caller: -time.Hour, err: txn.ErrExceedsCaller},
		"longest timeout may shrink": {timeout: forever, least: ms, caller: s, want: 990 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			cfg, spec := txn.Config{Margin: c.margin}, txn.Spec{Timeout: c.timeout, MinTimeout: c.least}
			assert.ErrorIs(t, cfg.Validate(spec, c.caller), c.err)

			ctx, r := t.Context(), newRig(t, 1, cfg)
			if c.caller != 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, c.caller)
				defer cancel()
			}
			var got time.Duration
			assert.ErrorIs(t, r.RunInTx(ctx, spec, func(ctx context.Context) error {
				deadline, _ := ctx.Deadline()
				got = time.Until(deadline)
				return nil
			}), c.err)
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.want, r.last().Budget)
			assert.Equal(t, c.err != nil, len(r.events) == 0, "only an admitted unit takes a connection")
		})
	}
}

func TestRejectionGivesBothDurationsAndTheRemedy(t *testing.T) {
	assert.ErrorContains(t, txn.Spec{Timeout: 2 * time.Second}.Validate(time.Second),
		"needs 2s and a margin of 10ms, but the caller has 1s left; shorten Timeout")
	assert.ErrorContains(t, txn.Spec{Timeout: time.Minute, MinTimeout: 3 * time.Second}.Validate(time.Second),
		"needs 3s and a margin of 10ms, but the caller has 1s left; lower MinTimeout")
}

func TestNestingPastMaxDepthIsRefusedAtOnce(t *testing.T) {
	for _, nest := range []txn.Nest{txn.Join, txn.Savepoint} {
		synctest.Test(t, func(t *testing.T) {
			r, depth, start := newRig(t, 1, txn.Config{}), -1, time.Now()
			var refusal error
			var descend func(context.Context) error
			descend = func(ctx context.Context) error {
				depth++
				if err := r.RunInTx(ctx, txn.Spec{Nest: nest}, descend); refusal == nil {
					refusal = err
				}
				return nil
			}
			require.NoError(t, r.RunInTx(t.Context(), spec, descend))
			assert.Equal(t, txn.MaxDepth, depth)
			assert.ErrorIs(t, refusal, txn.ErrNesting)
			assert.ErrorContains(t, refusal, "1000 deep")
			assert.Zero(t, time.Since(start))
		})
	}
}
