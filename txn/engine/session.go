package engine

import (
	"fmt"
	"sync"

	"github.com/txbound/txbound/txn"
)

// A session keeps one connection between units, for a sql.Conn. A nil session
// keeps nothing.
type session struct {
	mu    sync.Mutex
	conn  Conn // set only in sessionIdle
	state sessionState
}

type sessionState uint8

const (
	sessionNone sessionState = iota // its next unit takes a connection from the pool
	sessionIdle
	sessionInUse
	sessionLost
)

// WithSession returns an engine whose outermost units all run on one connection,
// from the first of them until [Engine.EndSession]. They must not overlap.
func (e *Engine) WithSession() *Engine {
	pinned := *e
	pinned.session = new(session)
	return &pinned
}

// EndSession gives back the connection that an engine from [Engine.WithSession]
// has kept. Its next unit starts another session.
func (e *Engine) EndSession() { e.session.end(e.work) }

func (s *session) end(w *work) {
	s.mu.Lock()
	if s.state != sessionNone {
		w.forget(s)
	}
	conn := s.conn
	s.conn, s.state = nil, sessionNone
	s.mu.Unlock()
	if conn != nil {
		conn.Release(true)
	}
}

// take returns the session's connection, if it has one.
func (s *session) take() (conn Conn, err error) {
	if s == nil {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.state {
	case sessionIdle:
		conn, s.conn, s.state = s.conn, nil, sessionInUse
	case sessionInUse:
		err = busy("this sql.Conn has rows open")
	case sessionLost:
		// Going on with a new connection would silently drop its locks and settings.
		err = fmt.Errorf("%w: the session of this sql.Conn was lost; close it and take another", txn.ErrUnavailable)
	}
	return conn, err
}

// giveBack returns conn to the engine's session or else to the pool, and reports
// whether it stays open. A unit that was stopped starts no session, because its
// owner may be stuck and would hold the connection for good.
func (e *Engine) giveBack(conn Conn, reuse, stopped bool) (kept bool) {
	if s := e.session; s != nil {
		s.mu.Lock()
		wanted := s.state == sessionInUse || s.state == sessionNone && !stopped
		if kept = wanted && reuse && conn.Idle() && e.work.remember(s); kept {
			s.conn, s.state = conn, sessionIdle
		} else if s.state == sessionInUse {
			s.state = sessionLost
		}
		s.mu.Unlock()
	}
	return kept || conn.Release(reuse)
}
