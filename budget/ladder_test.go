package budget_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/txbound/txbound/budget"
)

func TestFitsAgreesWithExactArithmetic(t *testing.T) {
	values := []int64{math.MinInt64, math.MinInt64 + 1, -2, -1, 0, 1, 2, 3, math.MaxInt64 - 1, math.MaxInt64}
	for _, timeout := range values {
		for _, margin := range values {
			sum := new(big.Int).Add(big.NewInt(timeout), big.NewInt(margin))
			for _, caller := range values {
				got := budget.Fits(time.Duration(timeout), time.Duration(margin), time.Duration(caller))
				assert.Equal(t, sum.Cmp(big.NewInt(caller)) <= 0, got, "%d + %d <= %d", timeout, margin, caller)
			}
		}
	}
}

func TestLadderAcceptsAnExactFit(t *testing.T) {
	assert.NoError(t, budget.Ladder(
		budget.Rung{Name: "handler", Timeout: time.Second},
		budget.Rung{Name: "unit", Timeout: time.Second - budget.DefaultMargin},
		budget.Rung{Name: "statement", Timeout: 989 * time.Millisecond, Margin: time.Millisecond},
	))
}

func TestLadderSaysWhatIsWrong(t *testing.T) {
	handler := budget.Rung{Name: "handler", Timeout: time.Second}
	for want, rungs := range map[string][]budget.Rung{
		`budget: a ladder needs at least two rungs, outermost first; got 0`: nil,
		`budget: a ladder needs at least two rungs, outermost first; got 1`: {handler},
		`budget: rung 2 has no name`:                                        {handler, {Timeout: 1}},
		`budget: "unit" has a timeout of 0s; it must be positive`:           {handler, {Name: "unit"}},
		`budget: "proxy" has a timeout of -1ns; it must be positive`:        {{Name: "proxy", Timeout: -1}, handler},
		`budget: "unit" has a margin of -1ns; it must not be negative`:      {handler, {Name: "unit", Timeout: 1, Margin: -1}},

		`budget: "unit" (991ms) must give up 10ms before its caller "handler" (1s): ` +
			`lower "unit" to 990ms or raise "handler" to 1.001s`: {handler, {Name: "unit", Timeout: 991 * time.Millisecond}},

		`budget: "unit" (1ms) must give up 1s before its caller "handler" (1s): ` +
			`lower the margin and the timeout or raise "handler" to 1.001s`: {handler, {Name: "unit", Timeout: time.Millisecond, Margin: time.Second}},

		`budget: "unit" (2562047h47m16.854775807s) must give up 10ms before its caller "handler" (1s): ` +
			`lower "unit" to 990ms`: {handler, {Name: "unit", Timeout: math.MaxInt64}},

		`budget: "a" (2s) must give up 10ms before its caller "handler" (1s): lower "a" to 990ms or raise "handler" to 2.01s` + "\n" +
			`budget: "c" (1s) must give up 10ms before its caller "b" (1s): lower "c" to 990ms or raise "b" to 1.01s`: {
			handler, {Name: "a", Timeout: 2 * time.Second}, {Name: "b", Timeout: time.Second}, {Name: "c", Timeout: time.Second},
		},
	} {
		assert.EqualError(t, budget.Ladder(rungs...), want)
	}
}
