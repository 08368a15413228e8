package contender

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/txbound/txbound/bench/internal/store/mysql"
	"github.com/txbound/txbound/bench/internal/store/postgres"
	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
)

// These contenders run the transfer through generated code. They ignore stalls.

func openSqlc(s Server, _ *queries, m *Meter) (Func, error) {
	inSchema := func(config *pgxpool.Config) { config.ConnConfig.RuntimeParams["search_path"] = s.Schema }
	db, err := newDB(s, m, inSchema, pgxtx.Configure)
	if err != nil {
		return nil, err
	}
	// A pooler may drop the setting, and the queries would then reach other tables.
	var path string
	if err := db.Pool().QueryRow(context.Background(), "SHOW search_path").Scan(&path); err != nil {
		return nil, err
	}
	if path != s.Schema {
		return nil, errors.New("the server ignored the search_path that sqlc's queries need")
	}

	q := postgres.New(db.Queued())
	return inUnit(db, func(ctx context.Context, t *Transfer) error {
		account, teller, branch, delta := int32(t.Account), int32(t.Teller), int32(t.Branch), int32(t.Delta)
		if err := q.AddToAccount(ctx, postgres.AddToAccountParams{Aid: account, Delta: delta}); err != nil {
			return err
		}
		if _, err := q.Balance(ctx, account); err != nil {
			return err
		}
		t.locked()
		if err := q.AddToTeller(ctx, postgres.AddToTellerParams{Tid: teller, Delta: delta}); err != nil {
			return err
		}
		if err := q.AddToBranch(ctx, postgres.AddToBranchParams{Bid: branch, Delta: delta}); err != nil {
			return err
		}
		return q.AddHistory(ctx, postgres.AddHistoryParams{Tid: teller, Bid: branch, Aid: account, Delta: delta, Transfer: t.ID})
	}), nil
}

func (f dsnFlags) openSqlc(s Server, _ *queries, m *Meter) (Func, error) {
	return f.withMysqlx(s, m, func(db *mysqlx.DB) Func {
		q := mysql.New(db.Queued())
		return inUnit(db, func(ctx context.Context, t *Transfer) error {
			account, teller, branch, delta := int32(t.Account), int32(t.Teller), int32(t.Branch), int32(t.Delta)
			if err := q.AddToAccount(ctx, mysql.AddToAccountParams{Aid: account, Delta: delta}); err != nil {
				return err
			}
			if _, err := q.Balance(ctx, account); err != nil {
				return err
			}
			t.locked()
			if err := q.AddToTeller(ctx, mysql.AddToTellerParams{Tid: teller, Delta: delta}); err != nil {
				return err
			}
			if err := q.AddToBranch(ctx, mysql.AddToBranchParams{Bid: branch, Delta: delta}); err != nil {
				return err
			}
			return q.AddHistory(ctx, mysql.AddHistoryParams{
				Tid: teller, Bid: branch, Aid: account, Delta: delta, Transfer: t.ID,
				Mtime: sql.NullTime{Time: time.Now(), Valid: true}, Filler: sql.NullString{String: Note, Valid: true},
			})
		})
	})
}
