package budget_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/budget"
)

func ExampleRemaining() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	if left, limited := budget.Remaining(ctx); limited && left < time.Hour {
		fmt.Println("too little time for the full report")
	}
	// Output: too little time for the full report
}

func ExampleCheck() {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)

	for page := 1; ; page++ {
		if err := budget.Check(ctx); err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println("page", page)
		if page == 2 {
			cancel(errors.New("shutting down"))
		}
	}
	// Output:
	// page 1
	// page 2
	// context canceled: shutting down
}

func ExampleReserve() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	lookup, stop := budget.Reserve(ctx, time.Minute-time.Millisecond)
	defer stop()
	<-lookup.Done() // a lookup that never answers

	if budget.Check(ctx) == nil {
		fmt.Println("there is still time for the fallback")
	}
	// Output: there is still time for the fallback
}

func ExampleLadder() {
	err := budget.Ladder(
		budget.Rung{Name: "load balancer", Timeout: 30 * time.Second},
		budget.Rung{Name: "handler", Timeout: 5 * time.Second, Margin: time.Second},
		budget.Rung{Name: "checkout", Timeout: 5 * time.Second},
	)
	fmt.Println(err)
	// Output: budget: "checkout" (5s) must give up 10ms before its caller "handler" (5s): lower "checkout" to 4.99s or raise "handler" to 5.01s
}

func ExampleFits() {
	fmt.Println(budget.Fits(990*time.Millisecond, budget.DefaultMargin, time.Second))
	fmt.Println(budget.Fits(time.Second, budget.DefaultMargin, time.Second))
	// Output:
	// true
	// false
}
