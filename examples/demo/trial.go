package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const (
	schema = `CREATE TABLE accounts (id int PRIMARY KEY, paid bool NOT NULL);
	          INSERT INTO accounts VALUES (1, false), (2, false)`
	pay          = "UPDATE accounts SET paid = true WHERE id = 1"
	lockOwnRow   = "SELECT FROM accounts WHERE id = 1 FOR UPDATE"
	lockOtherRow = "SELECT FROM accounts WHERE id = 2 FOR UPDATE"
)

// An observation is what became of one transaction. Only err comes from the
// code that ran it.
type observation struct {
	err      error
	took     time.Duration
	held     time.Duration // zero if the lock was never taken
	stored   bool
	connKept bool
}

// try runs s with c on a pool of its own, and looks at what is left afterwards.
func try(ctx context.Context, server *testsupport.Database, s scenario, c contender) (observation, error) {
	var seen observation
	if _, err := server.Admin.ExecContext(ctx, "UPDATE accounts SET paid = false"); err != nil {
		return seen, err
	}
	release, err := server.Lock(ctx, lockOtherRow)
	if err != nil {
		return seen, err
	}
	defer release()
	db, err := pgxtx.Open(ctx, server.DSN, txn.Config{})
	if err != nil {
		return seen, err
	}
	defer db.Close()
	before, err := backend(ctx, db)
	if err != nil {
		return seen, err
	}

	if err := seen.watch(ctx, server, db, s, c); err != nil {
		return seen, err
	}

	after, err := backend(ctx, db)
	if err != nil {
		return seen, err
	}
	seen.connKept = after == before
	err = server.Admin.QueryRowContext(ctx, "SELECT paid FROM accounts WHERE id = 1").Scan(&seen.stored)
	return seen, err
}

// watch runs the transaction while a rival queues for the row that it locks.
func (o *observation) watch(ctx context.Context, server *testsupport.Database, db *pgxtx.DB, s scenario, c contender) error {
	caller, hangUp := context.WithTimeout(ctx, s.caller)
	defer hangUp()

	var rival errgroup.Group
	start := time.Now()
	o.err = c.run(caller, db, s.timeout, func(txCtx context.Context, tx execer) error {
		if _, err := tx.Exec(txCtx, pay); err != nil {
			return err
		}
		locked := time.Now()
		rival.Go(func() error {
			freed, err := server.LockFreedAt(ctx, lockOwnRow)
			o.held = freed.Sub(locked)
			return err
		})
		if s.hangUp > 0 {
			defer time.AfterFunc(s.hangUp, hangUp).Stop()
		}
		return s.then(txCtx, tx)
	})
	o.took = time.Since(start)
	return rival.Wait()
}

// backend identifies the server process behind the pool's connection.
func backend(ctx context.Context, db *pgxtx.DB) (pid int, err error) {
	err = db.Pool().QueryRow(ctx, "SELECT pg_backend_pid()").Scan(&pid)
	return pid, err
}

// row is o as the cells of a table.
func (o observation) row() string {
	stored, held, conn := "nothing", "never taken", "lost"
	if o.stored {
		stored = "the update"
	}
	if o.held > 0 {
		held = fmt.Sprintf("%d ms", o.held.Milliseconds())
	}
	if o.connKept {
		conn = "kept"
	}
	return fmt.Sprintf("%s\t%s\t%d ms\t%s\t%s", outcome(o.err), stored, o.took.Milliseconds(), held, conn)
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "committed"
	case errors.Is(err, txn.ErrExceedsCaller):
		return "rejected"
	case errors.Is(err, context.DeadlineExceeded):
		return "timed out"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	return "failed"
}
