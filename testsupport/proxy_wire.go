package testsupport

import (
	"bytes"
	"encoding/binary"
	"iter"
	"regexp"
	"sync"
)

// wire reads as much of one connection's protocol as the proxy needs.
type wire interface {
	// nextFlight describes the whole messages at the start of what the client has sent.
	nextFlight(data []byte) flight

	// sawReply is shown each read from the server, from another goroutine.
	sawReply(data []byte)

	// errorReply returns the server's way to fail the last flight, or nil.
	errorReply(number uint16, message string) []byte
}

type flight struct {
	size    int // 0 until a whole message has arrived
	sql     []string
	request bool // rules apply to it
	cancel  bool
}

// flightReader cuts what a client sends into flights.
type flightReader struct {
	wire    wire
	pending []byte // read, but not yet a whole message
}

// feed takes the next read and yields each flight that it completes, with bytes that the caller may keep.
func (r *flightReader) feed(read []byte) iter.Seq2[flight, []byte] {
	return func(yield func(flight, []byte) bool) {
		r.pending = append(r.pending, read...)
		for len(r.pending) > 0 {
			f := r.wire.nextFlight(r.pending)
			if f.size == 0 {
				return
			}
			data := r.pending[:f.size]
			r.pending = bytes.Clone(r.pending[f.size:])
			if !yield(f, data) {
				return
			}
		}
	}
}

// opaqueFlight stands for data that is encrypted, compressed or malformed.
func opaqueFlight(data []byte) flight { return flight{size: len(data), request: true} }

// The codes that take the place of a protocol version in PostgreSQL's first message.
const (
	cancelRequestCode = 80877102
	sslRequestCode    = 80877103
	gssRequestCode    = 80877104
)

// The longest messages that PostgreSQL takes. It refuses a longer one at its
// header, so the proxy must not wait for the rest.
const (
	maxFirstMessage = 4 + 10000
	maxMessage      = 1 << 30
)

type postgresWire struct {
	started, opaque bool
	prepared        map[string]string // SQL by statement name
}

func (w *postgresWire) nextFlight(data []byte) flight {
	// A first message starts with a small length. Anything else is TLS, asked for or direct.
	if w.opaque = w.opaque || !w.started && data[0] != 0; w.opaque {
		return opaqueFlight(data)
	}
	if !w.started {
		return w.firstFlight(data)
	}

	var f flight
	for rest := data; len(rest) >= 5; rest = data[f.size:] {
		length := binary.BigEndian.Uint32(rest[1:])
		if w.opaque = length < 4 || length > maxMessage; w.opaque {
			f.size, f.request = len(data), true
			break
		}
		size := 1 + int(length)
		if len(rest) < size {
			break
		}
		w.read(&f, rest[0], rest[5:size])
		f.size += size
	}
	return f
}

// firstFlight reads a message without a type: a login, a cancel or a request for encryption.
func (w *postgresWire) firstFlight(data []byte) flight {
	if len(data) < 4 {
		return flight{}
	}
	size := int(binary.BigEndian.Uint32(data))
	if w.opaque = size < 8 || size > maxFirstMessage; w.opaque {
		return opaqueFlight(data)
	}
	if len(data) < size {
		return flight{}
	}
	code := binary.BigEndian.Uint32(data[4:])
	w.started = code != sslRequestCode && code != gssRequestCode
	w.prepared = map[string]string{}
	return flight{size: size, cancel: code == cancelRequestCode}
}

func (w *postgresWire) read(f *flight, messageType byte, body []byte) {
	first, rest, _ := bytes.Cut(body, []byte{0})
	second, _, _ := bytes.Cut(rest, []byte{0})
	switch messageType {
	case 'p', 'X': // a password, Terminate
		return
	case 'Q': // Query: SQL
		f.sql = append(f.sql, string(first))
	case 'P': // Parse: name, SQL
		sql := string(second)
		w.prepared[string(first)] = sql
		f.sql = append(f.sql, sql)
	case 'B': // Bind: portal, name
		if sql := w.prepared[string(second)]; len(f.sql) == 0 || f.sql[len(f.sql)-1] != sql {
			f.sql = append(f.sql, sql)
		}
	case 'C': // Close: S and a name
		if name, ok := bytes.CutPrefix(first, []byte("S")); ok {
			delete(w.prepared, string(name))
		}
	}
	f.request = true
}

func (*postgresWire) sawReply([]byte) {}

func (*postgresWire) errorReply(uint16, string) []byte { return nil }

// MySQL's commands, and the capability flags for TLS, zlib and zstd.
const (
	comQuit        = 0x01
	comQuery       = 0x03
	comStmtPrepare = 0x16
	comStmtExecute = 0x17
	comStmtClose   = 0x19

	opaqueCapabilities = 1<<11 | 1<<5 | 1<<26
)

var killStatement = regexp.MustCompile(`(?i)^\s*KILL\b`)

type mysqlWire struct {
	mu              sync.Mutex
	started, opaque bool
	preparing       string            // SQL whose id the next reply gives
	reply           []byte            // the start of that reply
	prepared        map[uint32]string // SQL by statement id
}

func (w *mysqlWire) nextFlight(data []byte) flight {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.started {
		if len(data) < 8 {
			return flight{}
		}
		w.started, w.prepared = true, map[uint32]string{}
		w.opaque = binary.LittleEndian.Uint32(data[4:])&opaqueCapabilities != 0
	}
	if w.opaque {
		return opaqueFlight(data)
	}

	var f flight
	for rest := data; len(rest) >= 4; rest = data[f.size:] {
		size := 4 + int(binary.LittleEndian.Uint32(rest)&0xffffff)
		if len(rest) < size {
			break
		}
		// Only a packet with sequence number 0 starts a command.
		if rest[3] == 0 && size > 4 {
			w.read(&f, rest[4], rest[5:size])
		}
		f.size += size
	}
	return f
}

func (w *mysqlWire) read(f *flight, command byte, body []byte) {
	var id uint32
	if len(body) >= 4 {
		id = binary.LittleEndian.Uint32(body)
	}
	switch command {
	case comQuit:
		return
	case comStmtClose:
		delete(w.prepared, id)
		return
	case comStmtPrepare:
		w.preparing, w.reply = string(body), w.reply[:0]
		f.sql = append(f.sql, w.preparing)
	case comQuery, comStmtExecute:
		sql := w.prepared[id]
		if command == comQuery {
			sql = string(bytes.TrimPrefix(body, []byte{0, 1})) // An empty list of query attributes may come first.
		}
		f.sql = append(f.sql, sql)
		f.cancel = f.cancel || killStatement.MatchString(sql)
	}
	f.request = true
}

func (w *mysqlWire) sawReply(data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.preparing == "" {
		return
	}
	const throughID = 9 // a header, a status and the id
	w.reply = append(w.reply, data[:min(len(data), throughID-len(w.reply))]...)
	if len(w.reply) < throughID {
		return
	}
	if w.reply[4] == 0 {
		w.prepared[binary.LittleEndian.Uint32(w.reply[5:])] = w.preparing
	}
	w.preparing = ""
}

func (w *mysqlWire) errorReply(number uint16, message string) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.opaque {
		return nil
	}
	w.preparing = ""
	body := append(binary.LittleEndian.AppendUint16([]byte{0xff}, number), "#HY000"+message...)
	const sequence = 1 << 24
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))|sequence), body...)
}
