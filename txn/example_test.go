package txn_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

// db stands for what pgxtx.Open or mysqlx.Open returns.
var db = txntest.NewRunner(txn.Config{})

func ExampleRunner_runInTx() {
	spec := txn.Spec{Name: "checkout", Timeout: 20 * time.Millisecond}
	err := db.RunInTx(context.Background(), spec, func(ctx context.Context) error {
		<-ctx.Done() // work that outlasts the budget
		return nil
	})
	fmt.Println("timed out:", errors.Is(err, txn.ErrTimeout))
	// Output: timed out: true
}

func ExampleGet() {
	spec := txn.Spec{Name: "balance", Timeout: 5 * time.Second, ReadOnly: true}
	cents, err := txn.Get(context.Background(), db, spec, func(context.Context) (int, error) {
		return 1250, nil
	})
	fmt.Println(cents, err)
	// Output: 1250 <nil>
}

func ExampleWrap() {
	spec := txn.Spec{Name: "reserve", Timeout: 5 * time.Second}
	reserve := txn.Wrap(db, spec, func(_ context.Context, sku string) (string, error) {
		return "reserved " + sku, nil
	})
	fmt.Println(reserve(context.Background(), "A-17"))
	// Output: reserved A-17 <nil>
}

func ExampleOnce() {
	spec := txn.Spec{Name: "charge", Timeout: 5 * time.Second}
	key := fmt.Sprint("request-", time.Now().UnixNano())
	charges := 0
	for range 2 {
		receipt, err := txn.Once(context.Background(), db, spec, key, func(context.Context) (string, error) {
			charges++
			return fmt.Sprint("receipt ", charges), nil
		})
		fmt.Println(receipt, err)
	}
	// Output:
	// receipt 1 <nil>
	// receipt 1 <nil>
}

func ExampleKeyStatus() {
	ctx, spec := context.Background(), txn.Spec{Name: "refund", Timeout: 5 * time.Second}
	if _, err := txn.Once(ctx, db, spec, "request-1", func(context.Context) (int, error) { return 500, nil }); err != nil {
		fmt.Println(err)
	}
	fmt.Println(txn.KeyStatus(ctx, db, spec, "request-1"))
	fmt.Println(txn.KeyStatus(ctx, db, spec, "request-2"))
	// Output:
	// committed <nil>
	// absent <nil>
}

func ExampleAfterCommit() {
	spec := txn.Spec{Name: "sign up", Timeout: 5 * time.Second}
	err := db.RunInTx(context.Background(), spec, func(ctx context.Context) error {
		defer fmt.Println("callback returns")
		return txn.AfterCommit(ctx, func(context.Context) { fmt.Println("wake the mailer") })
	})
	fmt.Println(err)
	// Output:
	// callback returns
	// wake the mailer
	// <nil>
}

func ExampleDetach() {
	login := txn.Spec{Name: "log in", Timeout: 5 * time.Second}
	audit := txn.Spec{Name: "audit", Timeout: 2 * time.Second}
	err := db.RunInTx(context.Background(), login, func(ctx context.Context) error {
		err := db.RunInTx(txn.Detach(ctx), audit, func(ctx context.Context) error {
			return txn.AfterCommit(ctx, func(context.Context) { fmt.Println("the attempt is on record") })
		})
		return errors.Join(err, errors.New("wrong password"))
	})
	fmt.Println(err)
	// Output:
	// the attempt is on record
	// wrong password
}

func ExampleSpec_Validate() {
	spec := txn.Spec{Name: "export", Timeout: 10 * time.Second}
	fmt.Println(spec.Validate(30 * time.Second))
	fmt.Println(errors.Is(spec.Validate(5*time.Second), txn.ErrExceedsCaller))
	// Output:
	// <nil>
	// true
}

func ExampleNest_savepoint() {
	checkout := txn.Spec{Name: "checkout", Timeout: 5 * time.Second}
	points := txn.Spec{Name: "loyalty points", Timeout: 20 * time.Millisecond, Nest: txn.Savepoint}
	err := db.RunInTx(context.Background(), checkout, func(ctx context.Context) error {
		err := db.RunInTx(ctx, points, func(ctx context.Context) error {
			<-ctx.Done() // an optional step that is slow today
			return nil
		})
		if errors.Is(err, txn.ErrTimeout) {
			fmt.Println("no points this time")
			return nil
		}
		return err
	})
	fmt.Println("checkout:", err)
	// Output:
	// no points this time
	// checkout: <nil>
}
