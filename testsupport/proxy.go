package testsupport

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Proxy is a loopback TCP proxy that delays, freezes and cuts the connections to
// a server, and counts what crosses it. Rules that look at SQL and the handling
// of cancels need a connection without TLS; all else works with TLS too. It is
// safe for concurrent use.
type Proxy struct {
	// DSN leads to the database through the proxy, without TLS.
	DSN string

	endpoint   endpoint
	listener   net.Listener
	stop       context.CancelFunc
	goroutines sync.WaitGroup
	delay      atomic.Int64
	roundTrips atomic.Int64

	mu        sync.Mutex
	links     map[*link]struct{}
	targets   []string
	turn      int // of the targets
	frozenAll bool
	rules     []*Rule
	onCancel  Action
	stats     ProxyStats
}

// ProxyStats counts a proxy's traffic since its start or [Proxy.ResetStats].
type ProxyStats struct {
	// RoundTrips counts the times that a server answered what a client had sent
	// since the last answer. It is up to date once the client has the answer.
	RoundTrips int

	// Opened, Open and Peak count connections: in all, now, and the most at once.
	Opened, Open, Peak int

	// Cancels counts PostgreSQL cancel requests, whose connections are in no
	// other count, and MySQL KILL statements. Under TLS neither can be seen, and
	// a cancel request counts as an ordinary connection.
	Cancels int
}

// Proxy starts a proxy in front of the database, and closes it at the test's cleanup.
func (d *Database) Proxy(t testing.TB) *Proxy {
	t.Helper()
	return testProxy(t, d.endpoint)
}

// NewProxy starts a proxy in front of the server that dsn names, and keeps only
// its account and database for [Proxy.DSN]. The caller closes it.
func NewProxy(kind Kind, dsn string) (*Proxy, error) {
	if err := kind.check(); err != nil {
		return nil, err
	}
	target, err := parseEndpoint(kind, dsn)
	if err != nil {
		return nil, fmt.Errorf("testsupport: start proxy: %w", err)
	}
	return newProxy(target)
}

func testProxy(t testing.TB, target endpoint) *Proxy {
	t.Helper()
	p, err := newProxy(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func newProxy(target endpoint) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("testsupport: start proxy: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{
		endpoint: target.at(listener.Addr().String()),
		listener: listener,
		stop:     stop,
		links:    map[*link]struct{}{},
		targets:  []string{target.addr},
	}
	p.DSN = p.endpoint.dsn()
	p.goroutines.Go(func() { p.accept(ctx) })
	return p, nil
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		l := newLink(ctx, p, client.(*net.TCPConn))
		p.mu.Lock()
		target := p.targets[p.turn%len(p.targets)]
		p.turn++
		p.links[l] = struct{}{}
		if p.frozenAll {
			l.freeze()
		}
		p.mu.Unlock()

		p.goroutines.Go(func() {
			l.run(target)
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}

// Close cuts every connection, discards what is held back and waits for the
// proxy's goroutines. A second call does nothing.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.stop()
	p.goroutines.Wait()
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.endpoint.addr }

// TLSDSN is DSN with TLS required. The server's certificate is not verified.
func (p *Proxy) TLSDSN() string { return p.endpoint.tlsDSN() }

// SetDelay adds d to each round trip from now on, as distance does: data sent
// without waiting for a reply is delayed once, not once per piece. All of the
// delay falls on the way to the server.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Retarget sends new connections to the given servers in turn, starting with the
// first. Existing ones stay; for a failover, call [Proxy.Cut] too.
func (p *Proxy) Retarget(addr string, more ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets, p.turn = append([]string{addr}, more...), 0
}

// Freeze stops the existing connections until [Proxy.Thaw]: no data passes, and
// neither end learns if the other closes. New connections work.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freezeLinks()
}

func (p *Proxy) freezeLinks() {
	for l := range p.links {
		l.freeze()
	}
}

// FreezeAll is [Proxy.Freeze] for new connections too, cancel requests among them.
func (p *Proxy) FreezeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozenAll = true
	p.freezeLinks()
}

// Thaw ends every freeze and delivers what it held up.
func (p *Proxy) Thaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozenAll = false
	for l := range p.links {
		l.thaw()
	}
}

// Cut closes the existing connections at both ends. A request that a rule is
// holding is still delivered.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Stats returns the counts so far.
func (p *Proxy) Stats() ProxyStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.RoundTrips = int(p.roundTrips.Load())
	return stats
}

// ResetStats starts the counts again, as after warming a pool.
func (p *Proxy) ResetStats() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats = ProxyStats{Open: p.stats.Open, Peak: p.stats.Open}
	p.roundTrips.Store(0)
}

func (p *Proxy) countOpened() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Opened++
	p.stats.Open++
	p.stats.Peak = max(p.stats.Peak, p.stats.Open)
}

func (p *Proxy) countClosed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Open--
}

// On applies action to the next flight that matches, on any connection, once.
// Where several rules match, the oldest fires. The match is called with the
// proxy locked, so it must not call the proxy.
func (p *Proxy) On(match Match, action Action) *Rule {
	r := &Rule{proxy: p, match: match, action: action, fired: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, r)
	return r
}

// OnCancel applies action to every PostgreSQL cancel request and MySQL KILL from
// now on. The usual faults are:
//
//	Pass                 none
//	HoldRequest(d)       it arrives late
//	Refuse               it is refused
//	CutRequest           it is swallowed, and its connection closes as if all were well
//	DropRequest          it hangs
//	ResetThenDeliver(d)  it seems to fail, but arrives late
func (p *Proxy) OnCancel(action Action) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onCancel = action
}

// decide returns what to do with a flight on l. Freezes take hold here, so that a
// Thaw that follows Rule.Fired cannot come before them.
func (p *Proxy) decide(l *link, f flight) Action {
	p.mu.Lock()
	defer p.mu.Unlock()
	action := Pass
	if f.cancel {
		p.stats.Cancels++
		action = p.onCancel
	}
	if f.request {
		if i := slices.IndexFunc(p.rules, func(r *Rule) bool { return r.match(Flight{SQL: f.sql}) }); i >= 0 {
			action = p.rules[i].action
			close(p.rules[i].fired)
			p.rules = slices.Delete(p.rules, i, i+1)
		}
	}
	switch action.fault {
	case freezeLink:
		l.freeze()
	case freezeAll:
		p.frozenAll = true
		p.freezeLinks()
	case holdRequest, resetThenDeliver:
		l.held.Add(1)
	}
	return action
}
