package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// Cases share two cores with many others, so no bound is tight. A case tells
// "stopped" from "ran on" by making the second take far longer than slack.
const (
	// short is a budget that is meant to run out, after a few warm statements.
	short = time.Second
	// long is a budget, or a statement, that no passing case sees the end of.
	long = 30 * time.Second
	// slack is how late anything may be on a loaded machine.
	slack = 3 * time.Second
)

var (
	ample = txn.Spec{Name: "ample", Timeout: long}
	brief = txn.Spec{Name: "brief", Timeout: short}
)

// A fixture is one case's database, as seen from outside the adapter. It starts
// with an empty items(id) and with counters(id, n), whose rows 1 to 3 are 0.
// Other tables are dropped after the case. Its methods fail the test on an
// error, so call them on the test's goroutine, which callbacks run on too.
type fixture struct {
	Target
	t   *testing.T
	sql dialect
	site
	spent bool // set it after a change to the database other than rows and new tables
}

func newFixture(t *testing.T, target Target, databases *stock) *fixture {
	f := &fixture{Target: target, t: t, sql: dialectOf(target.Kind)}
	databases.lend(f)
	if f.Kind == testsupport.MariaDB1011 {
		f.holdSleepLock()
	}
	return f
}

// holdSleepLock takes the named lock that MariaDB's dialect sleeps on.
func (f *fixture) holdSleepLock() {
	conn, err := f.server.Admin.Conn(context.Background())
	require.NoError(f.t, err)
	f.t.Cleanup(func() {
		_, err := conn.ExecContext(context.Background(), "DO RELEASE_LOCK(DATABASE())")
		assert.NoError(f.t, errors.Join(err, conn.Close()))
	})
	_, err = conn.ExecContext(context.Background(), f.sql.sleep(long))
	require.NoError(f.t, err)
}

// route returns the DSN of the target's way to the database, and the proxy on it if asked for.
func (f *fixture) route(s setup) (dsn string, proxy *testsupport.Proxy) {
	plain, secure, newProxy := f.server.DSN, f.server.TLSDSN(), f.server.Proxy
	if f.PgBouncer {
		for name, value := range s.settings { // PgBouncer refuses them at login
			f.spent = true
			f.server.Exec(f.t, fmt.Sprintf("ALTER DATABASE %s SET %s = %s", f.server.Name, name, value))
		}
		if s.settings != nil { // its sessions have the old ones
			require.NoError(f.t, f.bouncer.Restart(f.t.Context()))
			s.settings = nil
		}
		require.False(f.t, f.TLS, "the test PgBouncer has no TLS")
		plain, newProxy = f.bouncer.DSN, f.bouncer.Proxy
	}
	if s.proxy {
		proxy = newProxy(f.t)
		plain, secure = proxy.DSN, proxy.TLSDSN()
	}
	if dsn = plain; f.TLS {
		dsn = secure
	}
	for name, value := range s.settings {
		dsn = WithParam(dsn, name+"="+value)
	}
	return dsn, proxy
}

// WithParam adds a parameter, written name=value, to a DSN that [Target.Open] was given.
func WithParam(dsn, param string) string {
	if strings.Contains(dsn, "?") {
		return dsn + "&" + param
	}
	return dsn + "?" + param
}

// items returns the committed ids in order, or nil.
func (f *fixture) items() []int { return column[int](f, "SELECT id FROM items ORDER BY id") }

// counter returns a counter's committed value.
func (f *fixture) counter(id int) int {
	f.t.Helper()
	return f.server.Int(f.t, fmt.Sprint("SELECT n FROM counters WHERE id = ", id))
}

func column[T any](f *fixture, query string) (values []T) {
	f.t.Helper()
	rows, err := f.server.Admin.Query(query)
	require.NoError(f.t, err)
	defer rows.Close()
	for rows.Next() {
		var v T
		require.NoError(f.t, rows.Scan(&v))
		values = append(values, v)
	}
	require.NoError(f.t, rows.Err())
	return values
}

// await returns once the server's activity satisfies done, or with an error
// after slack. Unlike the other methods it may be called from any goroutine.
func (f *fixture) await(done func(testsupport.Activity) bool) error {
	giveUp := time.Now().Add(slack)
	for pause := 4 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		late := time.Now().After(giveUp)
		a, err := f.server.Activity(context.Background())
		switch {
		case err != nil || done(a):
			return err
		case late:
			return fmt.Errorf("after %v the server still shows %+v", slack, a)
		}
		time.Sleep(pause)
	}
}

// awaitRunning is await for a statement with text in it.
func (f *fixture) awaitRunning(text string) error {
	return f.await(func(a testsupport.Activity) bool { return a.Running(text) > 0 })
}

// requireIdle checks that no statement runs and no transaction is open, so that no lock is held.
func (f *fixture) requireIdle() {
	f.t.Helper()
	require.NoError(f.t, f.await(idle))
}

// requireUntouched checks that the server is idle and that nothing was committed.
func (f *fixture) requireUntouched() {
	f.t.Helper()
	f.requireIdle()
	require.Zero(f.t, f.server.Int(f.t, "SELECT (SELECT count(*) FROM items) + (SELECT count(*) FROM counters WHERE n <> 0)"), "rows were committed")
}

// background runs fn on another goroutine, and gives its result once.
func background(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

// receive returns the next value from ch, and fails the test rather than hang.
func receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(long / 2):
		require.FailNow(t, "gave up waiting")
	}
	return v
}
