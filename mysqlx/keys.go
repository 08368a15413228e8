package mysqlx

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// KeyTableSQL creates the table behind txn.Once, for use in a migration tool.
const KeyTableSQL = `CREATE TABLE IF NOT EXISTS txbound_keys (
    name            VARBINARY(255)  NOT NULL,
    idempotency_key VARBINARY(2048) NOT NULL,
    token           BINARY(16)      NOT NULL,
    result          LONGBLOB        NOT NULL,
    created_at      DATETIME(6)     NOT NULL,
    repeats         BIGINT          NOT NULL DEFAULT 0,
    PRIMARY KEY (name, idempotency_key),
    KEY txbound_keys_created_at (created_at)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
`

// CreateKeyTable runs [KeyTableSQL], within ctx or one minute. Any number of
// processes may call it together.
func (db *DB) CreateKeyTable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		switch _, err := db.pool.ExecContext(ctx, KeyTableSQL); {
		case err == nil:
			return nil
		case number(err) != errDeadlock: // racing creators deadlock as they upgrade their locks
			return fmt.Errorf("mysqlx: creating the key table: %w", err)
		}
	}
}

// hexArg sends bytes as hexadecimal, which ASCII-based character sets leave alone. The
// letter in front keeps it from looking like a number, which would cost a prepare.
func hexArg(b []byte) string { return "x" + hex.EncodeToString(b) }

const (
	// Counting the repeat makes its commit a real write, and the row visible to
	// it at any isolation level.
	claimSQL = `INSERT INTO txbound_keys (name, idempotency_key, token, result, created_at)
VALUES (UNHEX(MID(?, 2)), UNHEX(MID(?, 2)), UNHEX(MID(?, 2)), X'', UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE repeats = repeats + 1`

	whereKey   = ` WHERE name = UNHEX(MID(?, 2)) AND idempotency_key = UNHEX(MID(?, 2))`
	readKeySQL = `SELECT token, result FROM txbound_keys` + whereKey + ` FOR UPDATE`
	storeSQL   = `UPDATE txbound_keys SET result = UNHEX(MID(?, 2))` + whereKey + ` AND token = UNHEX(MID(?, 2))`
	pruneSQL   = `DELETE FROM txbound_keys WHERE created_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND ORDER BY created_at LIMIT ?`
)

func (p pool) Claim(ctx context.Context, r *engine.Record) (*engine.Record, error) {
	name, key := hexArg(r.Name), hexArg(r.Key)
	// An insert counts as one row and an update as two.
	if n, err := p.execKeys(ctx, claimSQL, name, key, hexArg(r.Token)); err != nil || n == 1 {
		return nil, err
	}
	held := &engine.Record{Name: r.Name, Key: r.Key}
	if err := p.db.QueryRowContext(ctx, readKeySQL, name, key).Scan(&held.Token, &held.Result); err != nil {
		return nil, err
	}
	return held, nil
}

func (pool) Unclaim(context.Context, engine.Record) (bool, error) { return false, nil }

func (p pool) Store(ctx context.Context, r engine.Record) error {
	n, err := p.execKeys(ctx, storeSQL, hexArg(r.Result), hexArg(r.Name), hexArg(r.Key), hexArg(r.Token))
	if err == nil && n != 1 {
		err = errors.New("mysqlx: the key was claimed in another table: undo USE before the callback returns")
	}
	return err
}

func (p pool) Prune(ctx context.Context, age time.Duration, limit int) (int64, error) {
	return p.execKeys(ctx, pruneSQL, age.Microseconds(), limit)
}

func (p pool) execKeys(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := p.db.ExecContext(ctx, query, args...)
	if number(err) == errNoSuchTable {
		err = fmt.Errorf("%w: %w", engine.ErrNoKeyTable, err)
	}
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
