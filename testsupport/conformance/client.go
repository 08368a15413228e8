package conformance

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// A setup says how to open a client. The zero value is a warm pool of one.
type setup struct {
	pool     int
	proxy    bool              // connect through a fault proxy
	cold     bool              // leave the connections unused
	settings map[string]string // the server's settings that each connection starts with

	// config's Logger is replaced. Its Grace is slack by default, so that a busy
	// machine is not taken for an unhealthy server.
	config txn.Config
}

// A client is the adapter under test, and what it has reported.
type client struct {
	DB
	f     *fixture
	proxy *testsupport.Proxy

	mu       sync.Mutex
	observed []txn.Report
	log      bytes.Buffer
}

// open returns a client, which is closed when the case ends.
func (f *fixture) open(s setup) *client {
	f.t.Helper()
	c, cfg, size := &client{f: f}, s.config, cmp.Or(s.pool, 1)
	cfg.Grace = cmp.Or(cfg.Grace, slack)
	cfg.Logger = slog.New(slog.NewTextHandler((*clientLog)(c), nil))
	cfg.Observe = func(ctx context.Context, r txn.Report) {
		c.mu.Lock()
		c.observed = append(c.observed, r)
		c.mu.Unlock()
		if s.config.Observe != nil && r.Name != warmUp.Name {
			s.config.Observe(ctx, r)
		}
	}

	var dsn string
	var err error
	dsn, c.proxy = f.route(s)
	c.DB, err = f.Open(f.t.Context(), dsn, cfg, size)
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		if c.proxy != nil {
			c.proxy.Close() // or closing could wait on a link that a fault still holds
			_ = c.Close()   // which may fail to say goodbye
			return
		}
		assert.NoError(f.t, c.Close())
	})
	if !s.cold {
		require.NoError(f.t, c.warm(size))
	}
	c.forget()
	return c
}

var warmUp = txn.Spec{Name: "warm-up", Timeout: long}

// warm uses n connections at once.
func (c *client) warm(n int) error {
	if n == 0 {
		return nil
	}
	return c.RunInTx(context.Background(), warmUp, func(ctx context.Context) error {
		if _, err := c.Exec(ctx, "SELECT count(*) FROM items, counters"); err != nil {
			return err
		}
		return c.warm(n - 1)
	})
}

// forget drops the reports, the log and the proxy's counts so far.
func (c *client) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observed = nil
	c.log.Reset()
	if c.proxy != nil {
		c.proxy.ResetStats()
	}
}

// reports returns what Observe has been given, in order.
func (c *client) reports() []txn.Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.observed)
}

// lastReport returns the report of the unit that ended last.
func (c *client) lastReport() txn.Report {
	c.f.t.Helper()
	reports := c.reports()
	require.NotEmpty(c.f.t, reports, "nothing was observed")
	return reports[len(reports)-1]
}

// logged returns the log so far, as slog's text handler writes it.
func (c *client) logged() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}

type clientLog client

func (c *clientLog) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(p)
}

// exec runs a statement whose placeholders are written as ?.
func (c *client) exec(ctx context.Context, query string, args ...any) error {
	if len(args) > 0 {
		query = c.f.sql.bind(query)
	}
	_, err := c.Exec(ctx, query, args...)
	return err
}

// number runs a query for one integer, whose placeholders are written as ?.
func (c *client) number(ctx context.Context, query string, args ...any) (n int, err error) {
	err = c.QueryRow(ctx, c.f.sql.bind(query), args...).Scan(&n)
	return n, err
}

// insert adds a row to items.
func (c *client) insert(ctx context.Context, id int) error {
	return c.exec(ctx, "INSERT INTO items VALUES (?)", id)
}

// bumpSQL is how bump shows among the running statements.
const bumpSQL = "UPDATE counters SET n = n + 1"

// bump adds one to a counter, and so takes or waits for lockCounter(id).
func (c *client) bump(ctx context.Context, id int) error {
	return c.exec(ctx, bumpSQL+" WHERE id = ?", id)
}

// session runs a unit of its own, and returns the id of the server's session that it got.
func (c *client) session() int {
	c.f.t.Helper()
	id, err := txn.Get(context.Background(), c, ample, func(ctx context.Context) (int, error) {
		return c.number(ctx, c.f.sql.sessionID)
	})
	require.NoError(c.f.t, err)
	return id
}
