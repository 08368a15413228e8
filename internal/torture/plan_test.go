package torture

import (
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/txbound/txbound/txn"
)

const (
	accounts    = 1000
	hotAccounts = 3 // the first ones, on which retried units collide

	// Neighbouring units share a key, so that they race for it, across routes.
	unitsPerKey = 32
)

// A shape is how a unit uses the library. A route that lacks a shape runs it as plain.
type shape string

const (
	plain   shape = "plain"
	nested  shape = "nested"
	retried shape = "retried"
	queued  shape = "queued"
	batched shape = "batched"
	copied  shape = "copied"
	once    shape = "once"
	marked  shape = "marked" // it changes its session
	pinned  shape = "pinned" // autocommitted statements on one sql.Conn

	pgxTx  shape = "pgx.Tx"
	sqlTx  shape = "sql.Tx"
	fanned shape = "fanned"

	// One statement on the handle from Autocommit, or on that handle's SQL.
	autoExec    shape = "auto exec"
	autoScan    shape = "auto scan"
	autoSQLExec shape = "auto SQL exec"
	autoSQLScan shape = "auto SQL scan"

	// The same, with a SELECT of a function that writes.
	autoSelect    shape = "auto select"
	autoSQLSelect shape = "auto SQL select"
)

var (
	autoShapes = []shape{autoExec, autoScan, autoSQLExec, autoSQLScan, autoSelect, autoSQLSelect}
	shapes     = append([]shape{plain, nested, retried, queued, batched, copied, once, marked, pinned, pgxTx, sqlTx, fanned}, autoShapes...)
)

func (s shape) autocommits() bool { return s == pinned || s == sqlTx || slices.Contains(autoShapes, s) }
func (s shape) scans() bool       { return s == autoScan || s == autoSQLScan }
func (s shape) selects() bool     { return s == autoSelect || s == autoSQLSelect }

// usesSQL reports whether the shape is on the SQL of an autocommit handle.
func (s shape) usesSQL() bool {
	return slices.Contains([]shape{autoSQLExec, autoSQLScan, autoSQLSelect, pinned, sqlTx}, s)
}

// A trouble is what a step does wrong. Most come between its debit and its credit.
type trouble string

const (
	calm            trouble = "calm"
	refuses         trouble = "returns an error"
	panics          trouble = "panics"
	ignoresFailure  trouble = "ignores a failed statement"
	stallsInGo      trouble = "stalls in Go"
	stallsInSQL     trouble = "stalls in SQL"
	leavesInSQL     trouble = "caller leaves during a slow statement"
	leavesAnyTime   trouble = "caller leaves at any time"
	leavesAtTheEnd  trouble = "caller leaves before nil is returned"
	overrunsTheTime trouble = "returns nil after the deadline"
)

var (
	// These need no callback, so an autocommitted statement can have them.
	timingTroubles = []trouble{stallsInSQL, leavesInSQL, leavesAnyTime, leavesAtTheEnd, overrunsTheTime}
	troubles       = append([]trouble{refuses, panics, ignoresFailure, stallsInGo}, timingTroubles...)
)

// A plan is all that a unit will try to do. It follows from the seed and the id.
type plan struct {
	id    int64
	shape shape
	steps []step // the outermost first; each runs between the debit and the credit of the one before

	// For the marked and pinned shapes.
	mark   mark
	undoes bool // it defers the undoing of its mark
}

// A step is one transfer, in a unit or nested unit of its own.
type step struct {
	spec             txn.Spec
	from, to, amount int
	trouble          trouble
	stall, leave     time.Duration
	ignoresInner     bool // it returns nil at once if a step that joined it fails
}

func newPlan(seed uint64, id int64) plan {
	r := rand.New(rand.NewPCG(seed, uint64(id)*0x9e3779b97f4a7c15))
	p := plan{id: id, shape: newShape(r)}
	switch { // the rarer ways to write have more troubles, so that a short run sees them fail
	case p.shape.autocommits():
		p.steps = []step{newStep(r, 2, timingTroubles)}
	case p.shape == batched || p.shape == copied || p.shape == pgxTx || p.shape == fanned:
		p.steps = []step{newStep(r, 4, troubles)}
	case p.shape == marked:
		p.steps = []step{newStep(r, 2, troubles)}
	default:
		p.steps = []step{newStep(r, 20, troubles)}
	}
	root := &p.steps[0]
	if root.spec.Timeout == 0 {
		root.spec.Timeout = between(r, 400*time.Millisecond, 800*time.Millisecond)
	}
	if p.shape == retried {
		root.useHotAccounts()
	}
	if p.shape == retried || p.shape == once {
		root.spec.Attempts = 4
		root.spec.Isolation = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}[r.IntN(3)]
	}
	root.spec.Name = string(p.shape)
	p.mark, p.undoes = marks[r.IntN(len(marks))], r.IntN(2) == 0

	if p.shape == nested || !p.shape.autocommits() && r.IntN(80) == 0 {
		for range 1 + r.IntN(2) {
			inner := newStep(r, 20, troubles)
			inner.spec.Name, inner.spec.Nest = "step", []txn.Nest{txn.Join, txn.Savepoint}[r.IntN(2)]
			p.steps = append(p.steps, inner)
		}
	}
	return p
}

func newShape(r *rand.Rand) shape {
	switch n := r.IntN(100); {
	case n < 5:
		return nested
	case n < 9:
		return retried
	case n < 15:
		return once
	case n < 20:
		return batched
	case n < 25:
		return copied
	case n < 37:
		return autoShapes[n%len(autoShapes)]
	case n < 41:
		return marked
	case n < 43:
		return pinned
	case n < 49:
		return []shape{pgxTx, sqlTx, fanned}[n%3]
	case n < 74:
		return queued
	}
	return plain
}

// newStep gives one step in oneIn a trouble from among.
func newStep(r *rand.Rand, oneIn int, among []trouble) step {
	s := step{
		from:         hotAccounts + r.IntN(accounts-hotAccounts),
		to:           hotAccounts + r.IntN(accounts-hotAccounts),
		amount:       1 + r.IntN(100),
		trouble:      calm,
		stall:        between(r, time.Millisecond, 30*time.Millisecond),
		leave:        between(r, 0, 10*time.Millisecond),
		ignoresInner: r.IntN(2) == 0,
	}
	hurried := r.IntN(80) == 0
	if r.IntN(oneIn) == 0 {
		s.trouble = among[r.IntN(len(among))]
		hurried = s.trouble == overrunsTheTime || r.IntN(4) == 0
	}
	if hurried {
		s.spec.Timeout = between(r, 500*time.Microsecond, 40*time.Millisecond)
	}
	return s
}

func (s *step) useHotAccounts() {
	s.from, s.to = s.from%hotAccounts, (s.from+1+s.to%(hotAccounts-1))%hotAccounts
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// lateness is how long a fault holds a cancel request.
const lateness = 25 * time.Millisecond

// provokeCancels turns half of the units into a statement that is cancelled but
// soon ends by itself, and the rest into a bystander that is in a statement for
// long enough to be hit by that cancel, should it come late.
func (p plan) provokeCancels() {
	root := &p.steps[0]
	root.spec.Timeout, root.trouble, root.stall = 2*time.Second, stallsInSQL, 2*lateness
	if p.id%2 == 0 {
		root.trouble, root.stall, root.leave = leavesInSQL, lateness/2, lateness/10
	}
}

// provokeConflicts makes units of every shape take the hot accounts in any order, and retry.
func (p plan) provokeConflicts() {
	root := &p.steps[0]
	root.useHotAccounts()
	root.spec.Timeout, root.spec.Attempts, root.trouble, root.stall = 2*time.Second, 4, stallsInSQL, root.stall/5
}

// provokeStalls keeps half of the units in a statement for long enough to be met there.
func (p plan) provokeStalls() {
	if root := &p.steps[0]; p.id%2 == 0 {
		root.spec.Timeout, root.trouble, root.stall = 2*time.Second, stallsInSQL, 2*lateness
	}
}

// brief reports whether the unit has nothing to do between its debit and its credit.
func (p plan) brief() bool {
	return len(p.steps) == 1 && p.steps[0].trouble == calm && p.shape != retried
}

// entries returns the two sides of step i.
func (p plan) entries(i int) (debit, credit entry) {
	s := p.steps[i]
	return entry{p.id, 2 * i, s.from, -s.amount}, entry{p.id, 2*i + 1, s.to, s.amount}
}

// key leaves out the process's part of the id, so that processes share keys.
func (p plan) key() string { return strconv.Itoa(int(uint32(p.id) / unitsPerKey)) }

// legs is a set of a unit's entries. Step i's debit is leg 2i, its credit 2i+1.
type legs uint8

func legsOf(step int) legs { return 3 << (2 * step) }

// before returns the legs of the steps outside the given one.
func (l legs) before(step int) legs { return l & (1<<(2*step) - 1) }

// allows reports whether some course of events could commit just these legs:
// all of them, or those outside a savepoint.
func (p plan) allows(stored legs) bool {
	all := ^legs(0)
	for i, s := range p.steps {
		if s.spec.Nest == txn.Savepoint && stored == all.before(i) {
			return true
		}
	}
	return stored == all.before(len(p.steps))
}
