package pgxtx

import (
	"encoding/binary"
	"net"
	"sync"
)

// A wire lies between pgx and the socket, above TLS. It puts a flight in front
// of the next thing that pgx writes, and takes the flight's replies out of what
// pgx reads, so that pgx makes its own call unchanged and no trip is added.
//
// An error is let through, and becomes that of pgx's call, which the server
// skipped. So are notices, notifications and parameter changes.
type wire struct {
	net.Conn

	mu      sync.Mutex // pgx may read on a background goroutine
	flight  *flight    // nil unless one is waiting or under way
	sent    bool
	simple  bool // it went ahead of a simple query, which has no Sync
	rescued bool // so we sent one

	// The message being read. Messages are always followed, since a
	// notification may be half read when a flight sets off.
	header [5]byte
	seen   int // bytes of header
	left   int // bytes of body
	ours   bool
	tag    []byte
}

// NetConn returns the connection underneath, as [crypto/tls.Conn] does.
func (w *wire) NetConn() net.Conn { return w.Conn }

// carry lends f to the wire until collect.
func (w *wire) carry(f *flight) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flight, w.sent, w.rescued = f, false, false
}

// failed reports whether the flight that is with the wire has met an error.
func (w *wire) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flight.failed
}

func (w *wire) collect() (sent, rescued bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flight = nil
	return w.sent, w.rescued
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	f := w.flight
	if f == nil || w.sent || len(p) == 0 {
		w.mu.Unlock()
		return w.Conn.Write(p)
	}
	// One write, so that a Sync from Read cannot come between the two parts.
	ahead := len(f.buf)
	f.buf = append(f.buf, p...)
	buf := f.buf
	w.sent, w.simple = true, p[0] == 'Q'
	w.mu.Unlock()

	n, err := w.Conn.Write(buf)
	return max(n-ahead, 0), err
}

func (w *wire) Read(p []byte) (int, error) {
	for {
		read, err := w.Conn.Read(p)
		n, stalled := w.filter(p[:read])
		if stalled && err == nil {
			_, err = w.Conn.Write(syncMessage)
		}
		if n > 0 || read == 0 || err != nil {
			return n, err
		}
	}
}

// filter removes the flight's replies from p and returns the length of the rest.
// It also reports whether the server is now waiting for a Sync that pgx will
// never send.
func (w *wire) filter(p []byte) (n int, stalled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 0; i < len(p); {
		start := i
		if w.seen == 0 {
			stalled = w.startMessage(p[i]) || stalled
		}
		if w.seen < len(w.header) {
			k := copy(w.header[w.seen:], p[i:])
			w.seen, i = w.seen+k, i+k
			w.left = max(int(int32(binary.BigEndian.Uint32(w.header[1:])))-4, 0)
		}
		if w.seen == len(w.header) {
			k := min(w.left, len(p)-i)
			if w.ours && w.header[0] == 'C' {
				w.tag = append(w.tag, p[i:i+k]...)
			}
			if w.left, i = w.left-k, i+k; w.left == 0 {
				w.endMessage()
			}
		}
		if !w.ours {
			if n != start {
				copy(p[n:], p[start:i])
			}
			n += i - start
		}
	}
	return n, stalled
}

func (w *wire) startMessage(kind byte) (stalled bool) {
	w.ours = false
	f := w.flight
	if f == nil || !w.sent || f.failed || f.done == len(f.steps) {
		return false
	}
	switch kind {
	case 'E': // ErrorResponse
		f.failed, w.rescued = true, w.simple
		return w.simple
	case 'N', 'A', 'S', 'Z': // notice, notification, parameter, ready
	default:
		w.ours, w.tag = true, w.tag[:0]
	}
	return false
}

func (w *wire) endMessage() {
	w.seen = 0
	// CommandComplete and EmptyQueryResponse each end a step.
	if kind := w.header[0]; w.ours && w.flight != nil && (kind == 'C' || kind == 'I') {
		w.flight.complete(w.tag[:max(len(w.tag)-1, 0)])
	}
}
