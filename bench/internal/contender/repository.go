package contender

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pgxRepository is repository code as it is written for pgx.
type pgxRepository struct {
	db interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		QueryRow(context.Context, string, ...any) pgx.Row
		SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	}
}

func (r pgxRepository) write(ctx context.Context, query string, args ...any) error {
	_, err := r.db.Exec(ctx, query, args...)
	return err
}

func (r pgxRepository) read(ctx context.Context, query string, args ...any) (n int, err error) {
	err = r.db.QueryRow(ctx, query, args...).Scan(&n)
	return n, err
}

func (r pgxRepository) writeAll(ctx context.Context, times int, query string, args ...any) error {
	var batch pgx.Batch
	for range times {
		batch.Queue(query, args...)
	}
	return r.db.SendBatch(ctx, &batch).Close()
}

// queueRepository has Queue in place of Exec.
type queueRepository struct {
	repository
	queue func(context.Context, string, ...any) error
}

func (r queueRepository) write(ctx context.Context, query string, args ...any) error {
	return r.queue(ctx, query, args...)
}

func (r queueRepository) writeAll(ctx context.Context, times int, query string, args ...any) error {
	for range times {
		if err := r.write(ctx, query, args...); err != nil {
			return err
		}
	}
	return nil
}

// recipeRepository tells the server before each statement how much time is left.
type recipeRepository struct {
	plain    pgxRepository
	deadline time.Time
}

func (r recipeRepository) limit(ctx context.Context) error {
	left := time.Until(r.deadline).Milliseconds()
	if left <= 0 { // To the server, zero means no limit.
		return context.DeadlineExceeded
	}
	return r.plain.write(ctx, fmt.Sprint("SET LOCAL statement_timeout = ", left))
}

func (r recipeRepository) write(ctx context.Context, query string, args ...any) error {
	if err := r.limit(ctx); err != nil {
		return err
	}
	return r.plain.write(ctx, query, args...)
}

func (r recipeRepository) read(ctx context.Context, query string, args ...any) (int, error) {
	if err := r.limit(ctx); err != nil {
		return 0, err
	}
	return r.plain.read(ctx, query, args...)
}

func (r recipeRepository) writeAll(ctx context.Context, times int, query string, args ...any) error {
	if err := r.limit(ctx); err != nil {
		return err
	}
	return r.plain.writeAll(ctx, times, query, args...)
}

// sqlRepository is repository code as it is written for database/sql.
type sqlRepository struct {
	db interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (r sqlRepository) write(ctx context.Context, query string, args ...any) error {
	_, err := r.db.ExecContext(ctx, query, args...)
	return err
}

func (r sqlRepository) read(ctx context.Context, query string, args ...any) (n int, err error) {
	err = r.db.QueryRowContext(ctx, query, args...).Scan(&n)
	return n, err
}

func (sqlRepository) writeAll(context.Context, int, string, ...any) error {
	return errors.New("database/sql has no batches")
}
