package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/txbound/txbound/txn/driver"
)

// A tx is one attempt: a transaction on a connection, shared by the outermost
// unit and those nested in it.
//
// The connection has one user at a time. While units are healthy that is the
// statement in stmt. Otherwise it is whoever holds control, having first made
// sure that no statement can start (the frame has failed or returned) and ended
// the one in flight.
//
// Lock order: control, then Statement.mu, then mu; and telling, then mu.
type tx struct {
	call     *call
	conn     driver.Conn
	ctx      calm // for the driver
	root     Unit
	acquired time.Time

	control sync.Mutex
	telling sync.Mutex // held while a stuck callback is reported, so that the final report comes after

	mu       sync.Mutex // guards what follows, and the marked fields of each Unit
	top      *Unit      // the innermost open frame
	stmt     *Statement // in flight, or with results still to read
	hooks    []hook
	conflict bool   // the first failure of the root was a serialization failure or deadlock
	partial  *Error // set if a statement committed behind our back; outranks any other error
	once     onceState
	unfit    bool // the connection must not be used again
	released bool
	overdue  *time.Timer // once the root's context has ended: reports a stuck callback, or gives up on COMMIT

	opened     time.Time // when the first statement began
	inDatabase time.Duration
	open       time.Duration
	unwound    time.Duration
	connLost   bool
	cancelErr  error
}

// newTx returns the outermost unit of an attempt on conn.
func newTx(ctx context.Context, cancel context.CancelFunc, c *call, conn driver.Conn, now time.Time) *Unit {
	t := &tx{call: c, conn: conn, ctx: calm{c.ctx}, acquired: now}
	t.root = Unit{caller: c.ctx, ctx: ctx, cancel: cancel, tx: t, name: c.spec.Name, start: c.start, deadline: c.deadline}
	t.root.frame, t.top = &t.root, &t.root
	t.root.watch()
	return &t.root
}

// finish ends the attempt, whose callback came to err, and unless it is to be
// repeated concludes the call.
func (t *tx) finish(err error, mayRepeat bool) error {
	c, outcome := t.call, t.root.outcome
	if err == nil {
		outcome, err = t.commit()
		t.root.closeContext()
	} else {
		t.root.closeContext()
		t.root.unwind()
	}

	t.telling.Lock()
	t.mu.Lock()
	t.telling.Unlock()
	if t.overdue != nil {
		t.overdue.Stop()
	}
	if t.partial != nil {
		outcome, err = Partial, sealed(t.partial, err)
	} else if err != nil && t.cancelErr != nil && outcome != Unknown {
		err = fmt.Errorf("%w; the statement could not be stopped: %s", err, t.cancelErr.Error())
	}
	t.addTo(&c.report)
	conflict, once := t.conflict, t.once
	t.mu.Unlock()

	if outcome == Unknown && once.claim != nil {
		outcome, err = c.settle(once.claim, err)
	}
	c.again = mayRepeat && outcome == RolledBack && conflict && c.mayRetry(once.onlyReading)
	if !c.again {
		err = c.conclude(outcome, err)
	}
	t.runHooks(outcome)
	return err
}

// commit sends COMMIT and releases the connection. COMMIT is never cancelled; the
// root's watcher gives up on it at the deadline plus Grace.
func (t *tx) commit() (Outcome, error) {
	c := t.call
	sent := time.Now()
	known, err := t.sendCommit()
	now := time.Now()

	t.mu.Lock()
	t.inDatabase += now.Sub(sent)
	t.unfit = t.unfit || !known
	t.conflict = known && err != nil && c.engine.pool.Conflict(err)
	t.mu.Unlock()

	switch {
	case !known:
		t.release(now)
		return Unknown, c.error(PhaseCommit, sealed(ErrCommitUnknown, err))
	case err == nil:
		t.release(now)
		c.engine.load.record(c.spec.Name, now.Sub(t.acquired), now)
		return Committed, nil
	}
	t.root.unwind()
	if !now.Before(c.deadline) {
		return TimedOut, c.error(PhaseCommit, also(ErrTimeout, err))
	}
	return RolledBack, c.error(PhaseCommit, err)
}

// sendCommit may run the tracer of queued writes, before or after COMMIT. If that
// panics, the connection is given up and the outcome is reported as unknown.
func (t *tx) sendCommit() (known bool, err error) {
	returned := false
	defer func() {
		if !returned {
			t.kill()
			t.release(time.Now())
			t.root.closeContext()
			t.mu.Lock()
			t.addTo(&t.call.report)
			t.mu.Unlock()
			_ = t.call.conclude(Unknown, t.call.error(PhaseCommit, sealed(ErrCommitUnknown, errAbandoned)))
		}
	}()
	known, err = t.conn.Commit(&t.ctx)
	returned = true
	return known, err
}

// kill ends the connection, unless it is no longer ours.
func (t *tx) kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.released {
		t.unfit = true
		t.conn.Kill()
	}
}

// release gives the connection back. The transaction ended at closed.
func (t *tx) release(closed time.Time) {
	t.mu.Lock()
	t.released = true
	reuse := !t.unfit
	if !t.opened.IsZero() {
		t.open = closed.Sub(t.opened)
	}
	t.mu.Unlock()

	if !t.conn.Release(reuse) {
		t.mu.Lock()
		t.connLost = true
		t.mu.Unlock()
	}
}

// notePartial records err if the driver says by it that work was committed.
// The caller holds mu.
func (t *tx) notePartial(err error) {
	if t.partial == nil && errors.Is(err, ErrPartialCommit) {
		t.partial = t.root.error(err)
		t.root.fail(Partial, t.partial)
	}
}

// addTo adds the attempt's figures to r. The caller holds mu.
func (t *tx) addTo(r *Report) {
	r.Open += t.open
	r.InDatabase += t.inDatabase
	r.Unwind += t.unwound
	r.ConnLost = r.ConnLost || t.connLost
	if t.cancelErr != nil {
		r.CancelErr = t.cancelErr
	}
	if t.once.key != "" {
		r.Key = t.once.key
	}
}

// calm is a context that keeps another's values and never ends. Drivers close
// the connection when their context does.
type calm struct{ values context.Context }

func (*calm) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*calm) Done() <-chan struct{}       { return nil }
func (*calm) Err() error                  { return nil }
func (c *calm) Value(key any) any         { return c.values.Value(key) }
