package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// showBlocker has a unit time out behind another, and prints what its error says
// of that. Each has a pool of its own, as if they ran in two processes.
func showBlocker(ctx context.Context, server *testsupport.Database, out io.Writer) error {
	billing, err := pgxtx.Open(ctx, server.DSN, txn.Config{Explain: true})
	if err != nil {
		return err
	}
	defer billing.Close()
	shop, err := pgxtx.Open(ctx, server.DSN, txn.Config{Explain: true})
	if err != nil {
		return err
	}
	defer shop.Close()

	return billing.RunInTx(ctx, txn.Spec{Name: "close the month", Timeout: patient}, func(holding context.Context) error {
		var session int
		if err := billing.QueryRow(holding, "SELECT pg_backend_pid() FROM accounts WHERE id = 1 FOR UPDATE").Scan(&session); err != nil {
			return err
		}
		fmt.Fprintf(out, "   The unit \"close the month\" holds the row, in session %d.\n", session)

		err := shop.RunInTx(ctx, txn.Spec{Name: "pay", Timeout: time.Second}, func(ctx context.Context) error {
			return statement(pay)(ctx, shop)
		})
		if !errors.Is(err, txn.ErrTimeout) {
			return errors.Join(errors.New("the payment did not time out"), err)
		}
		fmt.Fprintf(out, "     txbound says: %v\n", err)
		return nil
	})
}
