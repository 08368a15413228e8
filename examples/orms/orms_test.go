package orms_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/examples/orms"
	"github.com/txbound/txbound/txn"
)

var errChangedMind = errors.New("changed my mind")

// A subject is one library on one database. The behaviours take turns on the
// database, since making one costs more than any of them.
type subject struct {
	*database
	repo, autoRepo orms.Accounts
}

type behaviour struct {
	name string
	test func(*testing.T, subject)
}

func TestLibrariesRunUnchanged(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			d := openDatabase(t, kind)
			for _, lib := range libraries {
				s := subject{d, lib.open(t, d.guarded, d.engine), lib.open(t, d.auto, d.engine)}
				own := []behaviour{{"nested helpers roll back alone", nestedHelpersRollBackAlone}}
				switch lib.name { // two that do not nest
				case "sqlx":
					own = []behaviour{{"a Tx needs no context", txNeedsNoContext}}
				case "ent":
					own = nil
				}
				for _, b := range append(own, []behaviour{
					{"statements commit with the unit", statementsCommitWithTheUnit},
					{"a helper's commit is undone with the unit", helperCommitIsUndoneWithTheUnit},
					{"a helper's rollback undoes it alone", helperRollsBackAlone},
					{"a failed statement in a helper fails the unit", failedStatementFailsTheUnit},
					{"a savepoint unit recovers from a failed statement", savepointRecovers},
					{"a timeout frees locks", timeoutFreesLocks},
					{"a forgotten context is refused", forgottenContextIsRefused},
					{"autocommit joins a unit or makes one", autocommitJoinsOrMakesAUnit},
					{"reads fan out", readsFanOut},
				}...) {
					t.Run(lib.name+"/"+b.name, func(t *testing.T) {
						d.server.Exec(t, "DELETE FROM accounts")
						b.test(t, s)
					})
				}
			}
		})
	}
}

// create returns a helper's callback that creates an account and returns result.
func create(ctx context.Context, id int64, result error) func(orms.Accounts) error {
	return func(repo orms.Accounts) error { return errors.Join(repo.Create(ctx, orms.Account{ID: id}), result) }
}

func statementsCommitWithTheUnit(t *testing.T, s subject) {
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Create(ctx, orms.Account{ID: 1, Cents: 5}))
		require.NoError(t, s.repo.Deposit(ctx, 1, 2))
		all, err := s.repo.List(ctx)
		assert.Equal(t, []orms.Account{{ID: 1, Cents: 7}}, all)
		assert.Empty(t, s.stored(t))
		return err
	}))
	assert.Equal(t, 7, s.server.Int(t, "SELECT cents FROM accounts"))
}

func helperCommitIsUndoneWithTheUnit(t *testing.T, s subject) {
	err := s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Transaction(ctx, create(ctx, 1, nil)))
		return errChangedMind
	})
	assert.ErrorIs(t, err, errChangedMind)
	assert.Empty(t, s.stored(t))
}

func helperRollsBackAlone(t *testing.T, s subject) {
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Create(ctx, orms.Account{ID: 1}))
		require.ErrorIs(t, s.repo.Transaction(ctx, create(ctx, 2, errChangedMind)), errChangedMind)
		assert.Empty(t, s.stored(t))
		return s.repo.Transaction(ctx, create(ctx, 3, nil))
	}))
	assert.Equal(t, []int64{1, 3}, s.stored(t))
}

func nestedHelpersRollBackAlone(t *testing.T, s subject) {
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		err := s.repo.Transaction(ctx, func(tx orms.Accounts) error {
			require.ErrorIs(t, tx.Transaction(ctx, create(ctx, 1, errChangedMind)), errChangedMind)
			return tx.Transaction(ctx, create(ctx, 2, nil))
		})
		assert.Empty(t, s.stored(t))
		return err
	}))
	assert.Equal(t, []int64{2}, s.stored(t))
}

func txNeedsNoContext(t *testing.T, s subject) {
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		tx := s.repo.(orms.SQLX).DB.(*sqlx.DB).MustBeginTx(ctx, nil)
		tx.MustExec("INSERT INTO accounts VALUES (1, 5)")
		var cents int
		require.NoError(t, tx.Get(&cents, "SELECT cents FROM accounts"))
		assert.Equal(t, 5, cents)
		require.NoError(t, tx.Commit())
		assert.Empty(t, s.stored(t))
		return nil
	}))
	assert.Equal(t, []int64{1}, s.stored(t))
}

func failedStatementFailsTheUnit(t *testing.T, s subject) {
	err := s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Create(ctx, orms.Account{ID: 1}))
		require.Error(t, s.repo.Transaction(ctx, create(ctx, 1, nil)))
		return nil
	})
	assert.Regexp(t, "(?i)duplicate", err)
	assert.Empty(t, s.stored(t))
}

func savepointRecovers(t *testing.T, s subject) {
	require.NoError(t, s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Create(ctx, orms.Account{ID: 1}))
		err := s.RunInTx(ctx, txn.Spec{Nest: txn.Savepoint}, func(ctx context.Context) error {
			return s.repo.Create(ctx, orms.Account{ID: 1})
		})
		require.Regexp(t, "(?i)duplicate", err)
		assert.Empty(t, s.stored(t))
		return s.repo.Create(ctx, orms.Account{ID: 2})
	}))
	assert.Equal(t, []int64{1, 2}, s.stored(t))
}

// The deadline is a nested unit's, so that it starts once the lock is held.
func timeoutFreesLocks(t *testing.T, s subject) {
	const first, second = "SELECT id FROM accounts WHERE id = 1 FOR UPDATE", "SELECT id FROM accounts WHERE id = 2 FOR UPDATE"
	s.server.Exec(t, "INSERT INTO accounts VALUES (1, 0), (2, 0)")
	s.server.HoldLock(t, second)

	err := s.RunInTx(t.Context(), long, func(ctx context.Context) error {
		require.NoError(t, s.repo.Deposit(ctx, 1, 5))
		require.True(t, s.server.LockHeld(t, first))
		return s.RunInTx(ctx, txn.Spec{Timeout: 100 * time.Millisecond}, func(ctx context.Context) error {
			return s.repo.Transaction(ctx, func(tx orms.Accounts) error { return tx.Deposit(ctx, 2, 5) })
		})
	})
	assert.ErrorIs(t, err, txn.ErrTimeout)
	assert.False(t, s.server.LockHeld(t, first))
	assert.Zero(t, s.server.Running(t, "UPDATE "))
	assert.Zero(t, s.server.Int(t, "SELECT max(cents) FROM accounts"))
}

func forgottenContextIsRefused(t *testing.T, s subject) {
	forgotten := context.Background()
	require.NoError(t, s.RunInTx(t.Context(), long, func(context.Context) error {
		assert.ErrorIs(t, s.repo.Create(forgotten, orms.Account{ID: 1}), txn.ErrNoUnit)
		assert.ErrorIs(t, s.repo.Transaction(forgotten, create(forgotten, 2, nil)), txn.ErrNoUnit)
		_, err := s.repo.List(forgotten)
		assert.ErrorIs(t, err, txn.ErrNoUnit)
		return nil
	}))
	assert.Empty(t, s.stored(t))
}

func autocommitJoinsOrMakesAUnit(t *testing.T, s subject) {
	ctx := t.Context()
	require.NoError(t, s.autoRepo.Create(ctx, orms.Account{ID: 1}))
	require.NoError(t, s.autoRepo.Transaction(ctx, create(ctx, 2, nil)))
	require.ErrorIs(t, s.autoRepo.Transaction(ctx, create(ctx, 3, errChangedMind)), errChangedMind)
	require.ErrorIs(t, s.RunInTx(ctx, long, func(ctx context.Context) error {
		return create(ctx, 4, errChangedMind)(s.autoRepo)
	}), errChangedMind)
	assert.Equal(t, []int64{1, 2}, s.stored(t))
}
