package conformance

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func controlCases() []testCase {
	return []testCase{
		{name: "SQLThatEndsTheTransactionIsNotSent", run: endingSQL},
		{name: "LookAlikesRun", run: lookAlikes},
		{name: "ProcedureThatCommitsIsAPartialCommit", run: committingProcedure, only: onMySQL},
	}
}

// statementMethods run a query to its end in each way that there is.
var statementMethods = []func(ctx context.Context, q Querier, query string) error{
	func(ctx context.Context, q Querier, query string) error {
		_, err := q.Exec(ctx, query)
		return err
	},
	func(ctx context.Context, q Querier, query string) error {
		_, err := readToEnd(ctx, q, query)
		return err
	},
	func(ctx context.Context, q Querier, query string) error { return q.QueryRow(ctx, query).Scan(new(any)) },
}

func endingSQL(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	session := db.session()
	texts := slices.Concat(f.sql.ending, []string{
		"COMMIT", "rollback", "BEGIN", "START TRANSACTION", " /* first */ -- and\n\tCoMmIt WORK;",
		"SELECT 1; COMMIT", "SELECT ';'; commit and chain; SELECT 2",
	})
	for i, text := range texts {
		err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
			trips := db.proxy.Stats().RoundTrips
			assert.ErrorContains(t, statementMethods[i%len(statementMethods)](ctx, db, text), "transaction", text)
			assert.Equal(t, trips, db.proxy.Stats().RoundTrips, "%q was sent", text)
			return nil
		})
		db.assertFailed(err, txn.RolledBack)
	}
	assert.ElementsMatch(t, []string{"counters", "items"}, column[string](f, f.sql.tables))
	db.assertRecovered()
	db.assertKept(session)
}

func lookAlikes(t *testing.T, f *fixture) {
	db := f.open(setup{})
	texts := slices.Concat([]string{
		"SELECT 'COMMIT'", "SELECT 'it''s; COMMIT; '", "SELECT 1 /* ; COMMIT; */", "SELECT 1 -- ; ROLLBACK",
		"SELECT 1 AS commit_count", "SELECT CASE WHEN 1 = 1 THEN 1 END",
		"SAVEPOINT mine", "ROLLBACK TO SAVEPOINT mine", "RELEASE SAVEPOINT mine",
	}, f.sql.lookAlikes)
	require.NoError(t, db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		for _, text := range texts {
			require.NoError(t, db.exec(ctx, text), text)
		}
		assert.Empty(t, f.items(), "one of them committed")
		return nil
	}))
	assert.Equal(t, []int{1}, f.items())
}

func committingProcedure(t *testing.T, f *fixture) {
	f.spent = true
	f.server.Exec(t, "CREATE PROCEDURE commits() COMMIT; CREATE PROCEDURE behaves() INSERT INTO items VALUES (5)")
	db := f.open(setup{})
	require.NoError(t, db.write(t.Context(), ample, 4, func(ctx context.Context) error { return db.exec(ctx, "CALL behaves()") }))

	err := db.write(t.Context(), ample, 1, func(ctx context.Context) error {
		assert.ErrorIs(t, db.exec(ctx, "CALL commits()"), txn.ErrPartialCommit)
		assert.ErrorIs(t, db.insert(ctx, 2), txn.ErrPartialCommit)
		return nil
	})
	db.assertFailed(err, txn.Partial)
	assertInvitesNoRetry(t, err)
	assert.Regexp(t, `level=ERROR .*committed.* unit=ample`, db.logged())
	f.requireIdle()
	assert.Equal(t, []int{1, 4, 5}, f.items())
}
