package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/txbound/txbound/txn"
)

// keyLifetime is how long a client may go on repeating a request.
const keyLifetime = 7 * 24 * time.Hour

type exportJob struct {
	Tenant string `json:"tenant"`
	ID     int64  `json:"id"`
}

func (exportJob) Kind() string                 { return "export" }
func (exportJob) InsertOpts() river.InsertOpts { return river.InsertOpts{MaxAttempts: 5} }

type pruneJob struct{}

func (pruneJob) Kind() string { return "prune_keys" }

// newWorkers returns the River client that runs jobs. A job's context has a
// deadline, as a request's does, and its units must fit in that.
func newWorkers(s service, exports *exports) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(exports.work))
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, _ *river.Job[pruneJob]) error {
		_, err := txn.PruneKeys(asSystem(ctx), s.db, pruneKeys, keyLifetime)
		return err
	}))
	return river.NewClient(riverpgxv5.New(s.jobPool), &river.Config{
		Workers:    workers,
		Queues:     map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2}},
		JobTimeout: jobTimeout,
		Logger:     s.log,
		PeriodicJobs: []*river.PeriodicJob{river.NewPeriodicJob(river.PeriodicInterval(time.Hour),
			func() (river.JobArgs, *river.InsertOpts) { return pruneJob{}, nil }, nil)},
	})
}
