package mysqlx

import (
	"context"
	"crypto/rand"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/txbound/txbound/internal/sqlscan"
)

// driverConn is all that the driver's connection offers database/sql.
type driverConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// A session is a physical connection. To database/sql it is the driver's own.
type session struct {
	driverConn
	server   server
	dialect  sqlscan.Dialect
	misread  bool // quotes may end elsewhere than the scanner thinks
	prepared *simplelru.LRU[preparedKey, kept]

	// What statements have outdated since the last catchUp.
	stalePrepared, staleMode bool

	killer *killer
	token  string // the named lock by which KILL finds this connection

	life context.Context // the driver closes the connection when this ends
	end  context.CancelFunc
}

// A connector makes sessions.
type connector struct {
	driver.Connector
	killer *killer
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	raw, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	inner, ok := raw.(driverConn)
	if !ok {
		_ = raw.Close()
		return nil, fmt.Errorf("mysqlx: the connector's %T lacks methods of go-sql-driver/mysql's connection", raw)
	}
	s := &session{driverConn: inner, killer: c.killer, token: "txbound_" + rand.Text()}
	s.life, s.end = context.WithCancel(context.Background())
	if err = s.inspect(ctx); err == nil {
		s.prepared, err = simplelru.NewLRU(s.server.preparedShare(), func(_ preparedKey, stmt kept) { _ = stmt.Close() })
	}
	if err == nil && s.killer != nil {
		err = s.lock(ctx)
		s.killer.warm(ctx)
	}
	if err != nil {
		_ = inner.Close()
		return nil, fmt.Errorf("mysqlx: setting up a connection: %w", err)
	}
	return s, nil
}

// lock takes the session's named lock. Each transaction takes it again if it
// has been released, as by RELEASE_ALL_LOCKS.
func (s *session) lock(ctx context.Context) error {
	take := fmt.Sprintf("IFNULL(IS_USED_LOCK('%s'), GET_LOCK('%[1]s', 0))", s.token)
	s.server.begin += ", @txbound_lock=" + take
	s.server.restore += ", @txbound_lock=NULL"
	_, err := s.driverConn.ExecContext(ctx, "DO "+take, nil)
	if number(err) != 0 {
		return fmt.Errorf("taking the named lock that KILL needs (if the server has none, use WithoutKill): %w", err)
	}
	return err
}

// IsValid tells database/sql to discard a session that was ended.
func (s *session) IsValid() bool { return s.life.Err() == nil && s.driverConn.IsValid() }

var errEnded = errors.New("mysqlx: the connection was closed because the server did not answer in time")

// explain keeps the end of the session's life from passing for a cancellation
// by the caller.
func (s *session) explain(err error) error {
	if err != nil && s.life.Err() != nil && errors.Is(err, context.Canceled) {
		return errEnded
	}
	return err
}

// show returns the rows of a SHOW statement, by lower-case name.
func (s *session) show(ctx context.Context, query string) (map[string]string, error) {
	rows, err := s.driverConn.QueryContext(ctx, query, nil)
	if err != nil {
		return nil, s.explain(err)
	}
	defer func() { _ = rows.Close() }()
	values := make(map[string]string)
	for row := make([]driver.Value, 2); ; {
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, s.explain(err)
		}
		values[strings.ToLower(fmt.Sprintf("%s", row[0]))] = fmt.Sprintf("%s", row[1])
	}
}
