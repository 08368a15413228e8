package mysqlx

import (
	"context"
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

// noteSleep marks the current statement if it calls SLEEP().
func (c *conn) noteSleep(query string) {
	// Looking for the usual spellings first is far quicker than the pattern.
	if c.server.mariadb && (strings.Contains(query, "LEEP") || strings.Contains(query, "leep")) && sleepCall.MatchString(query) {
		c.sleeping.Store(new(make(chan struct{})))
	}
}

// awaitTurnToSleep precedes sending the current statement.
func (c *conn) awaitTurnToSleep() {
	if c.sleeping.Load() == nil {
		return
	}
	g := &c.pool.sleepers
	select {
	case g.turn <- struct{}{}:
		g.lastStart = time.Now()
		<-g.turn
	case <-c.life.Done():
	}
}

// interrupt calls kill for a statement that sleeps, unless that ends first and closes awake.
func (g *sleepGate) interrupt(ctx context.Context, awake <-chan struct{}, kill func() error) error {
	var overdue <-chan time.Time // at a distance the queue is slow, and must not cost the connection
	if deadline, ok := ctx.Deadline(); ok {
		overdue = time.After(time.Until(deadline) / 2)
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-awake:
		return nil
	case <-overdue:
		return kill()
	}
	time.Sleep(time.Until(g.lastStart.Add(timeToFallAsleep)))
	err := kill()
	select {
	case <-awake:
	case <-time.After(timeToWake):
	}
	return err
}
