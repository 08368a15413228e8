package pgxtx

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn/driver"
)

// Cancel sends a cancel request and waits for the server to close its
// connection, which it does once it has signalled the backend.
//
// PgConn.CancelRequest will not do: it takes a reset for that answer, and a
// request that is still on its way would hit a later statement.
func (c *conn) Cancel(ctx context.Context) error {
	if c.config.DialFunc == nil {
		// A pool from pgxpool.New2 keeps its dialer and TLS settings to itself.
		if err := c.pg.CancelRequest(ctx); err != nil {
			return fmt.Errorf("sending a cancel request: %w", err)
		}
		return fmt.Errorf("%w: a pool from pgxpool.New2 cannot tell", driver.ErrCancelInDoubt)
	}

	request, err := (&pgproto3.CancelRequest{ProcessID: c.pg.PID(), SecretKey: c.pg.SecretKey()}).Encode(nil)
	if err != nil {
		return fmt.Errorf("encoding a cancel request: %w", err)
	}
	info := c.pg.ConnectionInfo()
	if peer := c.pg.Conn().RemoteAddr(); peer.Network() == "tcp" {
		info.Address = peer.String() // the name may stand for several servers
	}
	socket, err := c.config.DialFunc(ctx, info.Network, info.Address)
	if err != nil {
		return fmt.Errorf("connecting for a cancel request: %w", err)
	}
	defer func() { _ = socket.Close() }()
	spare := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer spare()

	line, err := c.secure(ctx, socket, c.tlsConfig(info))
	if err != nil {
		return fmt.Errorf("starting TLS for a cancel request: %w", err)
	}
	if _, err = line.Write(request); err == nil {
		_, err = io.Copy(io.Discard, line)
	}
	// The server may skip TLS's farewell.
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", driver.ErrCancelInDoubt, err)
	}
	return nil
}

// secure starts TLS on socket, unless config is nil.
func (c *conn) secure(ctx context.Context, socket net.Conn, config *tls.Config) (net.Conn, error) {
	if config == nil {
		return socket, nil
	}
	if c.config.SSLNegotiation != "direct" {
		request, _ := new(pgproto3.SSLRequest).Encode(nil)
		if _, err := socket.Write(request); err != nil {
			return nil, err
		}
		var answer [1]byte
		if _, err := io.ReadFull(socket, answer[:]); err != nil {
			return nil, err
		}
		if answer[0] != 'S' {
			return nil, errors.New("the server refused")
		}
	}
	line := tls.Client(socket, config)
	return line, line.HandshakeContext(ctx)
}

// tlsConfig returns the settings that the connection was secured with, or nil.
func (c *conn) tlsConfig(info pgconn.ConnectionInfo) *tls.Config {
	if info.TLS == nil {
		return nil
	}
	for _, fallback := range c.config.Fallbacks {
		if fallback.Host == info.Host && fallback.TLSConfig != nil {
			return fallback.TLSConfig
		}
	}
	return c.config.TLSConfig
}

// Kill closes the socket under TLS, since closing TLS writes first and could block.
func (c *conn) Kill() {
	socket := c.pg.Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	_ = socket.Close()
}
