package orms_test

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/examples/orms"
	"github.com/txbound/txbound/testsupport"
)

// An idiom is a way to use one library, which must work as on the plain driver.
type idiom struct {
	name string
	test func(*testing.T, *database)
}

func TestIdiomsWorkAsOnThePlainDriver(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			d := openDatabase(t, kind)
			idioms := []idiom{
				{"bun's ScanAndCount", scanAndCount},
				{"a GORM hook writes with its statement's context", hookWrites},
				{"GORM's nested Transaction meets a duplicate key", nestedTransactionMeetsADuplicate},
				{"GORM translates a statement's error", errorsAreTranslated},
				{"GORM's Connection is one session", connectionIsOneSession},
				{"GORM migrates on the autocommit handle", migratesOnAutocommit},
			}
			if kind != testsupport.MySQL84 {
				idioms = append(idioms, idiom{"writes return rows with no unit", writesReturnRows})
			}
			if kind.IsPostgres() {
				idioms = append(idioms, idiom{"a deferred foreign key is never missed", deferredKeyIsReported}, idiom{"GORM keeps its time zone", timeZoneIsKept})
			}
			for _, i := range idioms {
				t.Run(i.name, func(t *testing.T) {
					d.server.Exec(t, "DELETE FROM accounts")
					i.test(t, d)
				})
			}
		})
	}
}

// With a limit, bun sends the count from a second goroutine.
func scanAndCount(t *testing.T, d *database) {
	repo := orms.NewBun(d.guarded, d.engine)
	require.NoError(t, d.RunInTx(t.Context(), long, func(ctx context.Context) error {
		for id := range int64(20) {
			require.NoError(t, repo.Create(ctx, orms.Account{ID: id + 1}))
			var page []orms.Account
			count, err := repo.DB.NewSelect().Model(&page).Order("id").Limit(1).ScanAndCount(ctx)
			require.NoError(t, err)
			assert.Equal(t, id+1, count)
			assert.Equal(t, []orms.Account{{ID: 1}}, page)
		}
		return nil
	}))
}

func readsFanOut(t *testing.T, s subject) {
	want := []orms.Account{{ID: 1, Cents: 5}, {ID: 2}}
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Create(ctx, want[0]))
		require.NoError(t, s.repo.Create(ctx, want[1]))
		group, ctx := errgroup.WithContext(ctx)
		for range 10 {
			group.Go(func() error {
				all, err := s.repo.List(ctx)
				assert.Equal(t, want, all)
				return err
			})
		}
		return group.Wait()
	}))
	assert.Equal(t, []int64{1, 2}, s.stored(t))
}

func writesReturnRows(t *testing.T, d *database) {
	bunDB, sqlxDB := orms.NewBun(d.auto, d.engine).DB, orms.NewSQLX(d.auto, d.engine).DB
	request, cancel := context.WithCancel(t.Context())
	defer cancel()

	created, err := orms.NewEnt(d.auto, d.engine).Client.Account.Create().SetID(1).SetCents(5).Save(request)
	require.NoError(t, err)
	assert.EqualValues(t, 1, created.ID)

	var id int64
	require.NoError(t, bunDB.NewInsert().Model(&orms.Account{ID: 2}).Returning("id").Scan(request, &id))
	assert.EqualValues(t, 2, id)

	var got orms.Account
	require.NoError(t, sqlx.GetContext(request, sqlxDB, &got, sqlxDB.Rebind("INSERT INTO accounts VALUES (?, 7) RETURNING id, cents"), 3))
	assert.Equal(t, orms.Account{ID: 3, Cents: 7}, got)
	assert.Equal(t, []int64{1, 2, 3}, d.stored(t))
}
