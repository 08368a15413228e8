package torture

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	pgxtx "github.com/txbound/txbound/pgx"
)

// An entry is one side of a transfer. A trigger adds it to the account's balance.
type entry struct {
	unit                 int64
	leg, account, amount int
}

func values(entries ...entry) (all []any) {
	for _, e := range entries {
		all = append(all, e.unit, e.leg, e.account, e.amount)
	}
	return all
}

// A writer posts one or two entries in one call.
type writer func(context.Context, []entry) error

func (c *client) post(ctx context.Context, s shape, entries []entry) error {
	if s == fanned {
		return c.fanOut(ctx, entries)
	}
	if write := c.writers[s]; write != nil {
		return write(ctx, entries)
	}
	return c.exec(ctx, c.postSQL[len(entries)-1], values(entries...)...)
}

func (c *client) pgxWriters(db *pgxtx.DB) map[shape]writer {
	return map[shape]writer{
		queued: func(ctx context.Context, entries []entry) error {
			return db.Queue(ctx, c.postSQL[len(entries)-1], values(entries...)...)
		},
		batched: func(ctx context.Context, entries []entry) error {
			var b pgx.Batch
			for _, e := range entries {
				b.Queue(c.postSQL[0], values(e)...)
			}
			return db.SendBatch(ctx, &b).Close()
		},
		copied: func(ctx context.Context, entries []entry) error {
			rows := pgx.CopyFromSlice(len(entries), func(i int) ([]any, error) { return values(entries[i]), nil })
			_, err := db.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"unit", "leg", "account", "amount"}, rows)
			return err
		},
	}
}

// A querier is what pgx's methods and database/sql's have in common.
type querier struct {
	exec func(ctx context.Context, query string, args ...any) error
	scan func(ctx context.Context, dest any, query string, args ...any) error
	each func(ctx context.Context, query string, visit func()) error
}

func pgxQuerier(db *pgxtx.DB) querier {
	return querier{
		exec: func(ctx context.Context, query string, args ...any) error {
			_, err := db.Exec(ctx, query, args...)
			return err
		},
		scan: func(ctx context.Context, dest any, query string, args ...any) error {
			return db.QueryRow(ctx, query, args...).Scan(dest)
		},
		each: func(ctx context.Context, query string, visit func()) error {
			rows, _ := db.Query(ctx, query)
			_, err := pgx.ForEachRow(rows, []any{new(int)}, func() error { visit(); return nil })
			return err
		},
	}
}

type sqlDB interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func sqlQuerier(db sqlDB) querier {
	return querier{
		exec: func(ctx context.Context, query string, args ...any) error {
			_, err := db.ExecContext(ctx, query, args...)
			return err
		},
		scan: func(ctx context.Context, dest any, query string, args ...any) error {
			return db.QueryRowContext(ctx, query, args...).Scan(dest)
		},
		each: func(ctx context.Context, query string, visit func()) error {
			rows, err := db.QueryContext(ctx, query)
			if err != nil {
				return err
			}
			defer rows.Close()
			for rows.Next() {
				visit()
			}
			return rows.Err()
		},
	}
}
