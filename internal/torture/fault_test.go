package torture

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// A fault's strike returns once it has met live work and its cause is gone.
type fault struct {
	name   string
	strike func()
	outage bool // dear, so it strikes only once a round
}

func (s *site) faults() []fault {
	onCommit := func(a testsupport.Action) func() { return func() { s.onCommit(a) } }
	onCancel := func(a testsupport.Action) func() { return func() { s.onCancel(a) } }
	all := []fault{
		{name: "link delayed", strike: s.delay},
		{name: "link cut", strike: s.cut},
		{name: "statement cut", strike: s.cutStatement},
		{name: "link frozen", strike: func() { s.freeze(testsupport.Freeze) }},
		{name: "network frozen", strike: func() { s.freeze(testsupport.FreezeAll) }},
		{name: "cancel lost", strike: onCancel(testsupport.CutRequest)},
		{name: "cancel unanswered", strike: onCancel(testsupport.DropRequest)},
		{name: "cancel refused", strike: onCancel(testsupport.Refuse)},
		{name: "cancel late", strike: onCancel(testsupport.HoldRequest(lateness))},
		{name: "cancel reset, then delivered", strike: onCancel(testsupport.ResetThenDeliver(lateness))},
		{name: "commit request cut", strike: onCommit(testsupport.CutRequest)},
		{name: "commit request lost", strike: onCommit(testsupport.DropRequest)},
		{name: "commit reset, then delivered", strike: onCommit(testsupport.ResetThenDeliver(lateness))},
		{name: "commit reply cut", strike: onCommit(testsupport.CutReply)},
		{name: "commit reply lost", strike: onCommit(testsupport.DropReply)},
		{name: "deadlocks", strike: s.deadlock},
		{name: "backends killed", strike: s.killBackends},
		{name: "Shutdown in good time", strike: func() { s.replaceDBs(s.drain) }},
		{name: "Shutdown in a hurry", strike: func() { s.replaceDBs(s.hurry) }},
		{name: "Close", strike: func() { s.replaceDBs(closeDB) }},
		{name: "server crashed", strike: s.crash, outage: true},
		{name: "client stopped", strike: s.stopClient, outage: true},
		{name: "client killed", strike: s.killClient, outage: true},
	}
	if s.kind.IsPostgres() {
		all = append(all,
			fault{name: "PgBouncer restarted", strike: s.restartBouncer},
			fault{name: "failover", strike: s.failOver, outage: true})
	}
	return all
}

func (s *site) strike(f fault) {
	s.mu.Lock()
	s.fault = f.name
	s.mu.Unlock()
	f.strike()
	s.run.faults.add(f.name, s.kind.String())
	s.awaitRecovery()
}

func (s *site) awaitRule(rule *testsupport.Rule) {
	select {
	case <-rule.Fired():
	case <-time.After(patience):
		s.violate(hang, "a route sent nothing for the fault to strike")
		s.t.FailNow()
	}
}

// onEachRoute applies action to the next flight that matches on each route.
func (s *site) onEachRoute(match testsupport.Match, action testsupport.Action) {
	var rules []*testsupport.Rule
	for _, r := range s.routes {
		rules = append(rules, r.proxy.On(match, action))
	}
	for _, rule := range rules {
		s.awaitRule(rule)
	}
}

// anyPoint picks the part of a unit at which a fault strikes.
func (s *site) anyPoint() testsupport.Match {
	return []testsupport.Match{testsupport.IsBegin, testsupport.Contains("entries"), testsupport.IsCommit}[s.rand.IntN(3)]
}

// onCommit strikes several commits on each route, so as to meet units of several shapes.
func (s *site) onCommit(action testsupport.Action) {
	for range 3 {
		s.onEachRoute(testsupport.IsCommit, action)
	}
}

func (s *site) onCancel(action testsupport.Action) {
	const cancels = 4 // on each route
	for _, r := range s.routes {
		r.proxy.OnCancel(action)
		r.proxy.ResetStats()
		defer r.proxy.OnCancel(testsupport.Pass)
	}
	s.provoke.Store(new(plan.provokeCancels))
	defer s.provoke.Store(nil)
	for _, r := range s.routes {
		s.await("cancels on "+r.name, func() bool { return r.proxy.Stats().Cancels >= cancels })
	}
}

func (s *site) deadlock() {
	s.provoke.Store(new(plan.provokeConflicts))
	defer s.provoke.Store(nil)
	retries := func() (n int) {
		for _, r := range s.routes {
			n += s.run.shapes.get(r.name, afterRetry)
		}
		return n
	}
	enough := retries() + 5
	s.await("units to commit after a retry", func() bool { return retries() >= enough })
}

func (s *site) delay() {
	for _, r := range s.routes {
		r.proxy.SetDelay(between(s.rand, time.Millisecond, 15*time.Millisecond))
		defer r.proxy.SetDelay(0)
	}
	s.onCommit(testsupport.Pass)
	s.hold(300 * time.Millisecond)
}

func (s *site) cut() {
	for _, r := range s.routes {
		s.awaitRule(r.proxy.On(s.anyPoint(), testsupport.Pass))
		r.proxy.Cut()
	}
}

// cutStatement goes on until a unit on each route has been told that its connection was lost.
func (s *site) cutStatement() {
	for _, r := range s.routes {
		before := r.losses.Load()
		s.await("ErrUnavailable for a lost connection on "+r.name, func() bool {
			s.awaitRule(r.proxy.On(testsupport.Contains("entries"), testsupport.CutRequest))
			return r.losses.Load() > before
		})
	}
}

// freeze lasts past the deadline and Grace of some units, and not of others.
func (s *site) freeze(action testsupport.Action) {
	for _, r := range s.routes {
		defer r.proxy.Thaw()
	}
	s.onEachRoute(s.anyPoint(), action)
	s.hold(1200 * time.Millisecond)
}

// killBackends ends each session that it finds in a statement, until it has found one.
func (s *site) killBackends() {
	s.killing.Add(1)
	defer s.killing.Add(1)
	s.await("a busy session to kill", func() bool {
		if s.kind.IsPostgres() {
			return s.db.Int(s.t, `SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM pg_stat_activity
				WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL AND pid <> pg_backend_pid()`) > 0
		}
		id := s.db.Int(s.t, `SELECT coalesce(max(id), 0) FROM information_schema.processlist
			WHERE db = DATABASE() AND info IS NOT NULL AND id <> CONNECTION_ID()`)
		_, err := s.db.Admin.Exec(fmt.Sprint("KILL CONNECTION ", id))
		return id != 0 && err == nil
	})
}

func (s *site) crash() {
	s.onCommit(testsupport.Pass)
	require.NoError(s.t, s.server.Restart(s.t.Context()))
}

func (s *site) restartBouncer() {
	for _, r := range s.routes {
		if r.adapter == bounced {
			s.awaitRule(r.proxy.On(s.anyPoint(), testsupport.Pass))
		}
	}
	require.NoError(s.t, s.bouncer.Restart(s.t.Context()))
}

// failOver moves the site to a synchronous standby, and drops the old primary for good.
func (s *site) failOver() {
	t, ctx := s.t, s.t.Context()
	standby, err := s.server.Standby(ctx)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, standby.Stop()) })
	// Commits wait only once the checkpointer has read the new setting. The first
	// that does wait shows that the standby has all earlier ones.
	s.db.Exec(t, "CHECKPOINT")
	s.db.Exec(t, "UPDATE accounts SET balance = balance WHERE id = 0")
	s.hold(200 * time.Millisecond)

	s.onCommit(testsupport.Pass)
	require.NoError(t, s.server.Crash())
	require.NoError(t, standby.Promote(ctx))
	db, err := standby.OpenDatabase(ctx, s.db.Name)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	bouncer := db.PgBouncer(t)

	for _, r := range s.routes {
		if r.adapter == bounced {
			r.proxy.Retarget(bouncer.Addr())
		} else {
			r.proxy.Retarget(db.Addr())
		}
	}
	require.NoError(t, s.bouncer.Stop())
	require.NoError(t, s.server.Stop())
	s.server, s.db, s.bouncer = standby, db, bouncer
}
