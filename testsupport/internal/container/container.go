// Package container is the seam between testsupport and its containers module,
// which keeps Docker's client out of the module that applications require.
package container

import "context"

// A Request describes a container of a server's official image.
type Request struct {
	Image string
	Port  string // such as "5432/tcp"
	Env   map[string]string
	Files map[string]string // contents by path
	Args  []string          // nil for the image's own

	// Ping logs in to the server at addr.
	Ping func(ctx context.Context, addr string) error
}

// Start starts a container and waits until Ping succeeds. On an error it leaves
// none running. It is nil unless the program imports testsupport/containers.
var Start func(context.Context, Request) (addr string, terminate func() error, err error)
