package testsupport

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

// postgresEntrypoint hands the key to the image's own user, as PostgreSQL demands.
const postgresEntrypoint = `chown postgres /server.pem && chmod 600 /server.pem && exec docker-entrypoint.sh "$@"`

// startContainer runs the server's official image. The reaper of
// testcontainers removes it if this process ends without Stop.
func (s *Server) startContainer(ctx context.Context, opts Options) error {
	certificate, err := selfSigned()
	if err != nil {
		return err
	}
	port := "3306/tcp"
	options := []testcontainers.ContainerCustomizer{
		testcontainers.WithEnv(map[string]string{"MYSQL_ROOT_PASSWORD": s.endpoint.password}), // MariaDB reads it too.
		testcontainers.WithCmd(append(mysqlFlags(opts), "--ssl-cert=/server.pem", "--ssl-key=/server.pem")...),
	}
	if s.Kind.IsPostgres() {
		port = "5432/tcp"
		cmd := []string{"postgres", "--ssl=on", "--ssl_cert_file=/server.pem", "--ssl_key_file=/server.pem"}
		for name, value := range postgresSettings(opts) {
			cmd = append(cmd, "--"+name+"="+value)
		}
		options = []testcontainers.ContainerCustomizer{
			testcontainers.WithEnv(map[string]string{"POSTGRES_PASSWORD": s.endpoint.password}),
			testcontainers.WithEntrypoint("sh", "-c", postgresEntrypoint, "sh"),
			testcontainers.WithCmd(cmd...),
		}
	}
	container, err := runContainer(ctx, kinds[s.Kind].image, append(options,
		testcontainers.WithFiles(testcontainers.ContainerFile{
			Reader: strings.NewReader(certificate), ContainerFilePath: "/server.pem", FileMode: 0o644,
		}),
		testcontainers.WithExposedPorts(port),
		testcontainers.WithWaitStrategy(wait.ForMappedPort(port)),
	))
	// A failed start can leave a container too.
	s.terminate = func() error { return testcontainers.TerminateContainer(container, testcontainers.StopTimeout(0)) }
	if err != nil {
		return fmt.Errorf("it is not installed and no container started; install it, start Docker, "+
			"or name a shared server in %s: %w", s.Kind.EnvVar(), err)
	}
	if s.endpoint.addr, err = container.PortEndpoint(ctx, port, ""); err != nil {
		return err
	}

	// The images initialise their data with TCP switched off, so the first login is to the final server.
	var lastPing error
	if err := poll(ctx, 100*time.Millisecond, func(ctx context.Context) (bool, error) {
		lastPing = s.endpoint.ping(ctx)
		return lastPing == nil, nil
	}); err != nil {
		return errors.Join(err, lastPing)
	}
	return nil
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
