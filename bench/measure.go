package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
	"github.com/txbound/txbound/bench/internal/generator"
	"github.com/txbound/txbound/bench/internal/worker"
	"github.com/txbound/txbound/testsupport"
)

// measureServer adds the cases of one server to r.
func measureServer(ctx context.Context, opts options, kind testsupport.Kind, r *report, progress io.Writer) (err error) {
	s := &site{kind: kind}
	defer func() {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		err = errors.Join(err, s.close())
	}()
	say := func(what string) {
		fmt.Fprintf(progress, "\n%6s  %s ", time.Since(r.Started).Round(time.Second), what)
	}
	defer fmt.Fprintln(progress)

	say("making the tables")
	if err := s.open(ctx, opts.dsn, opts.scale); err != nil {
		return err
	}
	if err := s.warmObservers(ctx); err != nil {
		return fmt.Errorf("opening %d connections to watch locks from: %w", observers, err)
	}
	name := s.kind.String()
	r.Servers[name] = s.version
	for _, c := range opts.plan(s.kind) {
		say(c.title())
		m := &match{benchCase: c, opts: opts, site: s, server: s.Server, workers: map[string]*worker.Process{}}
		if err := m.run(ctx, progress); err != nil {
			return fmt.Errorf("%s: %w", c.title(), err)
		}
		r.Cases = append(r.Cases, c)
	}
	return nil
}

// A match is a case in progress.
type match struct {
	*benchCase
	opts    options
	site    *site
	server  contender.Server // the site as the workers reach it
	workers map[string]*worker.Process
}

func (m *match) run(ctx context.Context, progress io.Writer) error {
	if m.Latency > 0 {
		proxy, err := testsupport.NewProxy(m.site.kind, m.site.DSN)
		if err != nil {
			return err
		}
		defer proxy.Close()
		proxy.SetDelay(m.Latency)
		m.server.Proxy = proxy.Addr()
	}
	defer m.stopWorkers()
	if m.Scenario == overload || m.Scenario == recovery {
		if err := m.findCapacity(ctx); err != nil {
			return err
		}
	}
	for round := range m.Rounds {
		for i := range m.Results {
			if err := m.turn(ctx, m.Results[order(i, round, len(m.Results))]); err != nil {
				return err
			}
		}
		fmt.Fprint(progress, ".")
	}
	balanced, err := m.site.auditAccounts(ctx)
	for _, r := range m.Results {
		r.Balanced = r.Balanced && balanced
		r.summarize()
	}
	return err
}

// order runs odd rounds backwards, which cancels a steady drift of the machine.
func order(i, round, n int) int {
	if round%2 == 1 {
		return n - 1 - i
	}
	return i
}

func (m *match) findCapacity(ctx context.Context) error {
	name, plain := m.sides()
	share, job := 2.0, worker.Job{Plan: generator.Plan{Clients: m.Clients, Budget: time.Minute, Duration: m.Slice}, Hot: true}
	if m.Scenario == recovery {
		name, share, job.Hot, job.Duration = plain, 0.7, false, m.Slice/4
	}
	var rates []float64
	for range m.Rounds {
		s, err := m.slice(ctx, name, job)
		if err = cmp.Or(err, s.crash); err != nil {
			return fmt.Errorf("measuring capacity: %w", err)
		}
		if s.tally.Commits == 0 {
			return fmt.Errorf("measuring capacity: %s", s.tally.FirstError)
		}
		rates = append(rates, float64(s.tally.Commits)/s.tally.Elapsed.Seconds())
	}
	m.Capacity = spreadOf(rates).Median
	m.Rate = cmp.Or(m.Rate, share*m.Capacity)
	return nil
}

// turn gives a contender its share of a round.
func (m *match) turn(ctx context.Context, r *result) error {
	if !m.site.hasRoomFor(len(m.Results), m.Clients) {
		defer m.stopWorkers()
	}
	job := m.job()
	if m.closedLoop() {
		// Probes would slow a closed loop, so they get a slice of their own, which also warms it up.
		watched := job
		watched.Watch, watched.Duration = true, job.Duration/3
		s, err := m.slice(ctx, r.Contender, watched)
		if err != nil {
			return err
		}
		r.addEvidence(s)
	}
	s, err := m.slice(ctx, r.Contender, job)
	if err != nil {
		return err
	}
	r.addEvidence(s)
	r.addRound(s.tally)
	return nil
}

// A slice is what came of one job.
type slice struct {
	tally    *worker.Tally // nil after a crash
	crash    error
	holds    []hold
	stored   map[int64]bool
	balanced bool
	read     bool // its calls store nothing
}

func (m *match) slice(ctx context.Context, name string, job worker.Job) (s slice, err error) {
	p, err := m.worker(ctx, name)
	if err != nil {
		return s, err
	}
	samples := m.samples(name)
	limit := time.Minute + job.LeadIn + job.Duration + job.Budget + time.Duration(samples)*stallGap(job)
	o := &observer{site: m.site}
	alive, ended := context.WithCancel(ctx)
	s.tally, s.crash = p.Run(job, limit, func(e worker.Event) {
		switch {
		case e.Lock != nil:
			o.compete(ctx, *e.Lock)
		case job.Stall != "":
			o.setOff(alive, p, job, samples)
		case job.Freeze > 0:
			o.freeze(ctx, job.Budget/4, job.Freeze)
		}
	})
	ended()
	if s.crash != nil {
		delete(m.workers, name)
	}
	if err := o.tasks.Wait(); err != nil {
		return s, fmt.Errorf("watching locks: %w", err)
	}
	s.holds, s.read = o.holds, m.Scenario == singleRead
	if s.stored, s.balanced, err = m.site.audit(ctx); err != nil {
		return s, fmt.Errorf("checking the books: %w", err)
	}
	return s, nil
}

// samples is how many stalled transfers a contender runs in each round.
func (m *match) samples(name string) int {
	n := 110
	if ours, _ := m.sides(); name == ours {
		n *= 2
	}
	return (cmp.Or(m.opts.samples, n) + m.Rounds - 1) / m.Rounds
}

var notInFileName = regexp.MustCompile(`[^a-z0-9]+`)

func (m *match) worker(ctx context.Context, name string) (*worker.Process, error) {
	if p := m.workers[name]; p != nil {
		return p, nil
	}
	setup := worker.Setup{Contender: name, Server: m.server, Scale: m.opts.scale, Read: m.Scenario == singleRead}
	if name == m.opts.profile {
		setup.Profile = filepath.Join(m.opts.out, notInFileName.ReplaceAllString(name+" "+m.title(), "-")+".prof")
	}
	p, err := worker.Start(ctx, setup)
	if err == nil {
		m.workers[name] = p
	}
	return p, err
}

func (m *match) stopWorkers() {
	for _, p := range m.workers {
		p.Stop()
	}
	clear(m.workers)
}
