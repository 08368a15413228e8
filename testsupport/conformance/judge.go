package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

var (
	errSoldOut = errors.New("sold out")
	errHungUp  = errors.New("the caller hung up")
)

// classes are the errors that each outcome matches. It matches none of the others.
var classes = map[txn.Outcome][]error{
	txn.TimedOut: {txn.ErrTimeout, context.DeadlineExceeded},
	txn.Canceled: {context.Canceled, errHungUp},
	txn.Unknown:  {txn.ErrCommitUnknown},
	txn.Partial:  {txn.ErrPartialCommit},
}

// assertClass checks that err tells the caller of that outcome and of no other.
func assertClass(t *testing.T, err error, want txn.Outcome) {
	t.Helper()
	require.Error(t, err)
	for outcome, targets := range classes {
		for _, target := range targets {
			assert.Equal(t, outcome == want, errors.Is(err, target), "for %s, whether %q matches %q", want, err, target)
		}
	}
}

// assertFailed checks the last unit's error and its report.
func (c *client) assertFailed(err error, want txn.Outcome) {
	c.f.t.Helper()
	assertClass(c.f.t, err, want)
	assert.Equal(c.f.t, want, c.lastReport().Outcome, "with %q", err)
}

// assertKept checks that a pool of one still has the connection that it had.
func (c *client) assertKept(session int) {
	c.f.t.Helper()
	for _, r := range c.reports() {
		assert.False(c.f.t, r.ConnLost, "the connection was lost with: %v", r.Err)
		assert.NoError(c.f.t, r.CancelErr)
	}
	if now := c.session(); !c.f.PgBouncer { // which picks a session for each transaction
		assert.Equal(c.f.t, session, now, "the session has changed")
	}
}

// assertRecovered checks that nothing was committed, nor is by the next unit's COMMIT.
func (c *client) assertRecovered() {
	c.f.t.Helper()
	c.f.requireIdle()
	require.NoError(c.f.t, c.write(context.Background(), ample, 99, nil))
	assert.Equal(c.f.t, []int{99}, c.f.items())
	assert.Zero(c.f.t, c.f.server.Int(c.f.t, "SELECT count(*) FROM counters WHERE n <> 0"))
}

// write runs a unit that inserts an item and then calls next, unless that is nil.
func (c *client) write(ctx context.Context, spec txn.Spec, id int, next func(context.Context) error) error {
	return c.RunInTx(ctx, spec, func(ctx context.Context) error {
		require.NoError(c.f.t, c.insert(ctx, id))
		if next == nil {
			return nil
		}
		return next(ctx)
	})
}

// sleepOn runs a statement that has to be stopped.
func (c *client) sleepOn(ctx context.Context) error { return c.exec(ctx, c.f.sql.sleep(long)) }

// unreached is the callback of a unit that must not begin.
func (f *fixture) unreached(context.Context) error {
	f.t.Error("the callback ran")
	return nil
}

// hangUpDuring returns a context that ends with errHungUp once a statement with text in it runs.
func (f *fixture) hangUpDuring(ctx context.Context, text string) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	seen := background(func() error {
		defer cancel(errHungUp)
		return f.awaitRunning(text)
	})
	f.t.Cleanup(func() { assert.NoError(f.t, <-seen) })
	return ctx
}

// onNext applies a fault to the client's next flight, which must be what match
// says. Under TLS the proxy has to take that on trust.
func (c *client) onNext(match testsupport.Match, action testsupport.Action) *testsupport.Rule {
	if c.f.TLS {
		match = testsupport.Nth(1)
	}
	return c.proxy.On(match, action)
}

// assertAbout checks that got is no earlier than due, and no more than slack later.
func assertAbout(t *testing.T, due, got time.Time, what string) {
	t.Helper()
	assert.WithinRange(t, got, due, due.Add(slack), what)
}

func deadlineOf(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline
}

// readToEnd reads a query's rows, and returns how many there were and the first error.
func readToEnd(ctx context.Context, q Querier, query string) (n int, err error) {
	rows, err := q.Query(ctx, query)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for rows.Next() {
		n++
	}
	return n, rows.Err()
}

// openRows returns a query's rows with the first one read.
func (c *client) openRows(ctx context.Context, query string) Rows {
	c.f.t.Helper()
	rows, err := c.Query(ctx, query)
	require.NoError(c.f.t, err)
	if !rows.Next() {
		require.FailNow(c.f.t, "there is no first row", "%v", rows.Err())
	}
	return rows
}

// assertEveryMethodFails checks that each way to run a statement gives want.
func assertEveryMethodFails(ctx context.Context, t *testing.T, q Querier, want error) {
	t.Helper()
	_, err := q.Exec(ctx, "INSERT INTO items VALUES (7)")
	assert.ErrorIs(t, err, want, "Exec")
	_, err = readToEnd(ctx, q, "SELECT id FROM counters")
	assert.ErrorIs(t, err, want, "Query")
	assert.ErrorIs(t, q.QueryRow(ctx, "SELECT 1").Scan(new(int)), want, "QueryRow")
}

// ended returns what a statement gives for a context that has ended: the
// unit's reason, unless database/sql answers first.
func (f *fixture) ended(ctx context.Context, reason error) error {
	if f.BareContextErrors {
		return ctx.Err()
	}
	return reason
}
