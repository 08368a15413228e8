package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"
)

// A Process is the parent's handle on a worker.
type Process struct {
	cmd    *exec.Cmd
	events *json.Decoder
	stderr strings.Builder

	mu    sync.Mutex
	input io.WriteCloser
}

// Start runs this program again as a worker, which is killed if ctx ends. The
// DSN goes by pipe, so that no process list shows it.
func Start(ctx context.Context, setup Setup) (*Process, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: exec.CommandContext(ctx, program)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), envVar+"=1"), &p.stderr
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.events = json.NewDecoder(output)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	p.send(setup)
	return p, nil
}

func (p *Process) send(message any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = json.NewEncoder(p.input).Encode(message) // If the worker has gone, Run finds out.
}

// Begin starts a transfer of the stall job in progress. Zero ends the job.
func (p *Process) Begin(account int) { p.send(account) }

var lastWords = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

// Run runs a job, and passes the events before its tally to observe. An error
// says how the worker died; one that takes longer than limit is killed.
func (p *Process) Run(job Job, limit time.Duration, observe func(Event)) (*Tally, error) {
	watchdog := p.killAfter(limit)
	defer watchdog.Stop()
	p.send(job)
	for {
		var e Event
		if p.events.Decode(&e) != nil {
			break
		}
		if e.Tally != nil {
			return e.Tally, nil
		}
		observe(e)
	}
	hung := !watchdog.Stop()
	p.Stop()
	if hung {
		return nil, errors.New("it hung, and was killed")
	}
	return nil, errors.New(cmp.Or(lastWords.FindString(p.stderr.String()), p.cmd.ProcessState.String()))
}

// Stop ends the worker and waits for it. A second call does nothing.
func (p *Process) Stop() {
	_ = p.input.Close()
	defer p.killAfter(5 * time.Second).Stop()
	_ = p.cmd.Wait() // Its results are in.
}

func (p *Process) killAfter(d time.Duration) *time.Timer {
	return time.AfterFunc(d, func() { _ = p.cmd.Process.Kill() })
}
