package testsupport

import (
	"context"
	"fmt"
	"strings"

	"github.com/txbound/txbound/internal/testcert"
	"github.com/txbound/txbound/testsupport/internal/container"
)

// postgresSetUp is run by the image as its own user, after initdb and before the
// final start. PostgreSQL demands a key that only that user can read.
const postgresSetUp = `install -m 600 /server.pem "$PGDATA/server.pem"
cat /settings.conf >> "$PGDATA/postgresql.conf"
`

// startContainer runs the server's official image, set up like an installed server.
func (s *Server) startContainer(ctx context.Context, opts Options) error {
	if container.Start == nil {
		return fmt.Errorf("it is not installed; install it, name a shared server in %s, "+
			`or import _ "github.com/txbound/txbound/testsupport/containers" to run it in Docker`, s.Kind.EnvVar())
	}
	certificate, err := testcert.SelfSigned()
	if err != nil {
		return err
	}
	req := container.Request{
		Image: kinds[s.Kind].image,
		Files: map[string]string{"/server.pem": certificate},
		Ping:  func(ctx context.Context, addr string) error { return s.endpoint.at(addr).ping(ctx) },
	}
	if s.Kind.IsPostgres() {
		req.Port = "5432/tcp"
		req.Env = map[string]string{"POSTGRES_PASSWORD": s.endpoint.password, "POSTGRES_INITDB_ARGS": strings.Join(initdbFlags, " ")}
		req.Files["/settings.conf"] = postgresConf(opts)
		req.Files["/docker-entrypoint-initdb.d/txbound.sh"] = postgresSetUp
	} else {
		req.Port = "3306/tcp"
		// MariaDB's image reads these too. Time zone tables are slow to load, and installed servers have none.
		req.Env = map[string]string{"MYSQL_ROOT_PASSWORD": s.endpoint.password, "MYSQL_INITDB_SKIP_TZINFO": "1"}
		req.Args = append(mysqlFlags(opts), "--ssl-cert=/server.pem", "--ssl-key=/server.pem")
	}
	if s.endpoint.addr, s.terminate, err = container.Start(ctx, req); err != nil {
		return fmt.Errorf("it is not installed and its container did not start; install it, start Docker, "+
			"or name a shared server in %s: %w", s.Kind.EnvVar(), err)
	}
	return nil
}
