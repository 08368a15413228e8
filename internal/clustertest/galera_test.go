//go:build clusters

package clustertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// twoNodes is one database on two nodes of a Galera cluster.
type twoNodes struct{ here, there *testsupport.Database }

func TestClusterWithWritersOnTwoNodes(t *testing.T) {
	// With this setting a read waits for what other nodes have committed. Only the judge has it.
	const judge = "SET STATEMENT wsrep_sync_wait = 1 FOR "
	nodes := testsupport.PrivateCluster(t, testsupport.Galera, testsupport.Options{}).Nodes()
	n := twoNodes{here: nodes[0].Fresh(t)}
	n.here.Exec(t, mysqlx.KeyTableSQL+"CREATE TABLE payments (id int PRIMARY KEY); CREATE TABLE counters (id int PRIMARY KEY, n int); INSERT INTO counters VALUES (1, 0)")
	require.Eventually(t, func() bool {
		system, err := nodes[1].OpenDatabase(t.Context(), "mysql")
		if err != nil {
			return false
		}
		defer system.Close()
		return system.Admin.QueryRow(judge+"SELECT n FROM "+n.here.Name+".counters").Scan(new(int)) == nil
	}, time.Minute, 10*time.Millisecond)
	var err error
	n.there, err = nodes[1].OpenDatabase(t.Context(), n.here.Name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.there.Close()) })

	t.Run("ACertificationFailureIsRetried", func(t *testing.T) {
		db, runs := open(t, n.here.DSN), 0
		defer db.Close()
		err := db.RunInTx(t.Context(), txn.Spec{Name: "count", Timeout: 30 * time.Second, Attempts: 2}, func(ctx context.Context) error {
			if _, err := db.ExecContext(ctx, "UPDATE counters SET n = n + 1"); err != nil {
				return err
			}
			if runs++; runs == 1 {
				n.there.Exec(t, "UPDATE counters SET n = n + 10") // The unit's row lock does not reach that node.
				n.here.Int(t, judge+"SELECT n FROM counters")
			}
			return nil
		})
		require.NoError(t, err)
		assert.Equal(t, 2, runs)
		assert.Equal(t, 11, n.there.Int(t, judge+"SELECT n FROM counters"))
	})

	// COMMIT reaches one node before, while or after Once asks the other about it.
	t.Run("OnceNeverDeniesACommitThatAnotherNodeHas", func(t *testing.T) {
		faults := []testsupport.Action{testsupport.CutReply, testsupport.CutReply, testsupport.CutReply}
		for delay := time.Millisecond; delay < time.Second; delay += delay / 2 {
			faults = append(faults, testsupport.ResetThenDeliver(delay))
		}
		var confirmed, denied int
		for id, fault := range faults {
			err := n.payWithCommitInDoubt(t, id, fault)
			stored := n.there.Int(t, judge+"SELECT count(*) FROM payments WHERE id = ?", id)
			switch {
			case err == nil:
				confirmed++
				assert.Equal(t, 1, stored, "payment %d was confirmed", id)
			case !errors.Is(err, txn.ErrCommitUnknown):
				denied++
				assert.Zero(t, stored, "payment %d was denied with: %v", id, err)
			}
		}
		t.Logf("of %d payments, %d were confirmed and %d denied", len(faults), confirmed, denied)
		assert.Positive(t, confirmed)
		assert.Positive(t, denied)
	})
}

// payWithCommitInDoubt runs a unit on one node, while new connections go to the
// other. It returns once the first node is done with the COMMIT that fault struck.
func (n twoNodes) payWithCommitInDoubt(t *testing.T, id int, fault testsupport.Action) error {
	proxy := n.here.Proxy(t)
	db := open(t, proxy.DSN)
	var rule *testsupport.Rule
	_, err := txn.Once(t.Context(), db, txn.Spec{Name: "pay", Timeout: 10 * time.Second}, fmt.Sprint(id), func(ctx context.Context) (int, error) {
		proxy.Retarget(n.there.Addr())
		rule = proxy.On(testsupport.IsCommit, fault)
		_, err := db.ExecContext(ctx, "INSERT INTO payments VALUES (?)", id)
		return id, err
	})
	require.NotNil(t, rule, "the callback never ran: %v", err)
	rule.Await(t)
	require.NoError(t, db.Close())
	n.here.Await(t, func(a testsupport.Activity) bool { return a.Sessions == 0 })
	return err
}

// open leaves KILL off, since that could end a session in doubt before its COMMIT arrives.
func open(t *testing.T, dsn string) *mysqlx.DB {
	db, err := mysqlx.Open(dsn, txn.Config{Logger: slog.New(slog.DiscardHandler)}, mysqlx.WithPoolSize(1), mysqlx.WithoutKill())
	require.NoError(t, err)
	return db
}
