package pgxtx

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/txbound/txbound/txn/engine"
)

// Cancel sends a cancel request and waits for the server to close its
// connection, which it does once it has signalled the backend.
//
// PgConn.CancelRequest is the last resort, for settings that pgx keeps to itself.
// It takes a reset for that answer, so its request may still be on its way and
// the connection must be given up.
func (c *conn) Cancel(ctx context.Context) error {
	hidden := "the dialer of a pool from pgxpool.New2"
	if c.config.DialFunc != nil {
		wantsCertificate, err := c.requestCancel(ctx)
		if err == nil && c.lateCancels.Load() {
			return fmt.Errorf("%w: Supavisor answers before it delivers", engine.ErrCancelInDoubt)
		}
		if err == nil || !wantsCertificate {
			return err
		}
		hidden = "a client certificate that is not in TLSConfig.Certificates"
	}
	return errors.Join(fmt.Errorf("%w: pgx does not share %s", engine.ErrCancelInDoubt, hidden), c.pg.CancelRequest(ctx))
}

// requestCancel also reports whether the server asked for a client certificate
// that we do not have.
func (c *conn) requestCancel(ctx context.Context) (wantsCertificate bool, err error) {
	request, err := (&pgproto3.CancelRequest{ProcessID: c.pg.PID(), SecretKey: c.pg.SecretKey()}).Encode(nil)
	if err != nil {
		return false, fmt.Errorf("encoding a cancel request: %w", err)
	}
	info := c.pg.ConnectionInfo()
	// pgx has resolved the name, unless LookupFunc leaves that to the dialer. Then it
	// may stand for several servers. But the peer of a tunnel is not the server.
	_, unresolved := netip.ParseAddrPort(info.Address)
	if peer, ok := c.pg.Conn().RemoteAddr().(*net.TCPAddr); ok && unresolved != nil && peer.Port == int(info.Port) {
		info.Address = peer.String()
	}
	socket, err := c.config.DialFunc(ctx, info.Network, info.Address)
	if err != nil {
		return false, fmt.Errorf("connecting for a cancel request: %w", err)
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	config := c.tlsConfig(info)
	if config != nil && config.Certificates == nil && config.GetClientCertificate == nil {
		config = config.Clone()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			wantsCertificate = true
			return new(tls.Certificate), nil
		}
	}
	line, err := c.secure(ctx, socket, config)
	if err != nil {
		return wantsCertificate, fmt.Errorf("starting TLS for a cancel request: %w", err)
	}
	if _, err = line.Write(request); err == nil {
		_, err = io.Copy(io.Discard, line)
	}
	// The server may close without ending TLS first.
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return wantsCertificate, fmt.Errorf("%w: %w", engine.ErrCancelInDoubt, err)
	}
	return false, nil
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
func (c *conn) Kill() { _ = underTLS(c.pg.Conn()).Close() }
