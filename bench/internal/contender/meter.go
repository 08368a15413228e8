package contender

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
)

// A Meter counts beneath the driver, in the same way for every contender.
type Meter struct {
	RoundTrips atomic.Int64 // times that a socket was read after being written
	Lost       atomic.Int64 // sessions that were closed
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer dials the proxy, if there is one. Changing only the dial keeps all of a DSN's settings.
func (m *Meter) dialer(proxy string, closed func()) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if proxy != "" {
			network, addr = "tcp", proxy
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		s, ok := conn.(socket)
		if !ok {
			_ = conn.Close()
			return nil, fmt.Errorf("network %s is not supported", network)
		}
		return &meteredConn{socket: s, meter: m, closed: closed}, nil
	}
}

// A socket has SyscallConn, without which the MySQL driver skips its liveness check.
type socket interface {
	net.Conn
	syscall.Conn
}

type meteredConn struct {
	socket
	meter  *Meter
	closed func()
	asked  atomic.Bool
}

func (c *meteredConn) Write(p []byte) (int, error) {
	c.asked.Store(true)
	return c.socket.Write(p)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	if n > 0 && c.asked.Swap(false) {
		c.meter.RoundTrips.Add(1)
	}
	return n, err
}

func (c *meteredConn) Close() error {
	err := c.socket.Close()
	if err == nil {
		c.closed()
	}
	return err
}
