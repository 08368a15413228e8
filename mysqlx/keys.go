package mysqlx

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/txbound/txbound/txn"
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
		switch _, err := db.pool.sql.ExecContext(ctx, KeyTableSQL); {
		case err == nil:
			return nil
		case number(err) != errDeadlock: // racing creators deadlock as they upgrade their locks
			return fmt.Errorf("mysqlx: creating the key table: %w", err)
		}
	}
}

const (
	// Bytes travel as hexadecimal, which ASCII-based character sets leave alone.
	// Counting the repeat makes its commit a real write, and the row visible to
	// it at any isolation level.
	claimColumns = ` (name, idempotency_key, token, result, created_at)
VALUES (UNHEX(?), UNHEX(?), UNHEX(?), X'', UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE repeats = repeats + 1`

	whereKey  = ` WHERE name = UNHEX(?) AND idempotency_key = UNHEX(?)`
	whereOurs = whereKey + ` AND token = UNHEX(?)`
	pruneSQL  = `DELETE FROM txbound_keys WHERE created_at < UTC_TIMESTAMP(6) - INTERVAL ? MICROSECOND ORDER BY created_at LIMIT ?`
)

// keyTable names the table in database, or else in the current one.
func keyTable(database string) string {
	if database == "" {
		return "txbound_keys"
	}
	return quoteName(database) + ".txbound_keys"
}

func (p *pool) Claim(ctx context.Context, r *engine.Record) (*engine.Record, error) {
	if r.Schema == "" {
		if err := p.withConn(ctx, func(ctx context.Context, c *conn) (err error) {
			r.Schema, err = c.currentDatabase(ctx)
			return err
		}); err != nil {
			return nil, err
		}
	}
	table, name, key := keyTable(r.Schema), hex.EncodeToString(r.Name), hex.EncodeToString(r.Key)
	claiming, done := ctx, func() {}
	if r.NoWait {
		claiming, done = p.untilBusy(ctx, r)
	}
	n, err := p.execKeys(claiming, "INSERT INTO "+table+claimColumns, name, key, hex.EncodeToString(r.Token))
	if done(); errors.Is(context.Cause(claiming), txn.ErrKeyBusy) {
		return nil, txn.ErrKeyBusy
	}
	if err != nil || n == 1 { // an insert counts as one row and an update as two
		return nil, err
	}
	held := &engine.Record{Schema: r.Schema, Name: r.Name, Key: r.Key}
	if err := p.db.QueryRowContext(ctx, "SELECT token, result FROM "+table+whereKey+" FOR UPDATE", name, key).Scan(&held.Token, &held.Result); err != nil {
		return nil, err
	}
	return held, nil
}

// untilBusy returns a context that ends with txn.ErrKeyBusy if r's key proves to be
// held by a call that is still running. It looks from another connection: MySQL's
// shortest lock wait is a second, and a read with NOWAIT would lock the gap around a
// new key until the unit ends.
func (p *pool) untilBusy(ctx context.Context, r *engine.Record) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	query := fmt.Sprintf("SELECT 1 FROM %s WHERE name = X'%x' AND idempotency_key = X'%x' AND token <> X'%x' AND LENGTH(result) = 0",
		keyTable(r.Schema), r.Name, r.Key, r.Token)
	var watching sync.WaitGroup
	watching.Go(func() {
		for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			if tx, err := p.side.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadUncommitted}); err == nil {
				found := tx.QueryRowContext(ctx, query).Scan(new(int)) == nil
				if _ = tx.Rollback(); found {
					cancel(txn.ErrKeyBusy)
				}
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}

// Unclaim commits only on a cluster. There a row lock does not reach the other
// nodes, but of two transactions that write the same key only one is certified.
func (p *pool) Unclaim(ctx context.Context, r engine.Record) (commit bool, err error) {
	err = p.withConn(ctx, func(_ context.Context, c *conn) error {
		commit = c.server.clustered()
		return nil
	})
	if err == nil && commit {
		err = p.changeOurs(ctx, r, "DELETE FROM "+keyTable(r.Schema))
	}
	return commit, err
}

func (p *pool) Store(ctx context.Context, r engine.Record) error {
	return p.changeOurs(ctx, r, "UPDATE "+keyTable(r.Schema)+" SET result = UNHEX(?)", hex.EncodeToString(r.Result))
}

func (p *pool) Prune(ctx context.Context, age time.Duration, limit int) (int64, error) {
	return p.execKeys(ctx, pruneSQL, age.Microseconds(), limit)
}

// changeOurs runs an UPDATE or DELETE on the record that this transaction claimed.
func (p *pool) changeOurs(ctx context.Context, r engine.Record, query string, args ...any) error {
	n, err := p.execKeys(ctx, query+whereOurs, append(args, hex.EncodeToString(r.Name), hex.EncodeToString(r.Key), hex.EncodeToString(r.Token))...)
	if err == nil && n != 1 {
		err = errors.New("mysqlx: the callback has changed or hidden the key's record")
	}
	return err
}

func (p *pool) execKeys(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := p.db.ExecContext(ctx, query, args...)
	if number(err) == errNoSuchTable {
		err = fmt.Errorf("%w: %w", engine.ErrNoKeyTable, err)
	}
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// withConn gives fn the connection of the unit in ctx, as if for a statement.
func (p *pool) withConn(ctx context.Context, fn func(context.Context, *conn) error) error {
	_, err := p.db.engine.Do(ctx, "", func(st *engine.Statement) error { return fn(st.Context(), st.Conn().(*conn)) })
	return err
}

// currentDatabase takes a round trip only the first time, and after USE.
func (c *conn) currentDatabase(ctx context.Context) (string, error) {
	if c.database == "" {
		current, err := c.read(ctx, "SELECT 'name', DATABASE()")
		if err != nil {
			return "", err
		}
		c.database = current["name"]
	}
	return c.database, nil
}
