package mysqlx

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"
)

// All of MariaDB's SLEEP() calls share one mutex. If KILL finds that mutex taken, it
// wakes its target anyway and keeps trying for two seconds, and the target then
// holds the mutex while it waits for KILL. Every other SLEEP() stalls meanwhile,
// with its locks held, and each KILL of those stalls for two seconds more. No other
// kind of wait does this.
//
// A session takes the mutex as its SLEEP() starts and as it wakes. So a sleepGate
// lets those moments pass before KILL goes, and lets one KILL go at a time. It
// cannot know of other processes' statements, or of one that wakes by itself.
type sleepGate struct {
	turn      chan struct{} // holds a value while it is somebody's turn
	lastStart time.Time     // of a statement that sleeps; guarded by turn
}

const (
	timeToFallAsleep = 3 * time.Millisecond
	timeToWake       = 20 * time.Millisecond
)

var sleepCall = regexp.MustCompile(`(?i)\bsleep\s*\(`)

// A sleeper is a statement that calls SLEEP().
type sleeper struct {
	stopping chan struct{} // gets a value when the engine wants it stopped
	awake    chan struct{} // closed when it has ended
}

// noteSleep marks the current statement if it calls SLEEP().
func (c *conn) noteSleep(query string) {
	// Looking for the usual spellings first is far quicker than the pattern.
	if c.server.mariadb && (strings.Contains(query, "LEEP") || strings.Contains(query, "leep")) && sleepCall.MatchString(query) {
		c.sleeping.Store(&sleeper{stopping: make(chan struct{}, 1), awake: make(chan struct{})})
	}
}

var errNotSent = errors.New("mysqlx: the statement was stopped before it was sent")

// awaitTurnToSleep precedes sending the current statement.
func (c *conn) awaitTurnToSleep() error {
	s, g := c.sleeping.Load(), &c.pool.sleepers
	if s == nil {
		return nil
	}
	select {
	case g.turn <- struct{}{}:
		g.lastStart = time.Now()
		<-g.turn
		return nil
	case <-s.stopping: // its own KILL may have the turn, and be waiting for it to end
		return errNotSent
	}
}

// interrupt calls kill for s, unless that ends first.
func (g *sleepGate) interrupt(ctx context.Context, s *sleeper, kill func() error) error {
	select {
	case s.stopping <- struct{}{}:
	default:
	}
	var overdue <-chan time.Time // at a distance the queue is slow, and must not cost the connection
	if deadline, ok := ctx.Deadline(); ok {
		overdue = time.After(time.Until(deadline) / 2)
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-s.awake:
		return nil
	case <-overdue:
		return kill()
	}
	time.Sleep(time.Until(g.lastStart.Add(timeToFallAsleep)))
	err := kill()
	select {
	case <-s.awake:
	case <-time.After(timeToWake):
	}
	return err
}
