package pgxtx

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// savepoints are the changes to a transaction's savepoints that wait for the next
// prelude. Each stays here until the server has made it.
type savepoints struct {
	toRelease string
	toSet     []string // after that, outermost first
	missed    bool     // the transaction failed before they were set, so they cannot save it
}

var errMissedSavepoint = errors.New("the transaction failed before the savepoint was set")

func (s *savepoints) addTo(f *prelude) {
	if s.toRelease != "" {
		f.commandAs(stepRelease, "RELEASE SAVEPOINT ", s.toRelease)
	}
	for _, name := range s.toSet {
		f.commandAs(stepSavepoint, "SAVEPOINT ", name)
	}
}

// noteDone takes out what the server has done of f.
func (s *savepoints) noteDone(f *prelude) {
	set := 0
	for _, step := range f.steps[:min(f.done, len(f.steps))] {
		switch step {
		case stepRelease:
			s.toRelease = ""
		case stepSavepoint:
			set++
		}
	}
	s.toSet = slices.Delete(s.toSet, 0, set)
	s.missed = s.missed || f.failed && len(s.toSet) > 0
}

// end forgets a savepoint and those inside it, and reports whether the server has it.
func (s *savepoints) end(name string) (wasSet bool) {
	i := slices.Index(s.toSet, name)
	if s.toSet = s.toSet[:max(i, 0)]; i < 0 {
		s.toRelease = name // which takes with it any inside it
	}
	return i < 0
}

// Savepoint sends nothing unless writes are queued, whose failure is the outer unit's.
func (c *conn) Savepoint(ctx context.Context, deadline time.Time, name string) error {
	if err := c.Flush(ctx, deadline); err != nil {
		return err
	}
	c.savepoints.toSet = append(c.savepoints.toSet, name)
	return nil
}

func (c *conn) ReleaseSavepoint(name string) { c.savepoints.end(name) }

func (c *conn) RollbackTo(ctx context.Context, name string) error {
	c.queue.clear()
	switch {
	case c.pg.IsClosed():
		return pgconn.ErrConnClosed
	case c.savepoints.missed: // an earlier savepoint may still have the name
		return errMissedSavepoint
	case !c.savepoints.end(name):
		return nil
	}
	c.forgetLimits()
	c.prepared.closeEvicted(&c.prelude)
	c.prelude.command("ROLLBACK TO SAVEPOINT ", name)
	return c.roundTrip(ctx)
}
