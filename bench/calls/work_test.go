package calls

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	pgxtx "github.com/txbound/txbound/pgx"
)

func nothing(context.Context, handle) error { return nil }

func times(n int, work body) body {
	return func(ctx context.Context, h handle) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = work(ctx, h)
		}
		return err
	}
}

func (h handle) exec(ctx context.Context, query string, args ...any) (err error) {
	if h.pgx != nil {
		_, err = h.pgx.Exec(ctx, query, args...)
	} else {
		_, err = h.sql.ExecContext(ctx, query, args...)
	}
	return err
}

func (p *pair) insertSQL() string { return "INSERT INTO sink VALUES (" + p.arg + ")" }

func (p *pair) insert() body {
	query := p.insertSQL()
	return func(ctx context.Context, h handle) error { return h.exec(ctx, query, 1) }
}

func (p *pair) queryRow() body {
	query := "SELECT n FROM numbers WHERE n = " + p.arg
	return func(ctx context.Context, h handle) error {
		var n int
		if h.pgx != nil {
			return h.pgx.QueryRow(ctx, query, 1).Scan(&n)
		}
		return h.sql.QueryRowContext(ctx, query, 1).Scan(&n)
	}
}

// query reads a column of numbers, "n" or "word", from so many rows.
func (p *pair) query(column string, want int) body {
	query := "SELECT " + column + " FROM numbers WHERE n <= " + p.arg
	return func(ctx context.Context, h handle) (err error) {
		var rows interface {
			Next() bool
			Scan(...any) error
			Err() error
		}
		if h.pgx != nil {
			rows, err = h.pgx.Query(ctx, query, want)
		} else {
			rows, err = h.sql.QueryContext(ctx, query, want)
		}
		if err != nil {
			return err
		}
		into, got := []any{new(int)}, 0
		if column == "word" {
			into[0] = new(string)
		}
		for ; rows.Next(); got++ { // Reading to the end closes them.
			err = errors.Join(err, rows.Scan(into...))
		}
		if got != want {
			err = errors.Join(err, fmt.Errorf("read %d rows of %d", got, want))
		}
		return errors.Join(err, rows.Err())
	}
}

func (p *pair) batch(n int) body {
	query := p.insertSQL()
	return func(ctx context.Context, h handle) error {
		var batch pgx.Batch
		for range n {
			batch.Queue(query, 1)
		}
		return h.pgx.SendBatch(ctx, &batch).Close()
	}
}

// queue has a hand-made batch for its plain form.
func (p *pair) queue(n int) body {
	query, byHand := p.insertSQL(), p.batch(n)
	queued := times(n, func(ctx context.Context, h handle) error { return h.pgx.(*pgxtx.DB).Queue(ctx, query, 1) })
	return func(ctx context.Context, h handle) error {
		if h.runner == nil {
			return byHand(ctx, h)
		}
		return queued(ctx, h)
	}
}

func (*pair) copyFrom(n int) body {
	row := []any{1}
	return func(ctx context.Context, h handle) error {
		_, err := h.pgx.CopyFrom(ctx, pgx.Identifier{"sink"}, []string{"n"}, pgx.CopyFromSlice(n, func(int) ([]any, error) { return row, nil }))
		return err
	}
}

func savepoint(work body) body {
	return func(ctx context.Context, h handle) error {
		if h.runner != nil {
			return h.runner.RunInTx(ctx, stepSpec, func(ctx context.Context) error { return work(ctx, h) })
		}
		return errors.Join(h.exec(ctx, "SAVEPOINT step"), work(ctx, h), h.exec(ctx, "RELEASE SAVEPOINT step"))
	}
}
