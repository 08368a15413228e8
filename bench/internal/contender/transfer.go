package contender

import (
	"context"
	"fmt"
	"regexp"
	"time"
)

// A Stall is a way for a transfer to overrun while it holds a lock.
type Stall string

// The stalls.
const (
	LockWait      Stall = "lock-wait"      // it updates a row that another session has locked
	SlowStatement Stall = "slow-statement" // it sleeps on the server
	SlowBatch     Stall = "slow-batch"     // it sends statements that each fit the budget, but not together
	StuckCallback Stall = "stuck-callback" // it sleeps in Go code
	HangUp        Stall = "hang-up"        // its caller cancels during a slow statement
)

// A Transfer is one run of pgbench's TPC-B-like transaction.
type Transfer struct {
	ID                             int64 // stored in the history, to check the outcome by
	Account, Teller, Branch, Delta int
	Deadline                       time.Time

	Stall    Stall
	StallFor time.Duration
	Locked   func() // if set, called as soon as the server is known to have locked Account
}

// Note is the text in each row of the history on MySQL and MariaDB. Text that is
// not ASCII, like a time, is more work for a driver that interpolates arguments.
const Note = "Überweisung 振込 💶"

// Blocker is the account that a transfer on this one waits for in a [LockWait].
func Blocker(account int) int { return account + 1 }

// queries is the SQL of a transfer. It names its schema, so that no setting of
// the session can lead it to other tables.
type queries struct {
	account, balance, teller, branch, history, sleep string

	noted bool // the history takes a time and a text too
}

func newQueries(s Server) queries {
	text := func(format string) string { return s.Dialect(fmt.Sprintf(format, s.Schema)) }
	q := queries{
		account: text("UPDATE %s.accounts SET abalance = abalance + $1 WHERE aid = $2"),
		balance: text("SELECT abalance FROM %s.accounts WHERE aid = $1"),
		teller:  text("UPDATE %s.tellers SET tbalance = tbalance + $1 WHERE tid = $2"),
		branch:  text("UPDATE %s.branches SET bbalance = bbalance + $1 WHERE bid = $2"),
		history: text("INSERT INTO %s.history (tid, bid, aid, delta, mtime, transfer) VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP, $5)"),
		sleep:   "SELECT SLEEP(?)",
	}
	if s.Postgres {
		q.sleep = "SELECT pg_sleep($1)"
	} else {
		q.history, q.noted = text("INSERT INTO %s.history (tid, bid, aid, delta, transfer, mtime, filler) VALUES ($1, $2, $3, $4, $5, $6, $7)"), true
	}
	return q
}

var placeholder = regexp.MustCompile(`\$\d+`)

// Dialect rewrites PostgreSQL's placeholders, which must be in order, for s.
func (s Server) Dialect(query string) string {
	if s.Postgres {
		return query
	}
	return placeholder.ReplaceAllString(query, "?")
}

// A repository runs statements in the transaction at hand.
type repository interface {
	write(ctx context.Context, query string, args ...any) error
	read(ctx context.Context, query string, args ...any) (int, error)
	writeAll(ctx context.Context, times int, query string, args ...any) error
}

func (q *queries) transferOn(r repository) Func {
	return func(ctx context.Context, t *Transfer) error { return q.run(ctx, r, t) }
}

// readOn gives every contender a ctx with the deadline, as a request's would be.
func (q *queries) readOn(r repository) Func {
	return underDeadline(func(ctx context.Context, t *Transfer) error { return q.readBalance(ctx, r, t) })
}

// readBalance is pgbench's select-only transaction.
func (q *queries) readBalance(ctx context.Context, r repository, t *Transfer) error {
	_, err := r.read(ctx, q.balance, t.Account)
	return err
}

// run is the use case, the same for every contender but sqlc's and the hand-batched one.
func (q *queries) run(ctx context.Context, r repository, t *Transfer) error {
	if err := r.write(ctx, q.account, t.Delta, t.Account); err != nil {
		return err
	}
	_, queued := r.(queueRepository)
	if !queued {
		t.locked()
	}
	if _, err := r.read(ctx, q.balance, t.Account); err != nil {
		return err
	}
	if queued {
		t.locked()
	}
	if err := q.stall(ctx, r, t); err != nil {
		return err
	}
	if err := r.write(ctx, q.teller, t.Delta, t.Teller); err != nil {
		return err
	}
	if err := r.write(ctx, q.branch, t.Delta, t.Branch); err != nil {
		return err
	}
	if q.noted {
		return r.write(ctx, q.history, t.Teller, t.Branch, t.Account, t.Delta, t.ID, time.Now(), Note)
	}
	return r.write(ctx, q.history, t.Teller, t.Branch, t.Account, t.Delta, t.ID)
}

func (q *queries) stall(ctx context.Context, r repository, t *Transfer) error {
	switch t.Stall {
	case LockWait:
		return r.write(ctx, q.account, 0, Blocker(t.Account))
	case SlowStatement:
		return r.write(ctx, q.sleep, t.StallFor.Seconds())
	case HangUp:
		// Never queued, because what travels with COMMIT is past cancelling.
		if queue, ok := r.(queueRepository); ok {
			r = queue.repository
		}
		return r.write(ctx, q.sleep, t.StallFor.Seconds())
	case SlowBatch:
		const parts = 5
		return r.writeAll(ctx, parts, q.sleep, t.StallFor.Seconds()/parts)
	case StuckCallback:
		time.Sleep(t.StallFor)
	}
	return nil
}

func (t *Transfer) locked() {
	if t.Locked != nil {
		t.Locked()
	}
}
