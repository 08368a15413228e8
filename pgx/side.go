package pgxtx

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A sidePool serves health checks and look-ups of lock waits, which must work when
// the main pool is full. It is made on first use.
type sidePool struct {
	config *pgxpool.Config // of the main pool
	warm   bool            // keep a connection ready

	mu     sync.Mutex
	pool   *pgxpool.Pool
	closed bool
}

func (s *sidePool) open() (_ *pgxpool.Pool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errors.New("pgxtx: the DB is closed")
	case s.pool != nil:
		return s.pool, nil
	}
	const most = 2
	var least int32
	if s.warm {
		least = 1
	}
	if s.config.New2Options != nil {
		options := s.config.New2Options.Copy()
		options.MaxConns, options.MinConns, options.MinIdleConns = most, &least, new(int32)
		s.pool, err = pgxpool.New2(context.Background(), s.config.ConnString(), options)
		return s.pool, err
	}
	config := s.config.Copy()
	config.MaxConns, config.MinConns, config.MinIdleConns = most, least, 0
	s.pool, err = pgxpool.NewWithConfig(context.Background(), config)
	return s.pool, err
}

func (s *sidePool) ping(ctx context.Context) error {
	pool, err := s.open()
	if err != nil {
		return err
	}
	return pool.Ping(ctx)
}

func (s *sidePool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.pool != nil {
		s.pool.Close()
	}
}

// Ping checks that the server answers. If every connection of the pool is in use it
// opens another, so a health check does not queue behind units.
func (db *DB) Ping(ctx context.Context) error {
	return db.engine.Ping(ctx, db.pool.Ping, db.lender.side.ping)
}
