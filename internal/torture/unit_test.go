package torture

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/txbound/txbound/txn"
)

// An answer is what a caller was told.
type answer uint8

const (
	unrecorded answer = iota // its process was killed first
	succeeded
	failed
	unknown
)

// A record is what the caller of one unit knows afterwards.
type record struct {
	ID      int64
	Shape   shape // as it ran
	Answer  answer
	Outcome txn.Outcome
	Err     string
	Retried bool
	Lost    bool  // it got ErrUnavailable, and lost a connection
	Refused bool  // it found the database unavailable or closed, and never had a connection
	Legs    legs  // what the last attempt meant to commit
	Result  int64 // the unit whose work a nil stands for: this one, unless Once found the key taken

	Violations []violation // those that need no database to see
}

// A teller carries out one plan and watches how the library treats it.
type teller struct {
	plan
	*client
	record
	caller context.Context
	leave  context.CancelFunc
	report txn.Report
	timers []*time.Timer

	runs     int     // of the outermost callback
	hooks    []*hook // of every run
	ignoring legs    // the steps, among Legs, that went on after a failure
	late     bool    // the last run returned when the unit was already stopped
	stuck    bool    // it was reported as stuck, so Shutdown does not wait for it
}

// A hook counts the calls of the two hooks that one run of one step registered.
type hook struct{ run, step, commits, rollbacks int }

type tellerKey struct{}

func observe(ctx context.Context, r txn.Report) {
	if t, ok := ctx.Value(tellerKey{}).(*teller); ok && r.Outcome == txn.Stuck {
		t.stuck = true
	} else if ok {
		t.report = r
	}
}

var (
	errRefused  = errors.New("the step refused")
	errPanicked = errors.New("the step panicked")
)

// perform runs p as an outermost unit.
func (c *client) perform(p plan) record {
	if !c.has(p.shape) {
		p.shape = plain
	}
	t := &teller{plan: p, client: c, record: record{ID: p.id, Shape: p.shape}}
	t.caller, t.leave = context.WithCancel(context.WithValue(context.WithValue(context.Background(), tenantKey{}, p.id), tellerKey{}, t))
	defer t.leave()
	if root := p.steps[0]; root.trouble == leavesAnyTime {
		t.leaveAfter(root.leave)
	}
	err := t.call()
	for _, timer := range t.timers {
		timer.Stop()
	}

	t.Answer, t.Outcome, t.Retried = succeeded, t.report.Outcome, t.report.Attempts > 1
	if err != nil {
		t.Answer, t.Err = failed, err.Error()
	}
	if errors.Is(err, txn.ErrCommitUnknown) {
		t.Answer = unknown
	}
	t.Lost = errors.Is(err, txn.ErrUnavailable) && t.report.ConnLost
	t.Refused = (errors.Is(err, txn.ErrUnavailable) || isClosedDB(err)) && t.report.Attempts == 0
	t.checkAnswer(err)
	t.checkHooks()
	return t.record
}

func (t *teller) call() (err error) {
	if t.shape.autocommits() {
		return t.transferAlone()
	}
	defer func() {
		if p := recover(); p == any(errPanicked) {
			err = errPanicked
		} else if p != nil {
			panic(p)
		}
	}()
	work := func(ctx context.Context) (int64, error) {
		t.runs++
		t.Legs, t.ignoring, t.late = 0, 0, false
		err := t.inSession(ctx, func() error { return t.transfer(ctx, 0) })
		t.late = t.stopped(ctx)
		return t.id, err
	}
	switch t.shape {
	case once:
		t.Result, err = txn.Once(t.caller, t.Runner, t.steps[0].spec, t.key(), work)
	case pgxTx:
		t.Result, err = txn.Get(t.caller, t.oldCode, t.steps[0].spec, work)
	default:
		t.Result, err = txn.Get(t.caller, t.Runner, t.steps[0].spec, work)
	}
	return err
}

// transfer is the callback of step i.
func (t *teller) transfer(ctx context.Context, i int) error {
	s, h := t.steps[i], &hook{run: t.runs, step: i}
	t.hooks, t.Legs = append(t.hooks, h), t.Legs|legsOf(i)
	if err := errors.Join(
		txn.AfterCommit(ctx, func(context.Context) { t.countHook(&h.commits) }),
		txn.AfterRollback(ctx, func(context.Context) { t.countHook(&h.rollbacks) }),
	); err != nil {
		return err
	}

	debit, credit := t.entries(i)
	if t.brief() && t.id%4 != 0 { // most save a round trip, or a million would take too long
		return t.write(ctx, debit, credit)
	}
	if err := t.write(ctx, debit); err != nil {
		return err
	}
	if s.trouble == ignoresFailure {
		_ = t.write(ctx, debit) // a duplicate key
		t.ignoring |= legsOf(i)
		return nil
	}
	if err := t.misbehave(ctx, s); err != nil {
		return err
	}
	if i+1 < len(t.steps) {
		switch err := t.nest(ctx, i+1); {
		case err == nil:
		case t.steps[i+1].spec.Nest == txn.Savepoint:
			t.Legs, t.ignoring = t.Legs.before(i+1), t.ignoring.before(i+1)
		case s.ignoresInner:
			t.ignoring |= legsOf(i)
			return nil
		default:
			return err
		}
	}
	if err := t.write(ctx, credit); err != nil {
		return err
	}
	t.finish(ctx, s)
	return nil
}

// finish is the last that a step does before the library may commit it.
func (t *teller) finish(ctx context.Context, s step) {
	switch s.trouble {
	case leavesAtTheEnd:
		t.leave()
	case overrunsTheTime:
		deadline, _ := ctx.Deadline()
		time.Sleep(time.Until(deadline))
	}
}

// transferAlone makes the whole transfer in one autocommitted statement.
func (t *teller) transferAlone() error {
	t.Legs, t.Result = legsOf(0), t.id
	ctx, s := t.caller, t.steps[0]
	limit := s.spec.Timeout.Round(time.Millisecond) // each distinct limit keeps a sql.DB
	var stall time.Duration
	switch s.trouble {
	case leavesInSQL:
		t.leaveAfter(s.leave)
		fallthrough
	case stallsInSQL:
		stall = s.stall
	case overrunsTheTime: // the deadline is the caller's own, which database/sql watches too
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit+margin)
		defer cancel()
		limit = 0
	}

	if t.shape == sqlTx {
		return t.inSQLTx(ctx, limit, stall)
	}
	args := append(values(t.entries(0)), stall.Seconds())
	if t.shape == pinned {
		return t.onPinnedConn(ctx, limit, func(q querier) error { return q.exec(ctx, t.aloneSQL, args...) })
	}
	q, throughSQL := t.autocommit(limit)
	if t.shape.usesSQL() {
		q = throughSQL
	}
	query := t.aloneSQL + " RETURNING unit"
	if t.shape.selects() {
		query = t.selectSQL
	} else if !t.shape.scans() {
		return q.exec(ctx, t.aloneSQL, args...)
	}
	return q.scan(ctx, onScan(func() {
		if t.finish(ctx, s); ctx.Err() != nil {
			time.Sleep(s.leave) // so that whatever watches ctx may get to the rows first
		}
	}), query, args...)
}

// onScan is a destination that runs between the reading of a row and the closing of its rows.
type onScan func()

func (f onScan) Scan(any) error {
	f()
	return nil
}

func (t *teller) nest(ctx context.Context, i int) error {
	err := t.RunInTx(ctx, t.steps[i].spec, func(ctx context.Context) error { return t.transfer(ctx, i) })
	t.checkInterruption(err)
	return err
}

func (t *teller) misbehave(ctx context.Context, s step) error {
	switch s.trouble {
	case refuses:
		return errRefused
	case panics:
		panic(errPanicked)
	case stallsInGo:
		time.Sleep(s.stall)
	case leavesAnyTime:
		t.leaveAfter(s.leave)
	case leavesInSQL:
		t.leaveAfter(s.leave)
		fallthrough
	case stallsInSQL:
		var interrupted bool
		err := t.scan(ctx, &interrupted, t.sleepSQL, s.stall.Seconds())
		t.checkStatement(ctx, interrupted || isInterruption(err), err)
		return err
	}
	return nil
}

func (t *teller) write(ctx context.Context, entries ...entry) error {
	err := t.post(ctx, t.shape, entries)
	t.checkStatement(ctx, isInterruption(err), err)
	return err
}

func (t *teller) leaveAfter(d time.Duration) { t.timers = append(t.timers, time.AfterFunc(d, t.leave)) }

// stopped goes by the caller and the clock, not by what the library has noticed.
func (t *teller) stopped(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return t.caller.Err() != nil || !time.Now().Before(deadline)
}

func (t *teller) violate(c check, format string, args ...any) {
	t.Violations = append(t.Violations, violation{c, fmt.Sprintf(format, args...)})
}

func (t *teller) checkStatement(ctx context.Context, interrupted bool, err error) {
	if interrupted && !t.stopped(ctx) && !t.canceledByShutdown(context.Cause(ctx), err) {
		t.violate(strayCancel, "a statement was interrupted with time left: %v", err)
	}
}

// checkInterruption covers the statements that the library sends by itself.
func (t *teller) checkInterruption(err error) {
	if isInterruption(err) && !errors.Is(err, txn.ErrTimeout) && t.caller.Err() == nil && !t.canceledByShutdown(err) {
		t.violate(strayCancel, "a unit was interrupted with time left: %v", err)
	}
}

// committed reports whether the caller was told that this unit's own work is stored.
func (r record) committed() bool { return r.Answer == succeeded && r.Result == r.ID }

func (t *teller) checkAnswer(err error) {
	t.checkInterruption(err)
	e, _ := errors.AsType[*txn.Error](err)
	if t.late && (t.committed() || e != nil && e.Phase == txn.PhaseCommit) {
		t.violate(lateCommit, "the callback returned after the unit was stopped")
	}
	if t.ignoring != 0 && t.committed() {
		t.violate(ignoredFailure, "the steps with legs %06b went on after a failure", t.ignoring)
	}
	canceled := errors.Is(err, context.Canceled)
	switch {
	case errors.Is(err, txn.ErrPartialCommit):
		t.violate(wrongError, "no statement here can commit")
	case t.Answer == unknown && (canceled || errors.Is(err, context.DeadlineExceeded)):
		t.violate(wrongError, "an unknown outcome invites a retry")
	case canceled && t.caller.Err() == nil && !t.canceledByShutdown(err):
		t.violate(wrongError, "the caller had not left")
	case t.Answer == failed:
		t.checkClass(err)
	}
}

func (t *teller) countHook(calls *int) {
	if *calls++; t.closed.Load() && !t.stuck {
		t.violate(badShutdown, "a hook ran after the DB was closed")
	}
}

func (t *teller) checkHooks() {
	for _, h := range t.hooks {
		want := hook{run: h.run, step: h.step, rollbacks: 1}
		switch {
		case h.run < t.runs:
		case t.committed() && t.Legs&legsOf(h.step) != 0:
			want.commits, want.rollbacks = 1, 0
		case t.Answer == unknown && t.report.Attempts > t.runs && h.rollbacks == 1:
			// The commit in doubt is that of a later attempt, which found the key taken.
		case t.Answer == unknown:
			want.rollbacks = 0
		}
		if *h != want {
			t.violate(wrongHooks, "got %+v, want %+v", *h, want)
		}
	}
}
