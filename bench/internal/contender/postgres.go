package contender

import (
	"context"
	"time"

	trmpgx "github.com/avito-tech/go-transaction-manager/drivers/pgxv5/v2"
	"github.com/avito-tech/go-transaction-manager/trm/v2/manager"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

func newPool(s Server, m *Meter, adjust ...func(*pgxpool.Config)) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(s.DSN)
	if err != nil {
		return nil, err
	}
	config.MaxConns = PoolSize
	// Cancel requests close sockets too, so only the pool knows which were sessions.
	config.ConnConfig.DialFunc = m.dialer(s.Proxy, func() {})
	config.BeforeClose = func(*pgx.Conn) { m.Lost.Add(1) }
	for _, a := range adjust {
		a(config)
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

func newDB(s Server, m *Meter, adjust ...func(*pgxpool.Config)) (*pgxtx.DB, error) {
	pool, err := newPool(s, m, adjust...)
	if err != nil {
		return nil, err
	}
	return pgxtx.New(pool, txn.Config{})
}

func openUnits(s Server, q *queries, m *Meter, repo func(*pgxtx.DB) repository, adjust ...func(*pgxpool.Config)) (Func, error) {
	db, err := newDB(s, m, adjust...)
	if err != nil {
		return nil, err
	}
	return inUnit(db, q.transferOn(repo(db))), nil
}

func readAutocommit(repo func(*pgxtx.DB) repository) opener {
	return func(s Server, q *queries, m *Meter) (Func, error) {
		db, err := newDB(s, m, pgxtx.Configure)
		if err != nil {
			return nil, err
		}
		return q.readOn(repo(db.Autocommit(0))), nil
	}
}

func readBarePool(s Server, q *queries, m *Meter) (Func, error) {
	pool, err := newPool(s, m)
	return q.readOn(pgxRepository{pool}), err
}

func throughSQL(db *pgxtx.DB) repository { return sqlRepository{db.SQL()} }
func unchanged(db *pgxtx.DB) repository  { return pgxRepository{db} }

func openTxbound(s Server, q *queries, m *Meter) (Func, error) {
	return openUnits(s, q, m, unchanged, pgxtx.Configure)
}

func openUnconfigured(s Server, q *queries, m *Meter) (Func, error) {
	return openUnits(s, q, m, unchanged)
}

func openQueue(s Server, q *queries, m *Meter) (Func, error) {
	return openUnits(s, q, m, func(db *pgxtx.DB) repository { return queueRepository{pgxRepository{db}, db.Queue} }, pgxtx.Configure)
}

func openThroughSQL(s Server, q *queries, m *Meter) (Func, error) {
	return openUnits(s, q, m, throughSQL, pgxtx.Configure)
}

func openBeginFunc(s Server, q *queries, m *Meter) (Func, error) {
	pool, err := newPool(s, m)
	return underDeadline(func(ctx context.Context, t *Transfer) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return q.run(ctx, pgxRepository{tx}, t) })
	}), err
}

func openManager(s Server, q *queries, m *Meter) (Func, error) {
	pool, err := newPool(s, m)
	if err != nil {
		return nil, err
	}
	transactions, err := manager.New(trmpgx.NewDefaultFactory(pool))
	return underDeadline(func(ctx context.Context, t *Transfer) error {
		return transactions.Do(ctx, func(ctx context.Context) error {
			return q.run(ctx, pgxRepository{trmpgx.DefaultCtxGetter.DefaultTrOrDB(ctx, pool)}, t)
		})
	}), err
}

// openRecipe lets the ctx of the statements outlast the deadline, so that the
// server's limit fires first and the connection survives.
func openRecipe(work func(*queries, context.Context, repository, *Transfer) error) opener {
	return func(s Server, q *queries, m *Meter) (Func, error) {
		pool, err := newPool(s, m)
		return func(ctx context.Context, t *Transfer) error {
			ctx, cancel := context.WithDeadline(ctx, t.Deadline.Add(time.Second))
			defer cancel()
			waiting, stopWaiting := context.WithDeadline(ctx, t.Deadline)
			conn, err := pool.Acquire(waiting)
			stopWaiting()
			if err != nil {
				return err
			}
			defer conn.Release()
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
				return work(q, ctx, recipeRepository{pgxRepository{tx}, t.Deadline}, t)
			})
		}, err
	}
}

// openBatched takes two round trips, the fewest that let the caller see the
// balance before it commits. It ignores deadlines and stalls.
func openBatched(s Server, q *queries, m *Meter) (Func, error) {
	pool, err := newPool(s, m)
	return func(ctx context.Context, t *Transfer) error {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release() // This closes a connection that is still in a transaction.

		var first, second pgx.Batch
		var balance int
		first.Queue("BEGIN")
		first.Queue(q.account, t.Delta, t.Account)
		first.Queue(q.balance, t.Account).QueryRow(func(row pgx.Row) error { return row.Scan(&balance) })
		if err := conn.SendBatch(ctx, &first).Close(); err != nil {
			return err
		}
		t.locked()
		second.Queue(q.teller, t.Delta, t.Teller)
		second.Queue(q.branch, t.Delta, t.Branch)
		second.Queue(q.history, t.Teller, t.Branch, t.Account, t.Delta, t.ID)
		second.Queue("COMMIT")
		return conn.SendBatch(ctx, &second).Close()
	}, err
}
