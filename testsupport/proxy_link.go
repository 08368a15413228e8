package testsupport

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readSize = 32 << 10

	// maxQueued bounds the reads on their way to the server, as a TCP window would.
	maxQueued = 256
)

// link is one client's connection through the proxy. Three goroutines serve it:
// readRequests queues what the client sends, writeRequests delivers that when it
// is due, and relayReplies copies the other way.
type link struct {
	proxy    *Proxy
	client   *net.TCPConn
	wire     wire
	requests chan request

	ctx context.Context // ending it closes both sockets
	end context.CancelFunc

	thawed     atomic.Pointer[chan struct{}] // nil unless frozen; written under Proxy.mu
	held       atomic.Int32                  // requests to deliver even if the client goes
	asked      atomic.Bool                   // the server has been sent something since it last spoke
	cancelOnly atomic.Bool                   // this is a PostgreSQL cancel connection
	onReply    atomic.Pointer[Action]        // what happens to the next reply
}

type request struct {
	data   []byte
	due    time.Time
	action Action
}

func newLink(ctx context.Context, p *Proxy, client *net.TCPConn) *link {
	l := &link{proxy: p, client: client, wire: &mysqlWire{}, requests: make(chan request, maxQueued)}
	if p.endpoint.kind.IsPostgres() {
		l.wire = &postgresWire{}
	}
	l.ctx, l.end = context.WithCancel(ctx)
	return l
}

func (l *link) run(target string) {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer l.client.Close()
	defer l.end()
	goroutines.Go(l.readRequests)

	if !l.awaitThaw() {
		return
	}
	server, err := new(net.Dialer).DialContext(l.ctx, network(target), target)
	if err != nil {
		l.resetClient()
		return
	}
	defer server.Close()
	goroutines.Go(func() { l.writeRequests(server) })
	goroutines.Go(func() { l.relayReplies(server) })
	<-l.ctx.Done()
}

func (l *link) readRequests() {
	defer close(l.requests)
	var (
		buf     = make([]byte, readSize)
		flights = flightReader{wire: l.wire}
		counted bool
	)
	count := func() {
		counted = true
		l.proxy.countOpened()
	}
	defer func() {
		if counted {
			l.proxy.countClosed()
		}
	}()
	postgres := l.proxy.endpoint.kind.IsPostgres()
	if !postgres {
		count() // On PostgreSQL only the first message tells a session from a cancel.
	}

	for {
		n, err := l.client.Read(buf)
		if err != nil {
			return
		}
		due := time.Now().Add(time.Duration(l.proxy.delay.Load()))
		for f, data := range flights.feed(buf[:n]) {
			if postgres && f.cancel {
				l.cancelOnly.Store(true)
			} else if !counted {
				count()
			}
			if !l.submit(request{data, due, l.proxy.decide(l, f)}) {
				return
			}
		}
	}
}

// submit queues r unless its action says otherwise, and reports whether more may follow.
func (l *link) submit(r request) bool {
	switch r.action.fault {
	case dropRequest:
		_, _ = io.Copy(io.Discard, l.client) // It ends when the client goes.
		return false
	case cutRequest:
		l.cut()
		return false
	case fail:
		if reply := l.wire.errorReply(r.action.number, r.action.message); reply != nil {
			_, _ = l.client.Write(reply) // If the client has gone, the next read says so.
			return true
		}
		l.resetClient()
		l.cut()
		return false
	case resetThenDeliver:
		l.resetClient()
	}
	select {
	case l.requests <- r:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func (l *link) writeRequests(server net.Conn) {
	var timer preciseTimer
	defer timer.close()
	for r := range l.requests {
		held := r.action.fault == holdRequest || r.action.fault == resetThenDeliver
		if held && !l.pause(r.due, r.action) {
			return
		}
		timer.sleepUntil(l.ctx, r.due)
		if !l.awaitThaw() {
			return
		}
		switch r.action.fault {
		case dropReply, cutReply, delayReply:
			l.onReply.Store(new(r.action))
		}
		l.asked.Store(true)
		_, _ = server.Write(r.data) // If the server has gone, relayReplies passes on its last words.
		if held {
			l.held.Add(-1)
		}
	}
	// The client has gone. Closing fully could discard what the server has yet to
	// read, and PgBouncer 1.18 crashes if a cancel connection closes early at all.
	if l.awaitThaw() && !l.cancelOnly.Load() {
		_ = server.(interface{ CloseWrite() error }).CloseWrite()
	}
}

func (l *link) relayReplies(server net.Conn) {
	defer l.end()
	buf := make([]byte, readSize)
	dropping, cutting := false, false
	for {
		n, err := server.Read(buf)
		if action := l.onReply.Swap(nil); action != nil {
			switch action.fault {
			case cutReply:
				// pgpool2 answers a Parse or Bind before it passes on the rest of the request.
				if cutting = l.proxy.endpoint.kind.IsPostgres() && n > 0 && (buf[0] == '1' || buf[0] == '2'); !cutting {
					return
				}
			case dropReply:
				dropping = true
			case delayReply:
				l.pause(time.Now(), *action)
			}
		}
		if cutting {
			if err != nil || bytes.Contains(buf[:n], []byte("Z\x00\x00\x00\x05")) { // ReadyForQuery
				return
			}
			continue
		}
		if !l.awaitThaw() || err != nil {
			return
		}
		if l.asked.Swap(false) && !l.cancelOnly.Load() {
			l.proxy.roundTrips.Add(1)
		}
		l.wire.sawReply(buf[:n])
		if dropping {
			continue
		}
		if _, err := l.client.Write(buf[:n]); err != nil && l.held.Load() == 0 {
			return
		}
	}
}

// pause waits as long after from as action says, and reports whether the link is still alive.
func (l *link) pause(from time.Time, action Action) bool {
	var elapsed <-chan time.Time
	if action.until == nil {
		elapsed = time.After(time.Until(from.Add(action.delay)))
	}
	select {
	case <-elapsed:
	case <-action.until:
	case <-l.ctx.Done():
	}
	return l.ctx.Err() == nil
}

func (l *link) freeze() {
	l.thawed.CompareAndSwap(nil, new(make(chan struct{})))
}

func (l *link) thaw() {
	if thawed := l.thawed.Swap(nil); thawed != nil {
		close(*thawed)
	}
}

// awaitThaw reports whether the link is still alive.
func (l *link) awaitThaw() bool {
	if thawed := l.thawed.Load(); thawed != nil {
		select {
		case <-*thawed:
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err() == nil
}

// cut closes the client's side, and the server's unless a request is held for it.
func (l *link) cut() {
	if l.held.Load() == 0 {
		l.end()
	}
	_ = l.client.Close()
}

func (l *link) resetClient() {
	_ = l.client.SetLinger(0) // This makes Close send RST.
	_ = l.client.Close()
}
