package testsupport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/txbound/txbound/internal/testcert"
)

// postgresSetUp is run by the image as its own user, after initdb and before the
// final start. PostgreSQL demands a key that only that user can read.
const postgresSetUp = `install -m 600 /server.pem "$PGDATA/server.pem"
cat /settings.conf >> "$PGDATA/postgresql.conf"
`

// startContainer runs the server's official image. The reaper of
// testcontainers removes it if this process ends without Stop.
func (s *Server) startContainer(ctx context.Context, opts Options) error {
	certificate, err := testcert.SelfSigned()
	if err != nil {
		return err
	}
	port, options := s.imageOptions(opts)
	container, err := runContainer(ctx, kinds[s.Kind].image, append(options,
		withFile("/server.pem", certificate),
		testcontainers.WithExposedPorts(port),
		testcontainers.WithWaitStrategy(wait.ForMappedPort(port)),
	))
	if container == nil {
		return fmt.Errorf("it is not installed and no container started; install it, start Docker, "+
			"or name a shared server in %s: %w", s.Kind.EnvVar(), err)
	}
	s.terminate = func() error { return testcontainers.TerminateContainer(container, testcontainers.StopTimeout(0)) }
	if err == nil {
		s.endpoint.addr, err = container.PortEndpoint(ctx, port, "")
	}
	if err == nil {
		err = awaitContainer(ctx, container, s.endpoint.ping)
	}
	if err != nil {
		return withLog(kinds[s.Kind].image, err, containerLog(container))
	}
	return nil
}

// imageOptions returns the image's port, and what makes it like an installed server.
func (s *Server) imageOptions(opts Options) (port string, _ []testcontainers.ContainerCustomizer) {
	if s.Kind.IsPostgres() {
		return "5432/tcp", []testcontainers.ContainerCustomizer{
			testcontainers.WithEnv(map[string]string{
				"POSTGRES_PASSWORD":    s.endpoint.password,
				"POSTGRES_INITDB_ARGS": strings.Join(initdbFlags, " "),
			}),
			withFile("/settings.conf", postgresConf(opts)),
			withFile("/docker-entrypoint-initdb.d/txbound.sh", postgresSetUp),
		}
	}
	return "3306/tcp", []testcontainers.ContainerCustomizer{
		// MariaDB's image reads these too. Time zone tables are slow to load, and installed servers have none.
		testcontainers.WithEnv(map[string]string{"MYSQL_ROOT_PASSWORD": s.endpoint.password, "MYSQL_INITDB_SKIP_TZINFO": "1"}),
		testcontainers.WithCmd(append(mysqlFlags(opts), "--ssl-cert=/server.pem", "--ssl-key=/server.pem")...),
	}
}

func withFile(path, content string) testcontainers.ContainerCustomizer {
	return testcontainers.WithFiles(testcontainers.ContainerFile{
		Reader: strings.NewReader(content), ContainerFilePath: path, FileMode: 0o644,
	})
}

// awaitContainer waits until ping succeeds or the container exits. The images
// initialise their data with TCP switched off, so the first login is to the final server.
func awaitContainer(ctx context.Context, container wait.StrategyTarget, ping func(context.Context) error) error {
	var lastPing error
	err := poll(ctx, 100*time.Millisecond, func(ctx context.Context) (bool, error) {
		state, err := container.State(ctx)
		if err != nil {
			return false, err
		}
		if !state.Running {
			return false, fmt.Errorf("exited during start-up with status %d", state.ExitCode)
		}
		lastPing = ping(ctx)
		return lastPing == nil, nil
	})
	if err != nil {
		return errors.Join(err, lastPing)
	}
	return nil
}

// containerLog has a context of its own, since that of the start may have ended.
func containerLog(container wait.StrategyTarget) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	r, err := container.Logs(ctx)
	if err != nil {
		return nil
	}
	defer r.Close()
	log, _ := io.ReadAll(r) // A part is better than none.
	return log
}

// runContainer makes an error of the panic with which testcontainers may report that there is no Docker.
func runContainer(ctx context.Context, image string, options []testcontainers.ContainerCustomizer) (_ *testcontainers.DockerContainer, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return testcontainers.Run(ctx, image, options...)
}
