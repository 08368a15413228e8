package pgxtx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// KeyTableSQL creates the table behind [txn.Once], for use in a migration tool.
const KeyTableSQL = `CREATE TABLE IF NOT EXISTS txbound_keys (
    name            bytea       NOT NULL,
    idempotency_key bytea       NOT NULL,
    token           bytea       NOT NULL,
    result          bytea       NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, idempotency_key)
);
CREATE INDEX IF NOT EXISTS txbound_keys_created_at ON txbound_keys (created_at);
`

// CreateKeyTable runs [KeyTableSQL] unless the table is there, within ctx or one
// minute. Any number of processes may call it together.
func (db *DB) CreateKeyTable(ctx context.Context) error {
	spec := txn.Spec{Name: "create key table", Timeout: time.Minute, MinTimeout: time.Millisecond, Isolation: sql.LevelReadCommitted}
	return db.RunInTx(ctx, spec, func(ctx context.Context) error {
		// IF NOT EXISTS alone fails when two sessions race.
		if _, err := db.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext('txbound_keys'))"); err != nil {
			return err
		}
		// CREATE INDEX IF NOT EXISTS would block writers even with nothing to do. Unlike
		// to_regclass, a read of the catalog sees a table made during the wait.
		const existsSQL = "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = 'txbound_keys' AND pg_catalog.pg_table_is_visible(oid))"
		var exists bool
		if err := db.QueryRow(ctx, existsSQL).Scan(&exists); err != nil || exists {
			return err
		}
		_, err := db.Exec(ctx, KeyTableSQL)
		return err
	})
}

// keys implements engine.Keys.
type keys struct{ db *DB }

const (
	claimSQL = `INSERT INTO txbound_keys (name, idempotency_key, token, result) VALUES ($1, $2, $3, $4)
ON CONFLICT (name, idempotency_key) DO NOTHING
RETURNING (pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::pg_catalog.regclass,
coalesce(pg_catalog.pg_partition_root(tableoid), tableoid), 0)).object_names[1]`

	// An UPDATE would take a predicate lock on an index page, and so make
	// serializable units with unrelated keys conflict. This travels with COMMIT, so
	// it must fail by itself, on the cast, if it does not meet our own record.
	storeSQL = `INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at) VALUES ($1, $2, $3, $4, 'infinity')
ON CONFLICT (name, idempotency_key) DO UPDATE SET result = excluded.result
RETURNING CAST(CASE WHEN token <> $3 OR created_at = 'infinity'
THEN 'the key was claimed in another table: restore search_path before the callback returns' END AS int)`

	// The row lock is logged, so the commit waits for disk and standby as a write does.
	readKeySQL = `SELECT token, result FROM txbound_keys WHERE name = $1 AND idempotency_key = $2 FOR KEY SHARE`

	pruneSQL = `DELETE FROM txbound_keys WHERE ctid = ANY (ARRAY(
SELECT ctid FROM txbound_keys WHERE created_at < now() - make_interval(secs => $1)
ORDER BY created_at LIMIT $2 FOR UPDATE SKIP LOCKED))`
)

func (k keys) Claim(ctx context.Context, r *engine.Record) (*engine.Record, error) {
	if !r.NoWait {
		return k.claim(ctx, r)
	}
	// The wait that is allowed covers the server's brief locks, as on a growing table.
	const hurrySQL = "SELECT pg_catalog.current_setting('lock_timeout'), pg_catalog.set_config('lock_timeout', '20', true)"
	var usual string
	if err := k.db.QueryRow(ctx, hurrySQL).Scan(&usual, nil); err != nil {
		return nil, err
	}
	held, err := k.claim(ctx, r)
	switch {
	case sqlState(err) == lockNotAvailable:
		return nil, txn.ErrKeyBusy
	case err != nil:
		return nil, err
	}
	return held, k.db.Queue(ctx, "SELECT pg_catalog.set_config('lock_timeout', $1, true)", usual)
}

func (k keys) claim(ctx context.Context, r *engine.Record) (*engine.Record, error) {
	claim, read := claimSQL, readKeySQL
	if r.Schema != "" {
		table := pgx.Identifier{r.Schema, "txbound_keys"}.Sanitize()
		claim, read = strings.Replace(claim, "txbound_keys", table, 1), strings.Replace(read, "txbound_keys", table, 1)
	}
	for range 3 {
		err := k.db.QueryRow(ctx, claim, r.Name, r.Key, r.Token, []byte{}).Scan(&r.Schema)
		if !errors.Is(err, pgx.ErrNoRows) {
			return nil, explainKeys(err)
		}
		held := &engine.Record{Name: r.Name, Key: r.Key}
		switch err := k.db.QueryRow(ctx, read, r.Name, r.Key).Scan(&held.Token, &held.Result); {
		case err == nil:
			return held, nil
		case !errors.Is(err, pgx.ErrNoRows): // else it has just been pruned
			return nil, err
		}
	}
	return nil, errors.New("pgxtx: the key is held by a record that cannot be read, as under row-level security; keep tenants' keys apart with txn.Scope")
}

// Unclaim has nothing to do: a PostgreSQL cluster takes writes on one node.
func (keys) Unclaim(context.Context, engine.Record) (bool, error) { return false, nil }

func (k keys) Store(ctx context.Context, r engine.Record) error {
	return k.db.Queue(ctx, storeSQL, r.Name, r.Key, r.Token, r.Result)
}

func (k keys) Prune(ctx context.Context, age time.Duration, limit int) (int64, error) {
	tag, err := k.db.Exec(ctx, pruneSQL, age.Seconds(), limit)
	return tag.RowsAffected(), explainKeys(err)
}

func explainKeys(err error) error {
	if sqlState(err) == undefinedTable {
		return fmt.Errorf("%w: %w", engine.ErrNoKeyTable, err)
	}
	return err
}
