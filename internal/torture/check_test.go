package torture

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// A check names something that must never happen. scripts/mutate.sh looks for these names.
type check string

const (
	unbalanced     check = "books do not balance"
	falseSuccess   check = "nil not stored whole"
	falseFailure   check = "error stored something"
	tornUnknown    check = "unknown stored in part"
	wrongKey       check = "key not applied once"
	wrongHooks     check = "hooks disagree with the outcome"
	wrongError     check = "error of the wrong class"
	strayCancel    check = "cancel hit a stranger"
	lateCommit     check = "COMMIT after the stop"
	ignoredFailure check = "COMMIT after a failure"
	leftover       check = "something left behind"
	changedSession check = "session left changed"
	lostSession    check = "pinned session swapped"
	wrongTenant    check = "statement ran as another tenant"
	badShutdown    check = "shutdown out of order"
	hang           check = "no progress"
)

type violation struct {
	Check  check
	Detail string
}

// violate fails the test, and prints the first few cases of each check.
func (s *site) violate(c check, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.violations[c]++; s.violations[c] <= 5 {
		s.t.Errorf("violation [%s] (seed %d, latest fault %q): %s", c, s.run.seed, s.fault, fmt.Sprintf(format, args...))
	}
}

func describe(p plan, rec record) string {
	text := fmt.Sprintf("%s unit %d", cmp.Or(rec.Shape, p.shape), p.id)
	if p.shape == marked || p.shape == pinned {
		text += fmt.Sprintf(" (%s, undoes %t)", p.mark, p.undoes)
	}
	for _, s := range p.steps {
		text += fmt.Sprintf(" {nest %d, timeout %v, %s}", s.spec.Nest, s.spec.Timeout, s.trouble)
	}
	return fmt.Sprintf("%s, %s %q", text, rec.Outcome, rec.Err)
}

// checkSettings compares n connections of r's pool with a new one.
func (s *site) checkSettings(r *route, n int) {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience+time.Second)
	defer cancel()
	s.await(fmt.Sprintf("%d working connections of %s", n, r.name), func() bool {
		all, err := r.settings(ctx, n) // one that a fault broke while idle fails here, and is replaced
		for _, state := range all {
			if state.settings != r.pristine {
				s.violate(leftover, "a connection of %s has settings %q, not %q", r.name, state.settings, r.pristine)
			}
			if state.marks != "" {
				s.violate(changedSession, "a pooled connection of %s has %q", r.name, state.marks)
			}
		}
		return err == nil
	})
}

// checkLeftovers looks first with the pools open, since closing them would clean up.
func (s *site) checkLeftovers() {
	activity := func() testsupport.Activity { return s.db.Await(s.t, nil) }
	s.await("transactions and statements to end", func() bool {
		a := activity()
		return a.Transactions == 0 && len(a.Statements) == 0
	})
	for _, table := range []string{"accounts", "txbound_keys"} {
		if s.db.LockHeld(s.t, "SELECT 1 FROM "+table+" FOR UPDATE") {
			s.violate(leftover, "a row of %s is locked", table)
		}
	}
	s.checkSessionLocks()
	for _, r := range s.routes {
		s.checkSettings(r, r.poolSize) // which waits in vain if one was never given back
		r.close()
		s.await("the connections of "+r.name+" to close", func() bool { return r.proxy.Stats().Open == 0 })
	}
	if s.bouncer != nil {
		require.NoError(s.t, s.bouncer.Stop())
	}
	s.await("the server's sessions to end", func() bool { return activity().Sessions == 0 })
}

func (s *site) eachRow(query string, scan func(*sql.Rows) error) {
	rows, err := s.db.Admin.QueryContext(s.t.Context(), query)
	require.NoError(s.t, err)
	defer rows.Close()
	for rows.Next() {
		require.NoError(s.t, scan(rows))
	}
	require.NoError(s.t, rows.Err())
}

// checkStored compares what each caller was told with the tables.
func (s *site) checkStored() {
	stored, storedInDoubt := s.checkBooks(), 0
	for id := range stored {
		if _, ok := s.records[id]; !ok {
			s.violate(falseFailure, "unit %d is stored, but nobody began it", id)
		}
	}
	for id, rec := range s.records {
		got := stored[id]
		wrong := func(c check) {
			s.violate(c, "%s: meant legs %06b, stored %06b", describe(newPlan(s.run.seed, id), rec), rec.Legs, got)
		}
		switch {
		case rec.committed():
			if got != rec.Legs {
				wrong(falseSuccess)
			}
		case got == 0:
		case rec.Answer == failed:
			wrong(falseFailure)
		case rec.Answer == succeeded:
			wrong(wrongKey) // it was given another unit's result
		case rec.Answer == unknown && got != rec.Legs, !newPlan(s.run.seed, id).allows(got):
			wrong(tornUnknown)
		default:
			storedInDoubt++
		}
	}
	s.t.Logf("%d units stored, of which %d were unknown or unrecorded", len(stored), storedInDoubt)
	s.checkKeys(stored)
	s.checkTenants()
}

// checkBooks returns the legs that are stored of each unit.
func (s *site) checkBooks() map[int64]legs {
	stored, posted := map[int64]legs{}, map[int]int64{}
	s.eachRow("SELECT unit, leg, account, amount FROM entries", func(rows *sql.Rows) error {
		var e entry
		err := rows.Scan(&e.unit, &e.leg, &e.account, &e.amount)
		stored[e.unit] |= 1 << e.leg
		posted[e.account] += int64(e.amount)
		return err
	})
	var total int64
	s.eachRow("SELECT id, balance FROM accounts", func(rows *sql.Rows) error {
		var account int
		var balance int64
		err := rows.Scan(&account, &balance)
		if total += balance; balance != posted[account] {
			s.violate(unbalanced, "account %d holds %d, but its entries add up to %d", account, balance, posted[account])
		}
		return err
	})
	if total != 0 {
		s.violate(unbalanced, "the accounts add up to %d", total)
	}
	return stored
}

// checkKeys requires that each key's record, its one stored unit and every result given for it agree.
func (s *site) checkKeys(stored map[int64]legs) {
	owners := map[string]int64{}
	s.eachRow("SELECT idempotency_key, result FROM txbound_keys", func(rows *sql.Rows) error {
		var key, result []byte
		var owner int64
		if err := rows.Scan(&key, &result); err != nil {
			return err
		}
		if _, err := fmt.Sscan(string(result), &owner); err != nil || stored[owner] == 0 {
			s.violate(wrongKey, "key %s has the result %q, which is no stored unit", key, result)
		}
		owners[string(key)] = owner
		return nil
	})
	for id, rec := range s.records {
		p := newPlan(s.run.seed, id)
		if p.shape != once {
			continue
		}
		if owner := owners[p.key()]; stored[id] != 0 && owner != id || rec.Answer == succeeded && owner != rec.Result {
			s.violate(wrongKey, "%s: result %d, stored %06b, but key %s belongs to unit %d", describe(p, rec), rec.Result, stored[id], p.key(), owner)
		}
	}
}
