package mysqlx

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

func (c *conn) Session() engine.Session {
	if c.tx.Label == "" {
		return engine.Session{ID: c.id}
	}
	return sessionOf(c.id)
}

func sessionOf(id int64) engine.Session {
	return engine.Session{ID: id, Key: strconv.FormatInt(id, 10)}
}

func (c *conn) RollsBackTo(sql string) bool { return c.mode.RollsBackTo(sql) }

const (
	// MySQL skips the comments that start with M!, and MariaDB those for MySQL 8.
	// Both need the PROCESS privilege. A blocker that is waiting too comes last.
	lockWaitsSQL = `SELECT r.trx_mysql_thread_id, b.trx_mysql_thread_id,
GREATEST(TIMESTAMPDIFF(MICROSECOND, b.trx_started, CONVERT_TZ(NOW(6), @@time_zone, 'SYSTEM')), 0)
FROM (/*M! SELECT requesting_trx_id AS r, blocking_trx_id AS b FROM information_schema.innodb_lock_waits */
/*!80000 SELECT requesting_engine_transaction_id AS r, blocking_engine_transaction_id AS b FROM performance_schema.data_lock_waits */) w
JOIN information_schema.innodb_trx r ON r.trx_id = w.r JOIN information_schema.innodb_trx b ON b.trx_id = w.b
ORDER BY b.trx_state = 'LOCK WAIT' LIMIT 10000`

	// With txn.Config.Explain, each transaction has its unit's name in this variable.
	labelsSQL = `SELECT t.processlist_id, v.variable_value FROM performance_schema.user_variables_by_thread v
JOIN performance_schema.threads t USING (thread_id) WHERE v.variable_name = 'txbound_unit' AND v.variable_value IS NOT NULL`
)

// LockWaits implements engine.Explainer, for InnoDB's locks.
func (p *pool) LockWaits(ctx context.Context) (waits []engine.LockWait, _ error) {
	err := eachRow(ctx, p.side, lockWaitsSQL, func(rows *sql.Rows) error {
		var w engine.LockWait
		err := rows.Scan(&w.Waiter.ID, &w.Blocker.Session, &w.Blocker.Age)
		w.Waiter, w.Blocker.Age = sessionOf(w.Waiter.ID), w.Blocker.Age*time.Microsecond
		waits = append(waits, w)
		return err
	})
	if err != nil || len(waits) == 0 {
		return nil, err
	}
	units := make(map[int64]string)
	_ = eachRow(ctx, p.side, labelsSQL, func(rows *sql.Rows) error { // without them, a blocker has no name
		var id int64
		var unit string
		err := rows.Scan(&id, &unit)
		units[id] = unit
		return err
	})
	for i := range waits {
		waits[i].Blocker.Unit = units[waits[i].Blocker.Session]
	}
	return waits, nil
}

func eachRow(ctx context.Context, db *sql.DB, query string, scan func(*sql.Rows) error) error {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
