package txn_test

import (
	"context"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

var patient = txn.Spec{Name: "pay", Timeout: time.Minute}

func once[T any](r txn.Runner, value T) (T, error) {
	return txn.Once(context.Background(), r, patient, "key", func(context.Context) (T, error) { return value, nil })
}

// kept checks that the first caller and a repeat both get want for value.
func kept[T any](value, want T) func(*testing.T) {
	return func(t *testing.T) {
		r := txntest.NewRunner(txn.Config{})
		for _, offered := range []T{value, *new(T)} {
			got, err := once(r, offered)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	}
}

func keptAsIs[T any](value T) func(*testing.T) { return kept(value, value) }

// refused checks that value fails the unit and leaves its key free.
func refused[T any](value T, message string) func(*testing.T) {
	return func(t *testing.T) {
		r := txntest.NewRunner(txn.Config{})
		got, err := once(r, value)
		assert.ErrorContains(t, err, message)
		assert.Zero(t, got)
		status, err := txn.KeyStatus(t.Context(), r, patient, "key")
		require.NoError(t, err)
		assert.Equal(t, txn.KeyAbsent, status)
	}
}

func TestOnceKeepsOnlyResultsThatReadBackTheSame(t *testing.T) {
	type (
		hidden   struct{ ID, cents int }
		optional struct {
			Items []int `json:",omitempty"`
		}
		skipped struct {
			Secret string `json:"-"`
		}
		stamped struct { // the promoted MarshalJSON writes the time alone
			time.Time
			Cents int
		}
		node struct{ Next *node }
	)
	const differs = " would not read back the same"
	noon := time.Date(2026, 5, 1, 12, 0, 0, 123456789, time.UTC)
	huge, _ := new(big.Int).SetString(strings.Repeat("9", 60), 10)
	loop := new(node)
	loop.Next = loop
	for name, test := range map[string]func(*testing.T){
		"empty struct":          keptAsIs(struct{}{}),
		"int64":                 keptAsIs(int64(math.MaxInt64)),
		"text":                  keptAsIs("a\x00<é>\u2028😀"),
		"bytes":                 keptAsIs([]byte{0, 0xff}),
		"time":                  keptAsIs(noon),
		"big.Int":               keptAsIs(*huge),
		"pointer to big.Int":    keptAsIs(huge),
		"text marshaler":        keptAsIs(map[netip.Addr]int{netip.IPv6Loopback(): 1}),
		"nil pointer":           keptAsIs((*hidden)(nil)),
		"nil slice":             keptAsIs([]int(nil)),
		"empty slice":           keptAsIs([]int{}),
		"empty map":             keptAsIs(map[string]int{}),
		"omitted empty slice":   kept(optional{[]int{}}, optional{}),
		"zero unexported field": keptAsIs(hidden{ID: 1}),
		"any holding JSON":      keptAsIs[any](map[string]any{"a": []any{1.5, "x", nil}}),
		"RawMessage":            kept(json.RawMessage(`{"b": 1, "a": 2}`), json.RawMessage(`{"b":1,"a":2}`)),

		"unexported field":   refused([]hidden{{}, {cents: 5}}, "result[1].cents"+differs),
		"skipped field":      refused(&skipped{"x"}, "result.Secret"+differs),
		"embedded marshaler": refused(stamped{noon, 5}, differs),
		"any holding int":    refused(map[string]any{"n": 1}, "result[…]"+differs),
		"any holding struct": refused[any](optional{}, "result"+differs),
		"invalid UTF-8":      refused("\xff", "result"+differs),
		"invalid UTF-8 key":  refused(map[string]int{"\xff": 1}, differs),
		"NaN":                refused(math.NaN(), "cannot be stored as JSON"),
		"channel":            refused(make(chan int), "cannot be stored as JSON"),
		"cycle":              refused(loop, "cannot be stored as JSON"),
		"broken RawMessage":  refused(json.RawMessage(`{`), "cannot be stored as JSON"),
		"over the limit":     refused(strings.Repeat("x", txn.MaxResultSize-1), "has 4194305 bytes as JSON; the limit is 4194304"),
	} {
		t.Run(name, test)
	}
}

func TestOnceKeepsTheInstantOfALocalTime(t *testing.T) {
	for _, at := range []time.Time{time.Now(), time.Now().In(time.FixedZone("east", 19800))} {
		got, err := once(txntest.NewRunner(txn.Config{}), at)
		require.NoError(t, err)
		assert.True(t, at.Equal(got))
	}
}

// misfit stores one value, and asks for it as a T.
func misfit[T, Stored any](t *testing.T, stored Stored) {
	t.Helper()
	r := txntest.NewRunner(txn.Config{})
	_, err := once(r, stored)
	require.NoError(t, err)
	got, err := once(r, *new(T))
	assert.ErrorContains(t, err, "the stored result does not fit")
	assert.Zero(t, got)
}

func TestStoredResultOfAnotherTypeIsAnError(t *testing.T) {
	misfit[int](t, "seven")
	misfit[int8](t, 300)
	misfit[int](t, 1.5)
	misfit[int](t, (*int)(nil))
	misfit[struct{ ID int }](t, struct{ ID, Cents int }{1, 2})
	misfit[[2]int](t, []int{1, 2, 3})
	misfit[float64](t, int64(1<<53+1))
}

func TestStoredResultFitsATypeThatHasGainedAField(t *testing.T) {
	r := txntest.NewRunner(txn.Config{})
	_, err := once(r, struct{ ID int }{1})
	require.NoError(t, err)
	got, err := once(r, struct{ ID, Cents int }{})
	require.NoError(t, err)
	assert.Equal(t, struct{ ID, Cents int }{ID: 1}, got)
}
