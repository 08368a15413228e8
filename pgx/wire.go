package pgxtx

import (
	"encoding/binary"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A wire lies between pgx's frontend and the socket. It puts a flight in front
// of the next thing that pgx writes, and takes the flight's replies out of what
// pgx reads, so that pgx makes its own call unchanged and no trip is added.
//
// An error is let through, and becomes that of pgx's call, which the server
// skipped. So are notices, notifications and parameter changes.
type wire struct {
	in     io.Reader
	out    io.Writer
	born   time.Time
	socket *socket // nil if the dialer hides it

	deallocated atomic.Bool // the server has dropped all prepared statements

	mu       sync.Mutex // during a copy, pgx reads and writes on other goroutines
	flight   *flight    // nil unless one is waiting or under way
	sent     bool
	simple   bool   // it went ahead of a simple query, which has no Sync
	rescued  bool   // so we sent one
	careful  bool   // a simple query must wait until the flight has been answered
	query    []byte // the one that is waiting
	bypassed bool   // a statement was answered before the flight was sent

	// The message being read. Messages are always followed, since a
	// notification may be half read when a flight sets off.
	header [5]byte
	seen   int // bytes of header
	left   int // bytes of body
	ours   bool
	tag    []byte
}

// wires finds a frontend's wire, for as long as the frontend lives. Wrapping the
// net.Conn instead would need no such thing, but would hide TLS from pgx and so
// turn off SCRAM's channel binding.
var wires sync.Map // weak.Pointer[pgproto3.Frontend] to *wire

// wired returns build with a wire under each frontend.
func wired(build pgconn.BuildFrontendFunc) pgconn.BuildFrontendFunc {
	return func(in io.Reader, out io.Writer) *pgproto3.Frontend {
		w := &wire{in: in, out: out, born: time.Now()}
		frontend := build(w, w)
		key := weak.Make(frontend)
		wires.Store(key, w) // if a pool is configured twice, the outer wire serves
		runtime.AddCleanup(frontend, func(key weak.Pointer[pgproto3.Frontend]) { wires.Delete(key) }, key)
		return frontend
	}
}

// wireOf returns pg's wire, or nil if its pool was not configured.
func wireOf(pg *pgconn.PgConn) *wire {
	found, _ := wires.Load(weak.Make(pg.Frontend()))
	w, _ := found.(*wire)
	return w
}

// carry lends f to the wire until collect. Until f is sent the socket takes no
// writes, so a statement that pgx wrote past the wire could not run without BEGIN.
func (w *wire) carry(f *flight, careful bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flight, w.sent, w.rescued, w.careful = f, false, false, careful
	w.socket.blockWrites(true)
}

// failed reports whether the flight that is with the wire has met an error.
func (w *wire) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flight.failed
}

func (w *wire) collect() (sent, rescued, bypassed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.flight, w.query = nil, nil; !w.sent {
		w.socket.blockWrites(false)
	}
	return w.sent, w.rescued, w.bypassed
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	f := w.flight
	if f == nil || w.sent || len(p) == 0 {
		w.mu.Unlock()
		return w.out.Write(p)
	}
	// One write, so that a Sync from Read cannot come between the two parts.
	ahead := len(f.buf)
	w.sent, w.simple = true, p[0] == 'Q'
	if w.simple && w.careful {
		f.buf, w.query, w.simple = append(f.buf, syncMessage...), slices.Clone(p), false
	} else {
		f.buf = append(f.buf, p...)
	}
	buf := f.buf
	w.socket.blockWrites(false)
	w.mu.Unlock()

	if n, err := w.out.Write(buf); err != nil {
		return min(max(n-ahead, 0), len(p)), err
	}
	return len(p), nil
}

func (w *wire) Read(p []byte) (int, error) {
	for {
		read, err := w.in.Read(p)
		n, owed := w.filter(p[:read])
		if owed != nil && err == nil {
			_, err = w.out.Write(owed)
		}
		if n > 0 || read == 0 || err != nil {
			return n, err
		}
	}
}

// filter removes the flight's replies from p and returns the length of the rest.
// It also returns what the server is now waiting for, if anything: a Sync that pgx
// will never send, or the query that was kept back.
func (w *wire) filter(p []byte) (n int, owed []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 0; i < len(p); {
		start := i
		if w.seen == 0 {
			if next := w.startMessage(p[i]); next != nil {
				owed = next
			}
		}
		if w.seen < len(w.header) {
			k := copy(w.header[w.seen:], p[i:])
			w.seen, i = w.seen+k, i+k
			w.left = max(int(int32(binary.BigEndian.Uint32(w.header[1:])))-4, 0)
		}
		if w.seen == len(w.header) {
			k := min(w.left, len(p)-i)
			if w.header[0] == 'C' {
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
	return n, owed
}

func (w *wire) startMessage(kind byte) (owed []byte) {
	w.ours, w.tag = false, w.tag[:0]
	f := w.flight
	if f != nil && !w.sent && kind == 'C' {
		w.bypassed = true
	}
	if f == nil || !w.sent || f.failed || f.done == len(f.steps) && w.query == nil {
		return nil
	}
	switch kind {
	case 'E': // ErrorResponse
		if f.failed, w.rescued = true, w.simple; w.simple {
			return syncMessage
		}
	case 'Z': // ReadyForQuery
		if f.done == len(f.steps) {
			owed, w.query, w.ours = w.query, nil, true
		}
	case 'N', 'A', 'S': // notice, notification, parameter
	default:
		w.ours = true
	}
	return owed
}

func (w *wire) endMessage() {
	w.seen = 0
	if kind := w.header[0]; kind != 'C' && kind != 'I' {
		return // only CommandComplete and EmptyQueryResponse end a statement
	}
	tag := w.tag[:max(len(w.tag)-1, 0)]
	if w.ours && w.flight != nil {
		w.flight.complete(tag)
	}
	if string(tag) == "DEALLOCATE ALL" || string(tag) == "DISCARD ALL" {
		w.deallocated.Store(true)
	}
}
