// Package containers lets testsupport run a server that is not installed in a
// container of its official image, through testcontainers-go. Import it in one
// file of a test package:
//
//	import _ "github.com/txbound/txbound/testsupport/containers"
//
// It is a module of its own, so that other programs do not require Docker's
// client. Docker publishes the server's port on every interface, behind a random
// password. Testcontainers keeps a goroutine for its reaper, which a leak check
// must ignore. This project's CI has no Docker, so it starts no container.
package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/txbound/txbound/testsupport/internal/container"
)

func init() { container.Start = start }

// start runs the image. The reaper removes the container if this process ends first.
func start(ctx context.Context, req container.Request) (addr string, terminate func() error, err error) {
	options := []testcontainers.ContainerCustomizer{
		testcontainers.WithEnv(req.Env),
		testcontainers.WithCmd(req.Args...),
		testcontainers.WithExposedPorts(req.Port),
		testcontainers.WithWaitStrategy(wait.ForMappedPort(req.Port)),
	}
	for path, content := range req.Files {
		options = append(options, testcontainers.WithFiles(testcontainers.ContainerFile{
			Reader: strings.NewReader(content), ContainerFilePath: path, FileMode: 0o644,
		}))
	}
	c, err := run(ctx, req.Image, options)
	if c == nil {
		return "", nil, err
	}
	terminate = func() error { return testcontainers.TerminateContainer(c, testcontainers.StopTimeout(0)) }
	if err == nil {
		addr, err = c.PortEndpoint(ctx, req.Port, "")
	}
	if err == nil {
		err = awaitContainer(ctx, c, func(ctx context.Context) error { return req.Ping(ctx, addr) })
	}
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", req.Image, err, endOfLog(c))
		return "", nil, errors.Join(err, terminate())
	}
	return addr, terminate, nil
}

// run makes an error of the panic with which testcontainers may report that there is no Docker.
func run(ctx context.Context, image string, options []testcontainers.ContainerCustomizer) (_ *testcontainers.DockerContainer, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return testcontainers.Run(ctx, image, options...)
}

// awaitContainer waits until ping succeeds or the container exits. The images
// initialise their data with TCP switched off, so the first login is to the final server.
func awaitContainer(ctx context.Context, c wait.StrategyTarget, ping func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for lastPing := error(nil); ; time.Sleep(100 * time.Millisecond) {
		state, err := c.State(ctx)
		if err == nil && !state.Running {
			err = fmt.Errorf("exited during start-up with status %d", state.ExitCode)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return errors.Join(err, lastPing)
		}
		if lastPing = ping(ctx); lastPing == nil {
			return nil
		}
	}
}

// endOfLog has a context of its own, since that of the start may have ended.
func endOfLog(c wait.StrategyTarget) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	r, err := c.Logs(ctx)
	if err != nil {
		return nil
	}
	defer r.Close()
	log, _ := io.ReadAll(r) // A part is better than none.
	return log[max(0, len(log)-2000):]
}
