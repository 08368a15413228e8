package pgxtx_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

// A mockPooler relays each client to a session of its own, with the habits of
// poolers that the tests cannot install.
type mockPooler struct {
	holdsUntilSync bool          // pgcat: a simple query overtakes messages that have no Sync
	dropsLateSync  bool          // Odyssey: while a simple query is unanswered, a Sync is ignored
	keepsNames     bool          // PgBouncer 1.21 and later: a name is taken even if its Parse failed
	cancelsAfter   time.Duration // Supavisor: a cancel request is acknowledged first
	answersCommit  string        // the server commits, and the client gets this code instead
	keepsPID       bool          // it does not show itself by making up process ids
	replace        [2]string     // in simple queries, to make the server look like another
}

// listen starts the pooler in front of f's server, and returns its DSN.
func (m mockPooler) listen(f *fixture) string {
	listener, err := new(net.ListenConfig).Listen(f.t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(f.t, err)
	var running sync.WaitGroup
	f.t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { m.serve(f.t, client, f.server.Addr()) })
		}
	})
	return fmt.Sprintf("%s&host=127.0.0.1&port=%d", f.server.DSN, listener.Addr().(*net.TCPAddr).Port)
}

// readMessage returns a whole message, whose length field ends at header.
func readMessage(r io.Reader, header int) []byte {
	message := make([]byte, header)
	if _, err := io.ReadFull(r, message); err != nil {
		return nil
	}
	message = append(message, make([]byte, binary.BigEndian.Uint32(message[header-4:])-4)...)
	if _, err := io.ReadFull(r, message[header:]); err != nil {
		return nil
	}
	return message
}

func encode(messages ...pgproto3.Message) (buf []byte) {
	for _, m := range messages {
		buf, _ = m.Encode(buf)
	}
	return buf
}

// disguise turns a process id into the pooler's own, and back.
func (m mockPooler) disguise(pid []byte) {
	if !m.keepsPID {
		pid[0] ^= 0x40
	}
}

func (m mockPooler) serve(t *testing.T, client net.Conn, address string) {
	defer func() { _ = client.Close() }()
	startup := readMessage(client, 4)
	server, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		return
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	defer func() { _ = server.Close() }()
	if len(startup) >= 16 && binary.BigEndian.Uint32(startup[4:]) == 80877102 { // a cancel request
		if m.disguise(startup[8:]); m.cancelsAfter > 0 {
			_ = client.Close()
			time.Sleep(m.cancelsAfter)
		}
		_, _ = server.Write(startup)
		_, _ = io.Copy(io.Discard, server)
		return
	}
	_, _ = server.Write(startup)

	var querying, committing atomic.Bool
	replies.Go(func() {
		defer func() { _ = client.Close() }()
		for reply := readMessage(server, 5); reply != nil; reply = readMessage(server, 5) {
			switch {
			case reply[0] == 'K':
				m.disguise(reply[5:])
			case reply[0] == 'Z' && committing.Swap(false):
				reply = append(encode(&pgproto3.ErrorResponse{Severity: "ERROR", Code: m.answersCommit, Message: "from the pooler"}), reply...)
			case committing.Load():
				continue
			case reply[0] == 'Z':
				querying.Store(false)
			}
			_, _ = client.Write(reply)
		}
	})

	var held []byte
	names := make(map[string]bool)
	for request := readMessage(client, 5); request != nil; request = readMessage(client, 5) {
		switch kind, body := request[0], request[5:]; {
		case kind == 'Q':
			if m.replace[0] != "" {
				request = encode(&pgproto3.Query{String: string(bytes.ReplaceAll(body[:len(body)-1], []byte(m.replace[0]), []byte(m.replace[1])))})
			}
			querying.Store(!bytes.Contains(body, []byte("pg_settings")))
		case kind == 'S' && m.dropsLateSync && querying.Load():
			continue
		case kind == 'C':
			delete(names, string(body[1:len(body)-1]))
		case kind == 'P':
			name, sql, _ := bytes.Cut(body, []byte{0})
			if m.keepsNames && len(name) > 0 && names[string(name)] {
				_, _ = client.Write(encode(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "08P01", Message: "the name is in use"}))
				return
			}
			names[string(name)] = true
			if m.answersCommit != "" && bytes.HasPrefix(sql, []byte("COMMIT")) && names["armed"] {
				committing.Store(true)
			}
			names["armed"] = names["armed"] || bytes.HasPrefix(sql, []byte("INSERT"))
		}
		if m.holdsUntilSync && bytes.IndexByte([]byte("PBDECS"), request[0]) >= 0 {
			if held = append(held, request...); request[0] != 'S' {
				continue
			}
			request, held = held, nil
		}
		_, _ = server.Write(request)
	}
}
