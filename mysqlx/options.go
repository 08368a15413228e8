package mysqlx

import (
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/txbound/txbound/internal/mysqlurl"
)

// An Option changes how [Open] and [New] set up a DB.
type Option func(*settings) error

type settings struct {
	poolSize int
	kill     driver.Connector // nil: never send KILL
}

const defaultPoolSize = 16

func applyOptions(c driver.Connector, options []Option) (settings, error) {
	s := settings{poolSize: defaultPoolSize, kill: c}
	for _, apply := range options {
		if apply == nil {
			return s, errors.New("mysqlx: an option is nil")
		}
		if err := apply(&s); err != nil {
			return s, err
		}
	}
	return s, nil
}

// WithPoolSize sets how many connections units may use at once. The default is
// 16. Up to two more are opened for KILL.
func WithPoolSize(n int) Option {
	return func(s *settings) error {
		if n < 1 {
			return fmt.Errorf("mysqlx: the pool size must be at least 1, not %d", n)
		}
		s.poolSize = n
		return nil
	}
}

// WithKillDSN sends KILL from another account on the same server. With
// CONNECTION_ADMIN (on MariaDB, CONNECTION ADMIN) it can also stop a statement
// that is inside a trigger or routine defined by a third account.
func WithKillDSN(dsn string) Option {
	return func(s *settings) (err error) {
		s.kill, err = connectorFor(dsn)
		return err
	}
}

// WithKillConnector is [WithKillDSN] for a connector.
func WithKillConnector(c driver.Connector) Option {
	return func(s *settings) error {
		if s.kill = c; c == nil {
			return errors.New("mysqlx: the KILL connector is nil")
		}
		return nil
	}
}

// WithoutKill never sends KILL and takes no named lock, for clusters and
// proxies that do not allow them. Outcomes stay true, but a statement that the
// server's own limits do not stop runs on, and costs its connection after Grace.
func WithoutKill() Option {
	return func(s *settings) error {
		s.kill = nil
		return nil
	}
}

func connectorFor(dsn string) (driver.Connector, error) {
	cfg, err := mysqlurl.Parse(dsn)
	if err != nil {
		return nil, fmt.Errorf("mysqlx: %w", err)
	}
	return mysql.NewConnector(cfg)
}
