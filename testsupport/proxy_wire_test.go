package testsupport

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// exchange is what a client sends before and after one reply.
type exchange struct {
	postgres             bool
	before, reply, after string
}

// reading is what the proxy makes of an exchange, apart from where its flights end.
type reading struct {
	passed, held    string
	sql             []string
	request, cancel bool
}

// read plays the exchange in reads whose sizes less one are the steps in turn, or whole if there are none.
func (e exchange) read(t *testing.T, steps []byte) (got reading) {
	r := flightReader{wire: &mysqlWire{}}
	if e.postgres {
		r.wire = &postgresWire{}
	}
	inReads := func(text string, take func([]byte)) {
		for i := 0; text != ""; i++ {
			n := len(text)
			if len(steps) > 0 {
				n = min(n, 1+int(steps[i%len(steps)]))
			}
			buf := []byte(text[:n])
			take(buf)
			clear(buf) // The proxy reuses its buffer.
			text = text[n:]
		}
	}
	var queued [][]byte
	send := func(buf []byte) {
		for f, data := range r.feed(buf) {
			queued = append(queued, data)
			got.sql = append(got.sql, f.sql...)
			got.request, got.cancel = got.request || f.request, got.cancel || f.cancel
		}
	}
	inReads(e.before, send)
	inReads(e.reply, r.wire.sawReply)
	inReads(e.after, send)

	got.passed, got.held = string(slices.Concat(queued...)), string(r.pending)
	got.sql = slices.Compact(got.sql) // A Bind repeats its Parse only if they are in separate flights.
	require.Equal(t, e.before+e.after, got.passed+got.held, "bytes were changed")
	require.LessOrEqual(t, cap(r.pending), 2*len(r.pending)+64, "memory follows what arrived, not what a header announced")
	return got
}

func bigEndian(n int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

func postgresMessage(messageType, body string) string {
	return messageType + bigEndian(4+len(body)) + body
}

func mysqlPacket(sequence byte, body string) string {
	return string([]byte{byte(len(body)), 0, 0, sequence}) + body
}

var (
	postgresLogin = postgresMessage("", "\x00\x03\x00\x00user\x00u\x00\x00")
	sslRequest    = postgresMessage("", bigEndian(sslRequestCode))
	commitQuery   = postgresMessage("Q", "COMMIT\x00")
	mysqlLogin    = mysqlPacket(1, "\x00\x02\x00\x00user")
)

var exchanges = map[string]struct {
	exchange
	want reading
}{
	"query right behind the login": {
		exchange{postgres: true, before: sslRequest + postgresLogin + commitQuery},
		reading{sql: []string{"COMMIT"}, request: true},
	},
	"named statement": {
		exchange{
			postgres: true,
			before:   postgresLogin + postgresMessage("P", "s\x00SELECT 1\x00\x00\x00") + commitQuery,
			after:    postgresMessage("B", "\x00s\x00") + postgresMessage("C", "Ss\x00") + commitQuery[:7],
		},
		reading{sql: []string{"SELECT 1", "COMMIT", "SELECT 1"}, request: true, held: commitQuery[:7]},
	},
	"cancel request": {
		exchange{postgres: true, before: postgresMessage("", bigEndian(cancelRequestCode)+"pid.key.")},
		reading{cancel: true},
	},
	"TLS on PostgreSQL": {
		exchange{postgres: true, before: sslRequest, reply: "S", after: "\x16\x03\x01" + commitQuery},
		reading{request: true},
	},
	"login too long for the server": {
		exchange{postgres: true, before: bigEndian(1<<20) + "\x00\x03\x00\x00"},
		reading{request: true},
	},
	"message too long for the server": {
		exchange{postgres: true, before: postgresLogin, after: commitQuery + "Q\x7f\xff\xff\xff" + commitQuery},
		reading{sql: []string{"COMMIT"}, request: true},
	},
	"prepared statement and KILL": {
		exchange{
			before: mysqlLogin + mysqlPacket(0, "\x16SELECT ?"),
			reply:  mysqlPacket(1, "\x00\x07\x00\x00\x00\x01\x00\x01\x00\x00\x00\x00"),
			after:  mysqlPacket(0, "\x03\x00\x01KILL 5") + mysqlPacket(0, "\x17\x07\x00\x00\x00") + mysqlPacket(0, "\x19\x07\x00\x00\x00"),
		},
		reading{sql: []string{"SELECT ?", "KILL 5", "SELECT ?"}, request: true, cancel: true},
	},
	"TLS on MySQL": {
		exchange{before: mysqlPacket(1, "\x00\x0a\x00\x00"), after: mysqlPacket(0, "\x03KILL 5")},
		reading{request: true},
	},
}

func TestWireReadsKnownExchanges(t *testing.T) {
	for name, e := range exchanges {
		t.Run(name, func(t *testing.T) {
			got := e.read(t, nil)
			got.passed = ""
			assert.Equal(t, e.want, got)
		})
	}
}

func FuzzWireReadsAlikeHoweverSplit(f *testing.F) {
	for _, e := range exchanges {
		f.Add(e.postgres, e.before, e.reply, e.after, []byte{0})
		f.Add(e.postgres, e.before, e.reply, e.after, []byte{6, 2, 19})
	}
	f.Fuzz(func(t *testing.T, postgres bool, before, reply, after string, steps []byte) {
		e := exchange{postgres, before, reply, after}
		require.Equal(t, e.read(t, nil), e.read(t, steps))
	})
}
