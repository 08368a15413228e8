package engine_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

func TestBadNameOrKeyIsRefusedBeforeAnyWork(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	for message, c := range map[string]struct {
		spec txn.Spec
		key  string
	}{
		"Spec.Name is empty":                        {txn.Spec{}, "k"},
		"Spec.Name has 256 bytes":                   {txn.Spec{Name: strings.Repeat("é", 128)}, "k"},
		"the key is empty":                          {spec, ""},
		"the key has 2049 bytes; the limit is 2048": {spec, strings.Repeat("k", 2049)},
		"Spec.ReadOnly is set":                      {txn.Spec{Name: "n", ReadOnly: true}, "k"},
	} {
		_, err := txn.Once(t.Context(), r, c.spec, c.key, func(context.Context) (int, error) { return 1, nil })
		assert.ErrorContains(t, err, message)
		status, err := txn.KeyStatus(t.Context(), r, c.spec, c.key)
		assert.ErrorContains(t, err, message)
		assert.Equal(t, txn.KeyUnknown, status)
	}
	_, err := txn.PruneKeys(t.Context(), r, spec, 0)
	assert.ErrorContains(t, err, "must be positive")
	assert.Empty(t, r.events)
}

// An auditor is a Runner that commits a unit of its own at the start of each.
type auditor struct{ txn.Runner }

func (a auditor) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	return a.Runner.RunInTx(ctx, spec, func(ctx context.Context) error {
		if err := a.Runner.RunInTx(txn.Detach(ctx), txn.Spec{Name: "audit"}, nothing); err != nil {
			return err
		}
		return fn(ctx)
	})
}

func TestOnceDoesNotWaitForItself(t *testing.T) {
	_, err := txn.Once(t.Context(), auditor{txntest.NewRunner(txn.Config{})}, spec, "key", func(context.Context) (int, error) { return 1, nil })
	require.NoError(t, err)
}
