package pgxtx_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
)

func TestCreateKeyTableThatLosesTheRaceDoesNotWaitForTheTablesWriters(t *testing.T) {
	onBothVersions(t, func(t *testing.T, f *fixture) {
		// The session now remembers that there is no such table.
		_, err := f.Pool().Exec(t.Context(), "SELECT to_regclass('txbound_keys')")
		require.NoError(t, err)
		winnerCommits := f.server.HoldLock(t, "SELECT pg_advisory_xact_lock(hashtext('txbound_keys'))")
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		loser := make(chan error, 1)
		go func() { loser <- f.CreateKeyTable(ctx) }()
		f.server.AwaitRunning(t, "pg_advisory_xact_lock")

		f.server.Exec(t, pgxtx.KeyTableSQL)
		f.server.HoldLock(t, "INSERT INTO txbound_keys VALUES ('name', 'key', 'token', '')")
		winnerCommits()
		require.NoError(t, <-loser)
	})
}
