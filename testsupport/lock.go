package testsupport

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// Lock runs query in a transaction on Admin and keeps that open, with its locks,
// until release rolls it back. Release may be called again, from any goroutine.
// The ctx governs only the wait for the locks.
func (d *Database) Lock(ctx context.Context, query string) (release func(), err error) {
	conn, err := d.Admin.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("testsupport: %w", err)
	}
	release = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		// These fail only with the connection, which frees the locks as well.
		_, _ = conn.ExecContext(ctx, "ROLLBACK")
		if !d.Kind.IsPostgres() {
			_, _ = conn.ExecContext(ctx, "UNLOCK TABLES") // LOCK TABLES outlives a rollback.
		}
		_ = conn.Close()
	})
	if _, err = conn.ExecContext(ctx, "BEGIN"); err == nil {
		_, err = conn.ExecContext(ctx, query)
	}
	if err != nil {
		release()
		return nil, fmt.Errorf("testsupport: %s: %w", query, err)
	}
	return release, nil
}

// HoldLock is [Database.Lock] for a test: the locks are released at its cleanup at the latest.
func (d *Database) HoldLock(t testing.TB, query string) (release func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	release, err := d.Lock(ctx, query)
	require.NoError(t, err)
	t.Cleanup(release)
	return release
}

// LockHeld reports whether query would have to wait for a lock now. On MySQL
// and MariaDB it must be a locking read, such as SELECT ... FOR UPDATE. Whatever
// it does is rolled back.
func (d *Database) LockHeld(t testing.TB, query string) bool {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if d.Kind.IsPostgres() {
		query = "SET LOCAL lock_timeout = '1ms'; " + query
	} else {
		query = strings.TrimRight(query, "; \t\n") + " NOWAIT"
	}
	release, err := d.Lock(ctx, query)
	if isLockRefusal(err) {
		return true
	}
	require.NoError(t, err)
	release()
	return false
}

func isLockRefusal(err error) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code == "55P03" // lock_not_available
	}
	myErr, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && (myErr.Number == 3572 || myErr.Number == 1205) // NOWAIT on MySQL and on MariaDB
}

// LockFreedAt competes for the locks that query takes, and returns the time at
// which it got them. It waits in the server's lock queue rather than polling, so
// that time is late by one round trip at most. Whatever query does is rolled back.
func (d *Database) LockFreedAt(ctx context.Context, query string) (time.Time, error) {
	release, err := d.Lock(ctx, query)
	if err != nil {
		return time.Time{}, err
	}
	defer release()
	return time.Now(), nil
}

// AwaitLockFree is [Database.LockFreedAt] for a test.
func (d *Database) AwaitLockFree(t testing.TB, query string) time.Time {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	freed, err := d.LockFreedAt(ctx, query)
	require.NoError(t, err)
	return freed
}
