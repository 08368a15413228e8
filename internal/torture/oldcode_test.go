package torture

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

// A txRunner begins a pgx.Tx, as code from before txbound would, and lets the callback join it.
type txRunner struct{ db *pgxtx.DB }

func (r txRunner) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	auto := r.db.AutocommitAs(txn.Spec{Name: spec.Name, Timeout: spec.Timeout})
	return pgx.BeginFunc(ctx, auto, func(tx pgx.Tx) error {
		return r.db.RunInTx(pgxtx.Context(ctx, tx), txn.Spec{Name: "repository"}, fn)
	})
}

// inSQLTx makes the transfer in a sql.Tx, as an ORM would. Only its statements
// have the caller's context: with it, database/sql would roll back on a goroutine
// of its own, and the report would come after the answer.
func (t *teller) inSQLTx(ctx context.Context, limit, stall time.Duration) error {
	if limit == 0 {
		limit = t.steps[0].spec.Timeout.Round(time.Millisecond) + time.Millisecond
	}
	tx, err := t.autocommitDB(limit).BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	q := sqlQuerier(tx)
	debit, credit := t.entries(0)
	err = q.exec(ctx, t.postSQL[0], values(debit)...)
	if err == nil && stall > 0 {
		err = q.scan(ctx, new(sql.NullBool), t.sleepSQL, stall.Seconds())
	}
	if err == nil {
		err = q.exec(ctx, t.postSQL[0], values(credit)...)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// fanOut posts each entry from a goroutine of its own, inside a loop over rows.
func (c *client) fanOut(ctx context.Context, entries []entry) error {
	var writes sync.WaitGroup
	errs, seen := make([]error, len(entries)), 0
	err := c.each(ctx, "SELECT 1 UNION ALL SELECT 2", func() {
		if i := seen; i < len(entries) {
			writes.Go(func() { errs[i] = c.exec(ctx, c.postSQL[0], values(entries[i])...) })
		}
		seen++
	})
	writes.Wait()
	if err == nil && seen != 2 {
		err = errors.New("a row went missing")
	}
	return errors.Join(append(errs, err)...)
}
