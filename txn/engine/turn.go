package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/txbound/txbound/txn"
)

// A Bufferer is results that can move out of the way of another statement.
type Bufferer interface {
	io.Closer

	// Buffer reads what is left of the results into memory, the current row
	// included, or returns [ErrBufferFull] once that takes more than limit bytes.
	// Close follows. From then on [Statement.Read] reports that the statement has
	// ended, and if it gives no error the adapter serves its reader from memory.
	Buffer(limit int) error
}

// ErrBufferFull is what [Bufferer.Buffer] returns past its limit.
var ErrBufferFull = busy(fmt.Sprintf("a statement was sent while rows were open, and more than %d MiB of them are unread; "+
	"read or close them first", txn.MaxBufferedBytes>>20))

// takeTurn makes st the connection's user, once the statement before it has
// ended, or returns why it cannot be.
func (st *Statement) takeTurn() error {
	u, a := st.unit, st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	for now := st.start; ; now = time.Now() {
		if u.returned {
			return txn.ErrUnitDone
		}
		if st.stopIfExpired(now); u.frame.state != running && !st.recovers() {
			return u.frame.cause
		}
		if a.stmt == nil && !a.rollingBack() {
			st.start, st.recovering = now, u.frame.state == failed
			break
		}
		if before := a.stmt; before != nil && before.state == open {
			before.state = buffering
			go before.makeWay()
		}
		a.changed.Wait()
	}
	if err := u.enterOpenFrames(); err != nil {
		u.fail(NoFault, err)
		return u.frame.cause
	}
	if a.toRelease != nil {
		a.conn.ReleaseSavepoint(a.toRelease.savepoint())
		a.toRelease = nil
	}
	a.statements++
	a.stmt, a.firstStatement = st, cmp.Or(a.firstStatement, st.start)
	a.watchLocks(st)
	return nil
}

// recovers reports whether st is the user's own ROLLBACK TO, which may undo the
// statement that failed its frame. The caller holds attempt.mu.
func (st *Statement) recovers() bool {
	a, f := st.unit.attempt, st.unit.frame
	return f.state == failed && f.origin == fromStatement && f == a.top && a.stmt == nil && a.conn.RollsBackTo(st.sql)
}

// enterOpenFrames lets u send a statement while frames are open inside its own,
// if they are an ORM's or a pgx.Tx's: a hook that the ORM calls has only u's context.
// The statement then runs in those frames. The caller holds attempt.mu.
func (u *Unit) enterOpenFrames() error {
	for f := u.attempt.top; f != u.frame; f = f.outer {
		if f.unit.kind == callbackUnit {
			return busy("a savepoint unit is open; use the context of its callback")
		}
		if f.cause != nil {
			return busy("a transaction begun inside the unit has failed; roll it back first")
		}
	}
	for f := u.attempt.top; f != u.frame; f = f.outer {
		if f.guest == nil || u.frame.level < f.guest.level {
			f.guest = u.frame
		}
	}
	return nil
}

// makeWay ends a statement that has results open, so that another can run.
func (st *Statement) makeWay() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.putAway(func() error {
		err := st.buffer()
		if a, f := st.unit.attempt, st.unit.frame; errors.Is(err, txn.ErrBusy) {
			// The rest may be endless, so have it cancelled rather than read.
			a.mu.Lock()
			defer a.mu.Unlock()
			st.unit.fail(NoFault, err)
			go f.rollBack()
		}
		return err
	})
}

func (st *Statement) buffer() error {
	if b, ok := st.results.(Bufferer); ok {
		return b.Buffer(txn.MaxBufferedBytes)
	}
	return busy("another statement has results open that cannot be put aside; close them first")
}

// Fail fails the statement's unit, if that is still running, for an error that is
// not the connection's, such as one in decoding a row that was buffered.
func (st *Statement) Fail(err error) {
	u := st.unit
	u.attempt.mu.Lock()
	defer u.attempt.mu.Unlock()
	if !u.returned {
		u.fail(NoFault, ignored(err))
	}
}

// skipFor is how long [Statement.Skip] reads rows that nobody wants.
const skipFor = 20 * time.Millisecond

// Skip is [Statement.Close] for a reader who has left rows unread. It calls next
// for each of them, but not for long: what is left stays open. The engine cancels
// it if the unit fails, and otherwise closes it ahead of the next statement or COMMIT.
func (st *Statement) Skip(next func() (more bool, err error)) error {
	var began time.Time
	for {
		if open, err := st.Read(next); !open {
			return err
		}
		if began.IsZero() {
			began = time.Now()
		} else if !st.Autocommit() && time.Since(began) > skipFor {
			st.markSkipped()
			return nil
		}
	}
}

// markSkipped keeps the end of the statement's own context from stopping the unit.
// To its reader the statement is over, and a deferred cancel usually comes next.
func (st *Statement) markSkipped() {
	a := st.unit.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stmt == st {
		st.stopIfExpired(time.Now())
	}
	st.skipped = true
}
