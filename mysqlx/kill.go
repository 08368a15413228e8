package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// A killer stops statements from a small pool of its own, so that it works when
// the main pool is exhausted.
//
// It names its target by a random lock that the target holds, never by
// connection id: ids repeat across servers and restarts, so one could name a
// stranger.
type killer struct {
	side *sql.DB

	mu      sync.Mutex // orders the start of background work against close
	closed  bool
	running sync.WaitGroup
}

const sideConns = 2

func newKiller(c driver.Connector) *killer {
	// The embedding hides any Close method: the connector is not ours to close.
	k := &killer{side: sql.OpenDB(struct{ driver.Connector }{c})}
	k.side.SetMaxOpenConns(sideConns)
	k.side.SetMaxIdleConns(sideConns)
	return k
}

// warm opens a side connection ahead of need, so that the first KILL does not
// wait for a handshake or find the account at its connection limit. A failure
// is reported by the KILL that meets it.
func (k *killer) warm(ctx context.Context) {
	if k.side.Stats().OpenConnections == 0 {
		_ = k.side.PingContext(ctx)
	}
}

// killQuery stops the statement of the session that holds token. The server's
// reply is the fence: after it, this KILL can hit nothing.
func (k *killer) killQuery(ctx context.Context, token string) error {
	side, err := k.side.Conn(ctx)
	if err != nil {
		return fmt.Errorf("connecting for KILL: %w", err)
	}
	defer func() { _ = side.Close() }()

	_, err = side.ExecContext(ctx, "KILL QUERY IS_USED_LOCK('"+token+"')")
	switch n := number(err); {
	case err == nil:
		return nil
	case n == errKillDenied:
		return fmt.Errorf("KILL was refused, as it is inside a trigger or routine of another account; "+
			"give mysqlx.WithKillDSN an account with CONNECTION_ADMIN: %w", err)
	case n == errNoSuchThread:
		// Behind a load balancer, a new side connection may reach the right server.
		_ = side.Raw(func(any) error { return driver.ErrBadConn })
		return fmt.Errorf("KILL did not find the connection, which has ended or is on another server: %w", err)
	case n != 0 || errors.Is(err, driver.ErrBadConn):
		return fmt.Errorf("sending KILL: %w", err)
	}
	return fmt.Errorf("%w: %w", engine.ErrCancelInDoubt, err)
}

// killConnection ends the session that holds token, in the background. If it
// cannot, the server's own limits are what is left.
func (k *killer) killConnection(token string, patience time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return
	}
	k.running.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, _ = k.side.ExecContext(ctx, "KILL CONNECTION IS_USED_LOCK('"+token+"')")
	})
}

func (k *killer) close() error {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.running.Wait()
	return k.side.Close()
}
