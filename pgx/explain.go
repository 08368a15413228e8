package pgxtx

import (
	"context"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/txn/engine"
)

// With txn.Config.Explain, a transaction's application_name is "txbound KEY name".
// The key finds its session when a pooler hides the process id.
const labelPrefix = "txbound "

var keySeed = maphash.MakeSeed()

func (c *conn) key() string { return fmt.Sprintf("%08x", uint32(maphash.Comparable(keySeed, c))) }

// label returns the application_name for a transaction that has a Label.
func (c *conn) label() string { return labelPrefix + c.key() + " " + c.tx.Label }

// splitLabel returns nothing for the name of some other application.
func splitLabel(applicationName string) (key, unit string) {
	if rest, ours := strings.CutPrefix(applicationName, labelPrefix); ours {
		key, unit, _ = strings.Cut(rest, " ")
	}
	return key, unit
}

func (c *conn) Session() (s engine.Session) {
	// A pooler makes up its ids. Before the session has been inspected, only their size tells.
	const maxPID = 1 << 22
	if pid := c.pg.PID(); c.server == nil && pid <= maxPID || c.server != nil && !c.server.is(pooled) {
		s.ID = int64(pid)
	}
	if c.tx.Label != "" {
		s.Key = c.key()
	}
	return s
}

// Any role may see another's process id and application_name, but not its times.
const lockWaitsSQL = `SELECT w.pid, w.application_name, b.pid, b.application_name,
coalesce(pg_catalog.clock_timestamp() - b.xact_start, '0')
FROM (SELECT pid, application_name, (pg_catalog.pg_blocking_pids(pid))[1] AS blocker
	FROM pg_catalog.pg_stat_activity WHERE wait_event_type = 'Lock' OFFSET 0) w
JOIN pg_catalog.pg_stat_activity b ON b.pid = w.blocker`

// LockWaits implements engine.Explainer.
func (p *pool) LockWaits(ctx context.Context) ([]engine.LockWait, error) {
	side, err := p.side.open()
	if err != nil {
		return nil, err
	}
	rows, _ := side.Query(ctx, lockWaitsSQL, pgx.QueryExecModeExec)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (w engine.LockWait, err error) {
		var waiter, blocker string
		err = row.Scan(&w.Waiter.ID, &waiter, &w.Blocker.Session, &blocker, &w.Blocker.Age)
		w.Waiter.Key, _ = splitLabel(waiter)
		_, w.Blocker.Unit = splitLabel(blocker)
		return w, err
	})
}
