package conformance

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

func modelCases() []testCase {
	return []testCase{{name: "RandomTreesOfUnitsFollowTheModel", run: randomTrees}}
}

const treesPerTarget = 40

type moveKind int

const (
	moveWrite  moveKind = iota // insert the move's id
	moveHooks                  // register a hook of each kind
	moveBadSQL                 // run a statement that the server refuses
	moveCancel                 // cancel the unit's context
	moveFail                   // return an error
	movePanic
	moveNest // run inner as a unit
)

// A move is one thing that a callback does.
type move struct {
	ID      int
	Kind    moveKind
	Swallow bool // go on after an error
	Nest    txn.Nest
	Inner   []move
}

// A treeGrower makes random callbacks. Ids rise in the order of running.
type treeGrower struct {
	*rand.Rand
	lastID int
}

func (g *treeGrower) grow(depth int) []move {
	moves := make([]move, 2+g.IntN(4))
	for i := range moves {
		g.lastID++
		m := move{ID: g.lastID, Swallow: g.IntN(5) > 0}
		switch n := g.IntN(100); {
		case n < 25:
			m.Kind = moveHooks
		case n < 25+3*depth+2: // rare near the root, so that many trees commit
			m.Kind = moveBadSQL + moveKind(g.IntN(4))
		case n >= 65 && depth < 4:
			nests := []txn.Nest{txn.Join, txn.Join, txn.Savepoint, txn.Savepoint, txn.Savepoint, txn.Savepoint, txn.Outermost}
			m.Kind, m.Nest, m.Inner = moveNest, nests[g.IntN(len(nests))], g.grow(depth+1)
		}
		moves[i] = m
	}
	return moves
}

// A treeResult is all that can be seen of a tree.
type treeResult struct {
	committed bool
	failed    []int // the moves that gave an error
	rows      []int
	hooks     hookLog
}

// foretell is the model of a unit that can be undone alone: on failure its rows
// go, and its hooks become rollback hooks.
func (r *treeResult) foretell(moves []move) (ok bool) {
	rows, hooks, healthy := len(r.rows), len(r.hooks), true
	if r.foretellJoined(moves, &healthy) {
		return true
	}
	r.rows = r.rows[:rows]
	for i, id := range r.hooks[hooks:] {
		r.hooks[hooks+i] = min(id, -id)
	}
	return false
}

// foretellJoined is the model of a callback that shares its health with others.
func (r *treeResult) foretellJoined(moves []move, healthy *bool) (ok bool) {
	for _, m := range moves {
		ok := true
		switch m.Kind {
		case moveWrite:
			ok, r.rows = *healthy, append(r.rows, m.ID)
		case moveHooks:
			r.hooks = append(r.hooks, m.ID)
		case moveBadSQL:
			ok, *healthy = false, false
		case moveCancel:
			*healthy = false
		case moveFail, movePanic:
			*healthy = false
			return false
		case moveNest:
			ok = *healthy && (m.Nest == txn.Join && r.foretellJoined(m.Inner, healthy) || m.Nest == txn.Savepoint && r.foretell(m.Inner))
		}
		if !ok {
			r.failed = append(r.failed, m.ID)
			if !m.Swallow {
				*healthy = false
				break
			}
		}
	}
	return *healthy
}

// play runs moves as a real unit.
func (r *treeResult) play(ctx context.Context, db *client, nest txn.Nest, moves []move) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer func() {
		if p := recover(); p != nil {
			assert.Equal(db.f.t, movePanic, p)
			err = errDeclined
		}
	}()
	return db.RunInTx(ctx, txn.Spec{Timeout: long, Nest: nest}, func(ctx context.Context) error {
		for _, m := range moves {
			var err error
			switch m.Kind {
			case moveWrite:
				err = db.insert(ctx, m.ID)
			case moveHooks:
				r.hooks.add(ctx, db.f.t, m.ID)
			case moveBadSQL:
				err = db.exec(ctx, "INSERT INTO counters VALUES (1, 0)")
			case moveCancel:
				cancel()
			case moveFail:
				return errDeclined
			case movePanic:
				panic(movePanic)
			case moveNest:
				err = r.play(ctx, db, m.Nest, m.Inner)
			}
			if err != nil {
				r.failed = append(r.failed, m.ID)
				if !m.Swallow {
					return err
				}
			}
		}
		return nil
	})
}

// randomTrees is seeded by the target's name, so each target has trees of its own.
func randomTrees(t *testing.T, f *fixture) {
	db := f.open(setup{})
	g := treeGrower{Rand: rand.New(rand.NewChaCha8(sha256.Sum256([]byte(f.Name))))}
	commits := 0
	for n := range treesPerTarget {
		tree := g.grow(0)
		var want, got treeResult
		if want.committed = want.foretell(tree); want.committed {
			commits++
		}
		err := got.play(t.Context(), db, txn.Outermost, tree)
		got.committed, got.rows = err == nil, f.items()
		if len(want.rows) == 0 {
			want.rows = nil
		}
		require.Equal(t, want, got, "tree %d, which came to %v: %+v", n, err, tree)
		require.False(t, db.lastReport().ConnLost)
		f.server.Exec(t, "DELETE FROM items")
	}
	t.Logf("%d of %d trees committed, with %d moves", commits, treesPerTarget, g.lastID)
	assert.NotContains(t, []int{0, treesPerTarget}, commits, "the trees must reach both outcomes")
	f.requireIdle()
}
