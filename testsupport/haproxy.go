package testsupport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

// haproxy is a private HAProxy that passes TCP on to one server at a time.
type haproxy struct {
	addr   string
	daemon *daemon
}

const haproxyConf = `global
	maxconn 1000
	nbthread 1
	stats socket unix@admin.sock level admin
listen cluster
	mode tcp
	bind %s
	retries 0
	timeout connect 10s
	timeout client 1h
	timeout server 1h
	server primary %s
`

func startHAProxy(ctx context.Context, primary endpoint) (*haproxy, error) {
	programs := findPrograms("haproxy")
	if len(programs) == 0 {
		return nil, errors.New("haproxy is not installed")
	}
	addr, _, err := freeAddr()
	if err != nil {
		return nil, err
	}
	d, err := newDaemon(os.TempDir(), account{}, "KILL")
	if err != nil {
		return nil, err
	}
	d.argv = []string{programs[0], "-db", "-f", "haproxy.cfg"}
	if err = d.writeFile("haproxy.cfg", fmt.Sprintf(haproxyConf, addr, primary.addr)); err == nil {
		err = d.start(ctx, primary.at(addr))
	}
	if err != nil {
		return nil, errors.Join(err, d.remove())
	}
	return &haproxy{addr: addr, daemon: d}, nil
}

// retarget sends new connections to addr, and leaves the open ones where they are.
func (h *haproxy) retarget(addr string) error {
	conn, err := net.Dial("unix", h.daemon.path("admin.sock"))
	if err != nil {
		return fmt.Errorf("reach HAProxy: %w", err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience)) // If the socket is broken, the write says so.
	if _, err := fmt.Fprintf(conn, "set server cluster/primary addr %s\n", strings.Replace(addr, ":", " port ", 1)); err != nil {
		return fmt.Errorf("reach HAProxy: %w", err)
	}
	if reply, err := io.ReadAll(conn); err != nil || !strings.Contains(string(reply), "port changed") {
		return errors.Join(fmt.Errorf("HAProxy did not take the new primary: %q", reply), err)
	}
	return nil
}
