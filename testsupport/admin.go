package testsupport

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// exec runs statements as the server's administrator, until one fails.
func (s *Server) exec(ctx context.Context, statements ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.endpoint.withAdmin(func(db *sql.DB) error {
		for _, statement := range statements {
			if _, err := db.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}

// value runs a query for one value as the server's administrator.
func (s *Server) value(ctx context.Context, query string) (v string, err error) {
	err = s.endpoint.withAdmin(func(db *sql.DB) error { return db.QueryRowContext(ctx, query).Scan(&v) })
	return v, err
}

// awaitValue repeats a query, which may fail for a while, until it gives want.
func (s *Server) awaitValue(ctx context.Context, query, want string) error {
	var last error
	err := poll(ctx, 20*time.Millisecond, func(ctx context.Context) (bool, error) {
		got, err := s.value(ctx, query)
		if ctx.Err() == nil {
			last = errors.Join(fmt.Errorf("%s gave %q, not %q", query, got, want), err)
		}
		return err == nil && got == want, nil
	})
	if err != nil {
		return s.daemon.failure(s.daemon.argv[0], errors.Join(err, last))
	}
	return nil
}
