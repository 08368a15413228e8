package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/txbound/txbound/bench/internal/contender"
)

const envVar = "TXBOUND_BENCH_WORKER"

// Main serves the parent and exits, if this process was made by [Start].
func Main() {
	if os.Getenv(envVar) == "" {
		return
	}
	signal.Ignore(os.Interrupt) // Ctrl-C reaches the whole group; the parent decides.
	w := &worker{in: json.NewDecoder(os.Stdin), out: json.NewEncoder(os.Stdout)}
	if err := w.serve(); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, "fatal error:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

type worker struct {
	Setup
	run   contender.Func
	meter contender.Meter
	in    *json.Decoder

	mu  sync.Mutex
	out *json.Encoder
}

func (w *worker) serve() (err error) {
	if err := w.in.Decode(&w.Setup); err != nil {
		return err
	}
	i := slices.IndexFunc(contender.All, func(c contender.Contender) bool { return c.Name == w.Contender })
	if w.run, err = contender.All[i].Open(w.Server, &w.meter, w.Read); err != nil {
		return err
	}
	if w.Profile != "" {
		file, err := os.Create(w.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for {
		s := &slice{worker: w}
		if err := w.in.Decode(&s.Job); err != nil {
			return err
		}
		if err := w.warm(min(s.Clients, contender.PoolSize)); err != nil {
			return fmt.Errorf("warming up: %v", err)
		}
		w.send(Event{Warm: true})
		w.send(Event{Tally: s.measure()})
	}
}

func (w *worker) send(e Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.out.Encode(e) // If the parent has gone, the next read says so.
}

// warm runs an empty transfer on n connections at once, which opens them,
// prepares their statements and spares them the pool's ping after a pause.
func (w *worker) warm(n int) error {
	var holding, done sync.WaitGroup
	holding.Add(n)
	errs := make([]error, n)
	for i := range n {
		done.Go(func() {
			arrive := sync.OnceFunc(holding.Done)
			defer arrive()
			errs[i] = w.run(context.Background(), &contender.Transfer{
				Account: 1 + i, Teller: 1 + i%(w.Scale*TellersPerBranch), Branch: 1 + i%w.Scale,
				Deadline: time.Now().Add(20 * time.Second),
				Locked:   func() { arrive(); holding.Wait() },
			})
		})
	}
	done.Wait()
	return errors.Join(errs...)
}
