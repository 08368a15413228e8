package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

const (
	limit   = 400 * time.Millisecond
	stall   = time.Second
	patient = 10 * time.Second
)

// An execer is a pgx.Tx or a *pgxtx.DB.
type execer interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

// A body is the inside of a transaction.
type body func(context.Context, execer) error

// A scenario is what befalls a transaction once it holds a row lock.
type scenario struct {
	title   string
	timeout time.Duration // the transaction's own
	caller  time.Duration // the deadline of its caller
	hangUp  time.Duration // if set, the caller leaves this long after the lock is taken
	then    body
}

var scenarios = []scenario{
	{
		title:   "A commit: 100 ms of work, with time to spare",
		timeout: patient / 2, caller: patient,
		then: statement("SELECT pg_sleep(0.1)"),
	},
	{
		title:   fmt.Sprintf("A timeout of %v, while waiting for a lock that someone else holds", limit),
		timeout: limit, caller: patient,
		then: statement(lockOtherRow),
	},
	{
		title:   fmt.Sprintf("The caller hangs up %v into a slow statement", limit/2),
		timeout: patient / 2, caller: patient, hangUp: limit / 2,
		then: statement("SELECT pg_sleep(30)"),
	},
	{
		title:   fmt.Sprintf("A timeout of %v, while the callback is stuck in Go code for %v", limit, stall),
		timeout: limit, caller: patient,
		then: func(context.Context, execer) error {
			time.Sleep(stall) // such as a call to another service that ignores its context
			return nil
		},
	},
	{
		title:   fmt.Sprintf("A timeout of %v for 1s of work, when the caller has only %v left", 5*limit, limit),
		timeout: 5 * limit, caller: limit,
		then: statement("SELECT pg_sleep(1)"),
	},
}

func statement(sql string) body {
	return func(ctx context.Context, tx execer) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}
}

// A contender is a way to run a transaction with a timeout.
type contender struct {
	name string
	run  func(ctx context.Context, db *pgxtx.DB, timeout time.Duration, fn body) error
}

var contenders = []contender{
	{"txbound", func(ctx context.Context, db *pgxtx.DB, timeout time.Duration, fn body) error {
		return db.RunInTx(ctx, txn.Spec{Name: "pay", Timeout: timeout}, func(ctx context.Context) error {
			return fn(ctx, db)
		})
	}},
	{"pgx.BeginFunc", func(ctx context.Context, db *pgxtx.DB, timeout time.Duration, fn body) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error { return fn(ctx, tx) })
	}},
}
