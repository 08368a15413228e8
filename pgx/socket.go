package pgxtx

import (
	"crypto/tls"
	"net"
	"syscall"
	"time"
)

// A socket is the operating system's end of a connection. Its methods do nothing
// on nil, which stands for a tunnel or a wrapper that hides it.
type socket struct {
	conn net.Conn
	raw  syscall.RawConn

	// These are fields so that peek does not allocate.
	look func(fd uintptr)
	seen peeked
}

// peeked is what an idle socket has to be read.
type peeked uint8

const (
	nothing   peeked = iota
	someBytes        // a notification, or the server's last words
	endOfFile
)

// underTLS returns the connection that carries conn's TLS, or else conn.
func underTLS(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}

func socketOf(conn net.Conn) *socket {
	s := &socket{conn: underTLS(conn)}
	if system, ok := s.conn.(syscall.Conn); ok {
		s.raw, _ = system.SyscallConn()
	}
	if s.raw == nil {
		return nil
	}
	s.look = func(fd uintptr) { s.seen = peek(fd) }
	return s
}

// peek neither waits nor consumes anything.
func (s *socket) peek() peeked {
	if s == nil {
		return nothing
	}
	if s.raw.Control(s.look) != nil {
		return endOfFile
	}
	return s.seen
}

func (s *socket) setWriteDeadline(t time.Time) {
	if s != nil {
		_ = s.conn.SetWriteDeadline(t)
	}
}
