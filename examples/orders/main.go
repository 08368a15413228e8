// Orders is a small order service on PostgreSQL, written to be copied.
//
//	DATABASE_URL=postgres://... ADDR=127.0.0.1:8080 go run ./examples/orders
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sync/errgroup"

	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnslog"
)

func main() {
	if err := run(); err != nil {
		slog.Error("orders stopped", "error", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	dsn := os.Getenv("DATABASE_URL")
	if dsn == "" {
		return errors.New("set DATABASE_URL to a PostgreSQL database")
	}
	caps := new(timeoutCaps)
	if path := os.Getenv("TIMEOUT_CAPS"); path != "" {
		if err := caps.follow(ctx, path); err != nil {
			return err
		}
	}
	starting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	db, err := pgxtx.Open(starting, dsn, txnslog.Instrument(config(caps), nil))
	if err != nil {
		return err
	}
	defer db.Close()
	jobPool, err := pgxpool.New(ctx, dsn)
	if err != nil {
		return err
	}
	defer jobPool.Close()

	if err := migrate(starting, jobPool); err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	listener, err := net.Listen("tcp", cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	defer listener.Close()
	slog.Info("listening", "address", listener.Addr())
	return service{db: db, jobPool: jobPool, log: slog.Default(), publish: logEvent}.serve(ctx, listener)
}

// config has Explain on, so that the log of a timeout names who held the lock.
func config(caps *timeoutCaps) txn.Config {
	return txn.Config{Settings: settings, Adjust: caps.adjust, Explain: true}
}

// logEvent stands where a message broker's client would.
func logEvent(ctx context.Context, e store.Event) error {
	slog.InfoContext(ctx, "event", "tenant", e.Tenant, "id", e.ID, "topic", e.Topic, "order", e.OrderID)
	return nil
}

// A service is everything that comes from outside.
type service struct {
	db      *pgxtx.DB
	jobPool *pgxpool.Pool // for River's own polling, which then never queues behind requests
	publish publisher
	log     *slog.Logger
}

// migrate stands where a migration tool would. It runs as the account that logs
// in, outside any unit. With several replicas, make it a step of the deployment.
func migrate(ctx context.Context, pool *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	var done bool
	if err := pool.QueryRow(ctx, "SELECT to_regproc('current_tenant') IS NOT NULL").Scan(&done); err != nil || done {
		return err
	}
	_, err = pool.Exec(ctx, store.Schema+pgxtx.KeyTableSQL+store.Security) // one transaction
	return err
}

// serve answers requests until ctx ends, and then lets those in progress finish.
func (s service) serve(ctx context.Context, listener net.Listener) error {
	if err := checkTimeouts(); err != nil {
		return err
	}
	// Wired once: each call finds its unit in its context. A query marked :exec
	// travels with the next statement or with COMMIT, which saves its round trip.
	queries := store.New(s.db.Queued())
	events := newOutbox(s.db, queries, s.publish, s.log)
	exports, err := newExports(s.db, queries, s.log)
	if err != nil {
		return err
	}
	handler, err := routes(s.db, &orders{s.db, queries, events}, exports, s.log)
	if err != nil {
		return err
	}
	workers, err := newWorkers(s, exports)
	if err != nil {
		return err
	}

	// Neither requests nor background work descend from ctx: its end would
	// cancel their units, where it should only stop new ones from arriving.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	if err := workers.Start(background); err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadTimeout: handlerTimeout, WriteTimeout: balancerTimeout, IdleTimeout: 2 * balancerTimeout}

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { events.relay(background); return nil })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-running.Done()
		draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), balancerTimeout)
		defer cancel()
		err := server.Shutdown(draining)

		// Jobs and the relay resume from their last commit, so they need no warning.
		stopBackground()
		<-workers.Stopped()
		return errors.Join(err, server.Close(), s.db.Shutdown(draining))
	})
	return group.Wait()
}
