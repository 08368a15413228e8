package main

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// migrated is migrated once, and each test gets a copy.
var migrated = testsupport.NewTemplate(func(ctx context.Context, db *testsupport.Database) error {
	pool, err := pgxpool.New(ctx, db.DSN)
	if err != nil {
		return err
	}
	defer pool.Close()
	return errors.Join(migrate(ctx, pool), migrate(ctx, pool)) // the second as at a restart
})

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if err := migrated.Close(); err != nil {
			log.Fatal(err)
		}
		os.Exit(code)
	}))
}

const (
	poolSize  = 4
	twoPens   = `{"sku": "pen", "quantity": 2}`
	lockStock = "SELECT FROM stock FOR UPDATE"
)

// A shop is the running service, as the tenant acme sees it, with ten pens in stock.
// Its units go through a proxy.
type shop struct {
	*testsupport.Database
	t       *testing.T
	tenant  string
	db      *pgxtx.DB
	caps    *timeoutCaps
	proxy   *testsupport.Proxy
	addr    string
	client  *http.Client
	reports chan txn.Report
	events  chan store.Event
	stop    func() error
}

func openShop(t *testing.T) *shop {
	t.Parallel()
	s := &shop{
		Database: migrated.Fresh(t, testsupport.AnyPostgres), t: t, tenant: "acme", caps: new(timeoutCaps),
		client:  &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		reports: make(chan txn.Report, 1000), events: make(chan store.Event, 100),
	}
	s.proxy = s.Proxy(t)
	quiet := slog.New(slog.DiscardHandler)
	cfg := config(s.caps)
	cfg.Grace, cfg.Logger = 10*time.Second, quiet
	cfg.Observe = func(_ context.Context, r txn.Report) { s.reports <- r }
	db, err := pgxtx.Open(t.Context(), s.proxy.DSN+"&pool_max_conns="+strconv.Itoa(poolSize), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	s.db = db
	jobPool, err := pgxpool.New(context.Background(), s.DSN)
	require.NoError(t, err)
	t.Cleanup(jobPool.Close)

	svc := service{db: db, jobPool: jobPool, log: quiet, publish: func(_ context.Context, e store.Event) error {
		s.events <- e
		return nil
	}}
	s.Exec(t, "INSERT INTO stock VALUES ('acme', 'pen', 10)")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.addr = listener.Addr().String()

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- svc.serve(ctx, listener) }()
	s.stop = sync.OnceValue(func() error { cancel(); return <-served })
	t.Cleanup(func() { assert.NoError(t, s.stop()) })
	s.outcome(relayEvent) // from here on, the relay runs only when woken
	return s
}

// as returns the shop as another tenant sees it.
func (s *shop) as(tenant string) *shop {
	other := *s
	other.tenant = tenant
	return &other
}

// report waits for the next unit of that spec to end.
func (s *shop) report(spec txn.Spec) txn.Report {
	for {
		if r := receive(s.t, s.reports); r.Name == spec.Name {
			return r
		}
	}
}

func (s *shop) outcome(spec txn.Spec) txn.Outcome { return s.report(spec).Outcome }

// receive gives up before the relay would look by itself.
func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(relayInterval / 2):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

type reply struct {
	status int
	body   string // or the client's error
	header http.Header
}

// send takes headers as pairs of name and value.
func (s *shop) send(ctx context.Context, method, path, body string, headers ...string) reply {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+s.addr+path, strings.NewReader(body))
	if err != nil {
		return reply{body: err.Error()}
	}
	req.Header.Set(tenantHeader, s.tenant)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	assert.NoError(s.t, err)
	return reply{resp.StatusCode, string(text), resp.Header}
}

func (s *shop) get(path string) reply { return s.send(s.t.Context(), "GET", path, "") }

func (s *shop) post(path, key, body string, headers ...string) reply {
	return s.send(s.t.Context(), "POST", path, body, append(headers, "Idempotency-Key", key)...)
}

func (s *shop) assertBooks(orders, pens int) {
	s.t.Helper()
	assert.Equal(s.t, orders, s.Int(s.t, "SELECT count(*) FROM orders WHERE tenant = $1", s.tenant), "orders")
	assert.Equal(s.t, pens, s.Int(s.t, "SELECT available FROM stock WHERE tenant = $1", s.tenant), "pens in stock")
}
