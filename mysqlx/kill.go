package mysqlx

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/txbound/txbound/txn/engine"
)

// A target says how KILL finds a session.
//
// Ids repeat across servers and restarts, so one could name a stranger. KILL
// therefore goes by a named lock with a random name, which the session holds.
// Where the server has no named locks it goes by the id, and only after checking
// that it has reached the same server and that this has not restarted.
type target struct {
	node      string // tells its server from others behind the same address
	roundTrip time.Duration

	lock string

	id          int64
	serverStart time.Time
}

// nodeVariables are those that differ between the servers behind one balancer.
const nodeVariables = `'hostname', 'port', 'datadir', 'server_uuid', 'server_uid'`

func nodeName(vars map[string]string) string {
	return strings.Join([]string{vars["hostname"], vars["port"], vars["datadir"], vars["server_uuid"], vars["server_uid"]}, " ")
}

// serverStart returns when the server started, by our clock, to within a second or so.
func (c driverConn) serverStart(ctx context.Context) (time.Time, error) {
	asked := time.Now()
	status, err := c.readPairs(ctx, "SHOW GLOBAL STATUS LIKE 'Uptime'")
	return asked.Add(-time.Duration(integer(status["uptime"])) * time.Second), err
}

var errOtherNode = errors.New("KILL reached another server than the statement's")

// kill sends verb, which is KILL QUERY or KILL CONNECTION. It returns nil once the
// server has acted on it, or has shown that the session is gone.
func (k *killer) kill(ctx context.Context, verb string, t target) error {
	return k.withSide(ctx, t.node, func(side *sideConn) error {
		// A connection that has been idle may have gone silent. So if the reply is
		// late, KILL goes again on a new one. The first may still arrive, and gets as
		// long again to be answered, since only that lets the target be used again.
		patience := 200*time.Millisecond + 3*t.roundTrip
		first, giveUp := context.WithCancel(ctx)
		defer giveUp()
		second := make(chan error, 1)
		late := time.AfterFunc(patience, func() {
			k.dropIdle()
			err := k.withSide(first, t.node, func(side *sideConn) error { return side.kill(ctx, verb, t) })
			if err == nil || errors.Is(err, errOtherNode) {
				time.AfterFunc(patience, giveUp)
			}
			second <- err
		})
		err := side.kill(first, verb, t)
		if !late.Stop() {
			giveUp()
			if secondErr := <-second; errors.Is(secondErr, engine.ErrCancelInDoubt) {
				return secondErr
			}
		}
		return err
	})
}

// kill sends one KILL. After the server's reply, that can hit nothing.
func (s *sideConn) kill(ctx context.Context, verb string, t target) error {
	who := "IS_USED_LOCK('" + t.lock + "')"
	if t.lock == "" {
		if restarted, err := s.checkRestart(ctx, t); restarted || err != nil {
			return err
		}
		who = strconv.FormatInt(t.id, 10)
	}
	err := s.exec(ctx, verb+" "+who)
	switch n := number(err); {
	case err == nil:
		s.node = t.node
		return nil
	case n == errNoSuchThread:
		return s.checkNode(ctx, t.node)
	case n == errKillDenied:
		return fmt.Errorf("KILL was refused, as it is inside a trigger or routine of another account; "+
			"give mysqlx.WithKillDSN an account with CONNECTION_ADMIN: %w", err)
	}
	s.broken = true
	if number(err) != 0 || errors.Is(err, driver.ErrBadConn) {
		return fmt.Errorf("sending KILL: %w", err)
	}
	return fmt.Errorf("%w: %w", engine.ErrCancelInDoubt, err)
}

// checkNode returns nil if s leads to node.
func (s *sideConn) checkNode(ctx context.Context, node string) error {
	if s.node == "" {
		vars, err := s.readPairs(ctx, "SHOW SESSION VARIABLES WHERE Variable_name IN ("+nodeVariables+")")
		if s.broken = err != nil; s.broken {
			return fmt.Errorf("asking which server KILL has reached: %w", err)
		}
		s.node = nodeName(vars)
	}
	if s.node != node {
		return errOtherNode
	}
	return nil
}

// checkRestart reports whether t's server has restarted since t connected.
func (s *sideConn) checkRestart(ctx context.Context, t target) (bool, error) {
	if err := s.checkNode(ctx, t.node); err != nil {
		return false, err
	}
	start, err := s.serverStart(ctx)
	if s.broken = err != nil; s.broken {
		return false, fmt.Errorf("asking whether the server has restarted: %w", err)
	}
	return start.Sub(t.serverStart) > 2*time.Second+t.roundTrip, nil
}

const (
	// followUpLimit is how long a session is followed up with no word from its server.
	followUpLimit = 5 * time.Minute
	longestPause  = 2 * time.Second
)

// followUp ends a session in the background, trying until it is gone or the killer
// is closed. Each try may take grace.
func (k *killer) followUp(t target, grace time.Duration) {
	k.spawn(func() {
		lastSeen := time.Now()
		for pause := 10 * time.Millisecond; time.Since(lastSeen) < followUpLimit; pause = min(2*pause, longestPause) {
			ctx, cancel := context.WithTimeout(context.Background(), grace+8*t.roundTrip)
			err := k.kill(ctx, "KILL CONNECTION", t)
			cancel()
			if err == nil || k.life.Err() != nil {
				return
			}
			if number(err) == errKillDenied {
				lastSeen = time.Now()
			}
			select {
			case <-time.After(pause):
			case <-k.life.Done(): // one last try
			}
		}
	})
}
