package pgxtx_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/internal/testcert"
)

// certificateFile holds a certificate and its key.
func certificateFile(t *testing.T) string {
	text, err := testcert.SelfSigned()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "client.pem")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tlsGate ends direct TLS in front of server, as a pooler may, and returns its port.
func tlsGate(t *testing.T, server string, config *tls.Config) int {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	relay := func(to, from net.Conn) { _, _ = io.Copy(to, from); _ = to.Close() }
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			backend, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
			if err != nil {
				_ = client.Close()
				continue
			}
			running.Go(func() { relay(client, backend) })
			running.Go(func() { relay(backend, client) })
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

func TestCancelPassesAGateThatAsksForAClientCertificate(t *testing.T) {
	t.Parallel()
	file := certificateFile(t)
	pair, err := tls.LoadX509KeyPair(file, file)
	require.NoError(t, err)
	for name, c := range map[string]struct {
		demand         tls.ClientAuthType
		version        uint16
		inConfig, kept bool
	}{
		"optional":                {demand: tls.RequestClientCert, version: tls.VersionTLS13, kept: true},
		"required, in the DSN":    {demand: tls.RequireAnyClientCert, version: tls.VersionTLS13},
		"required under TLS 1.2":  {demand: tls.RequireAnyClientCert, version: tls.VersionTLS12},
		"required, in the config": {demand: tls.RequireAnyClientCert, version: tls.VersionTLS13, inConfig: true, kept: true},
	} {
		test := func(t *testing.T, f *fixture) {
			port := tlsGate(t, f.server.Addr(), &tls.Config{
				Certificates: []tls.Certificate{pair}, ClientAuth: c.demand, MaxVersion: c.version, NextProtos: []string{"postgresql"},
			})
			dsn := fmt.Sprintf("%s&host=127.0.0.1&port=%d&sslnegotiation=direct&sslcert=%s&sslkey=%[3]s", f.server.TLSDSN(), port, file)
			f.DB = f.connect(dsn, func(config *pgxpool.Config) {
				if c.inConfig {
					config.ConnConfig.TLSConfig.Certificates = []tls.Certificate{pair}
				}
			})

			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			result := make(chan error, 1)
			go func() {
				result <- f.RunInTx(ctx, long, func(ctx context.Context) error { return f.exec(ctx, "SELECT pg_sleep(60)") })
			}()
			f.server.AwaitRunning(t, "pg_sleep")
			leave()
			err := <-result
			require.ErrorIs(t, err, context.Canceled)
			assert.ErrorContains(t, err, "57014", "the server did not stop the statement")
			f.server.AwaitIdle(t)
			if c.kept {
				f.requireSameConnection()
			}
		}
		t.Run(name, func(t *testing.T) { onBothVersions(t, test) })
	}
}
