package pgxtx_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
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

func TestKeyThatAPolicyHidesFailsAtOnceAndSaysWhy(t *testing.T) {
	f := open(t, defaultRoute)
	require.NoError(t, f.CreateKeyTable(t.Context()))
	role := f.server.Name + "_app"
	f.server.Exec(t, fmt.Sprintf(`CREATE ROLE %[1]s; GRANT ALL ON txbound_keys TO %[1]s;
		ALTER TABLE txbound_keys ADD tenant text DEFAULT current_setting('app.tenant', true), ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON txbound_keys USING (tenant = current_setting('app.tenant'))`, role))
	t.Cleanup(func() { f.server.Exec(t, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	f.useSettings()
	once := func(tenant string) error {
		spec := txn.Spec{Name: "charge", Timeout: 5 * time.Second}
		_, err := txn.Once(f.with("role", role, "app.tenant", tenant), f, spec, "k", func(context.Context) (int, error) { return 1, nil })
		return err
	}
	require.NoError(t, once("a"))
	require.ErrorContains(t, once("b"), "txn.Scope")
}
