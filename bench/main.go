// Bench measures txbound beside its peers on real servers: throughput, goodput
// under overload, and how long locks outlive a deadline. See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/txbound/txbound/bench/internal/worker"
)

func main() {
	worker.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the clean-up too.
	os.Exit(command(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// command returns the exit status. A missed target is a result, not a failure.
func command(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parseOptions(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "bench: %v\nRun with -h for the flags.\n", err)
		return 2
	}
	if err := run(ctx, opts, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "bench:", err)
		return 1
	}
	return 0
}

// run reports the cases that were completed, even if it could not do all.
func run(ctx context.Context, opts options, stdout, progress io.Writer) error {
	if err := os.MkdirAll(opts.out, 0o755); err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	r := newReport(opts)
	var err error
	for _, server := range opts.servers {
		if err = measureServer(ctx, opts, server, r, progress); err != nil {
			break
		}
	}
	if len(r.Cases) == 0 {
		return err
	}
	r.Targets = judge(r.Cases)
	r.print(stdout)
	if saveErr := errors.Join(r.save(opts.out), drawCharts(r.Cases, opts.out)); saveErr != nil {
		return errors.Join(err, saveErr)
	}
	fmt.Fprintln(progress, "\nJSON and charts are in", opts.out)
	return errors.Join(err, r.faults())
}
