package torture

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
)

// childEnv holds a job, as JSON, and makes the test binary a client process.
const childEnv = "TXBOUND_TORTURE_CLIENT"

type job struct {
	Kind    testsupport.Kind
	Adapter adapter
	DSN     string
	Seed    uint64
	LastID  int64
}

// runChild runs units until its input ends. It prints an empty record before each, and the real one after.
func runChild(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	c, err := openClient(j.Kind, j.Adapter, j.DSN)
	if err != nil {
		return err
	}
	defer c.close()

	var (
		lastID   atomic.Int64
		stopping atomic.Bool
		workers  sync.WaitGroup
	)
	lastID.Store(j.LastID)
	for range c.workers() {
		workers.Go(func() {
			// Each record is one short write, which a pipe keeps whole. If the reader has gone, SIGPIPE ends us.
			out := json.NewEncoder(os.Stdout)
			for !stopping.Load() {
				id := lastID.Add(1)
				_ = out.Encode(record{ID: id})
				_ = out.Encode(c.perform(newPlan(j.Seed, id)))
			}
		})
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	stopping.Store(true)
	workers.Wait()
	return err
}

// A child is a client process, seen from its parent.
type child struct {
	*os.Process
	proxy *testsupport.Proxy
	input io.Closer

	// Set once done is closed.
	done       chan struct{}
	err        error
	unrecorded int
}

func (s *site) startChild() *child {
	t, a := s.t, s.routes[s.rand.IntN(len(s.routes))].adapter
	c := &child{proxy: s.newProxy(a), done: make(chan struct{})}
	s.children++
	text, err := json.Marshal(job{s.kind, a, c.proxy.DSN, s.run.seed, s.children<<32 | s.lastID.Load()})
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)

	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"="+string(text), "GORACE=atexit_sleep_ms=0 halt_on_error=1"), os.Stderr
	c.input, err = cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	c.Process = cmd.Process

	t.Cleanup(func() { <-c.done })
	go func() {
		defer close(c.done)
		c.unrecorded = s.fileChild(output)
		c.err = cmd.Wait()
	}()
	return c
}

// fileChild files the records that a child prints, and counts the units that it never finished.
func (s *site) fileChild(output io.Reader) int {
	route, begun := s.kind.String()+"/process", map[int64]bool{}
	for in := json.NewDecoder(output); ; {
		var rec record
		if in.Decode(&rec) != nil {
			break
		}
		if begun[rec.ID] = true; rec.Answer != unrecorded {
			delete(begun, rec.ID)
			s.file(route, newPlan(s.run.seed, rec.ID), rec)
		}
	}
	for id := range begun {
		s.file(route, newPlan(s.run.seed, id), record{ID: id})
	}
	return len(begun)
}

// midUnit lets c get going, then calls signal while one of its requests is held in the proxy.
func (s *site) midUnit(c *child, signal func() error) {
	for range 1 + s.rand.IntN(10) {
		s.awaitRule(c.proxy.On(testsupport.IsCommit, testsupport.Pass))
	}
	release := make(chan struct{})
	defer close(release)
	s.awaitRule(c.proxy.On(s.anyPoint(), testsupport.HoldRequestUntil(release)))
	require.NoError(s.t, signal())
}

func (s *site) awaitExit(c *child) {
	s.await("the client process to end, and its connections with it", func() bool {
		select {
		case <-c.done:
			return c.proxy.Stats().Open == 0
		default:
			return false
		}
	})
}

func (s *site) stopClient() {
	c := s.startChild()
	s.midUnit(c, func() error { return c.Signal(syscall.SIGSTOP) })
	s.hold(1500 * time.Millisecond)
	require.NoError(s.t, c.Signal(syscall.SIGCONT))
	s.awaitRule(c.proxy.On(testsupport.IsBegin, testsupport.Pass))
	require.NoError(s.t, c.input.Close())
	s.awaitExit(c)
	require.NoError(s.t, c.err)
	require.Zero(s.t, c.unrecorded)
}

func (s *site) killClient() {
	s.await("a kill that finds a unit in progress", func() bool {
		c := s.startChild()
		s.midUnit(c, c.Kill)
		s.awaitExit(c)
		return c.unrecorded > 0
	})
}
