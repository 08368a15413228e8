package pgxtx

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A wire lies between pgx's frontend and the socket. It puts a prelude in front
// of the next thing that pgx writes, and takes the prelude's replies out of what
// pgx reads, so that pgx makes its own call unchanged and no trip is added.
//
// An error is let through, and becomes that of pgx's call, which the server
// skipped. So are notices, notifications and parameter changes.
type wire struct {
	in       io.Reader
	out      io.Writer
	frontend *pgproto3.Frontend
	born     time.Time
	socket   *socket // nil if the dialer hides it

	deallocated atomic.Bool // the server has dropped all prepared statements

	mu      sync.Mutex // during a copy, pgx reads and writes on other goroutines
	prelude *prelude   // nil unless one is waiting or under way
	state   wireState
	query   []byte // a simple query that waits until the prelude has been answered
	name    []byte // in the last Parse that began a write
	tail    tail

	// The message being read. The wire keeps track even with no prelude, since a
	// notification may be half read when one is sent.
	header [5]byte
	seen   int // bytes of header
	left   int // bytes of body
	ours   bool
	body   []byte // of the kinds that the wire reads
}

// A wireState says how far a prelude has got.
type wireState uint8

const (
	wireWaiting  wireState = iota // for pgx's next write
	wireWary                      // the same, but a simple query must not travel with it
	wireBypassed                  // a statement was answered while it waited
	wireSent                      // a Sync follows it
	wireNoSync                    // it went ahead of a simple query, which has none
	wireSynced                    // then it failed, so we sent one
)

// addWire gives the connection that config is about to make a wire. Wrapping the
// net.Conn instead would hide TLS from pgx, and so turn off SCRAM's channel binding.
func addWire(config *pgconn.Config) {
	var latest atomic.Pointer[wire] // pgx builds a frontend for each address that it tries
	build, after := config.BuildFrontend, config.AfterConnect
	config.BuildFrontend = func(in io.Reader, out io.Writer) *pgproto3.Frontend {
		w := &wire{in: in, out: out, born: time.Now()}
		w.frontend = build(w, w)
		latest.Store(w)
		return w.frontend
	}
	config.AfterConnect = func(ctx context.Context, pg *pgconn.PgConn) error {
		if w := latest.Load(); w != nil && w.frontend == pg.Frontend() {
			pg.CustomData()[wireKey] = w
		}
		if after == nil {
			return nil
		}
		return after(ctx, pg)
	}
}

// carry lends f to the wire until collect. Until f is sent the socket takes no
// writes, so a statement that pgx wrote past the wire could not run without BEGIN.
func (w *wire) carry(f *prelude, state wireState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.prelude, w.state = f, state
	w.socket.setWriteDeadline(time.Unix(1, 0))
}

// collect takes the prelude back.
func (w *wire) collect() wireState {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.prelude, w.query = nil, nil; w.state < wireSent {
		w.socket.setWriteDeadline(time.Time{})
	}
	return w.state
}

func (w *wire) lastParsed() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(w.name)
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	if len(p) > len(w.header) && p[0] == 'P' {
		name, _, _ := bytes.Cut(p[len(w.header):], []byte{0})
		w.name = append(w.name[:0], name...)
	}
	out, err := w.tail.attach(p)
	out = w.behindPrelude(out)
	w.mu.Unlock()
	if err != nil {
		return 0, err
	}
	if n, err := w.out.Write(out); err != nil {
		return min(n, len(p)), err
	}
	return len(p), nil
}

// behindPrelude returns p with the prelude in front, if one is waiting. They go in
// one write, so that a Sync from Read cannot come between them.
func (w *wire) behindPrelude(p []byte) []byte {
	f := w.prelude
	switch {
	case f == nil || w.state > wireWary || len(p) == 0:
		return p
	case p[0] != 'Q':
		f.buf, w.state = append(f.buf, p...), wireSent
	case w.state == wireWary:
		f.buf, w.state, w.query = append(f.buf, syncMessage...), wireSent, slices.Clone(p)
	default:
		f.buf, w.state = append(f.buf, p...), wireNoSync
	}
	w.socket.setWriteDeadline(time.Time{})
	return f.buf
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

// filter removes the prelude's replies from p and returns the length of the rest.
// It also returns what the server is now waiting for, if anything: a Sync that pgx
// will never send, or the query that was kept back.
func (w *wire) filter(p []byte) (n int, owed []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 0; i < len(p); {
		start := i
		if w.seen == 0 && (w.prelude == nil || w.prelude.done == len(w.prelude.steps)) {
			if i += wholeRows(p[i:]); i > start {
				if n != start {
					copy(p[n:], p[start:i])
				}
				n += i - start
				continue
			}
		}
		if w.seen == 0 {
			owed = append(owed, w.startMessage(p[i])...)
		}
		if w.seen < len(w.header) {
			k := copy(w.header[w.seen:], p[i:])
			w.seen, i = w.seen+k, i+k
			w.left = max(int(int32(binary.BigEndian.Uint32(w.header[1:])))-4, 0)
		}
		if w.seen == len(w.header) {
			k := min(w.left, len(p)-i)
			if kind := w.header[0]; kind == 'C' || kind == 'Z' || kind == 'N' && w.tail.state == tailReached {
				w.body = append(w.body, p[i:i+k]...)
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

// wholeRows returns the length of the DataRow messages that p starts with. They are
// most of what passes, and need no closer look.
func wholeRows(p []byte) (n int) {
	for len(p)-n > 4 && p[n] == 'D' {
		size := int(binary.BigEndian.Uint32(p[n+1:]))
		if size < 4 || size >= len(p)-n {
			break
		}
		n += 1 + size
	}
	return n
}

func (w *wire) startMessage(kind byte) (owed []byte) {
	w.ours, w.body = w.tail.owns(kind), w.body[:0]
	f := w.prelude
	if f != nil && w.state < wireSent && kind == 'C' {
		w.state = wireBypassed
	}
	if f == nil || w.state < wireSent || f.failed || f.done == len(f.steps) && w.query == nil {
		return nil
	}
	switch kind {
	case 'E': // ErrorResponse
		if f.failed = true; w.state == wireNoSync {
			w.state, owed = wireSynced, syncMessage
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
	kind, inPrelude := w.header[0], w.ours && w.tail.state != tailReached
	if !inPrelude {
		w.tail.note(kind, w.body)
	}
	if kind != 'C' && kind != 'I' {
		return // only CommandComplete and EmptyQueryResponse end a statement
	}
	tag := w.body[:max(len(w.body)-1, 0)]
	if inPrelude && w.prelude != nil {
		w.prelude.complete(tag)
	}
	if string(tag) == "DEALLOCATE ALL" || string(tag) == "DISCARD ALL" {
		w.deallocated.Store(true)
	}
}
