package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

const ordersPerPart = 1000

// exports writes a tenant's orders as CSV. That fits no request's budget and should
// not be one long transaction, so a job does it, one part in each unit. The price is
// that an export is not a snapshot: each part shows its orders as they were then.
type exports struct {
	db      *pgxtx.DB
	queries *store.Queries
	reads   *store.Queries
	jobs    *river.Client[pgx.Tx]
}

func newExports(db *pgxtx.DB, queries *store.Queries, log *slog.Logger) (*exports, error) {
	// This client has no pool: it only inserts, in the transaction that it is given.
	jobs, err := river.NewClient(riverpgxv5.New(nil), &river.Config{Logger: log})
	return &exports{db, queries, store.New(db.AutocommitAs(readExport)), jobs}, err
}

type exportStatus struct {
	URL   string   `json:"url"`
	State string   `json:"state"`
	Parts []string `json:"parts,omitempty"`
}

func exportURL(id int64) string { return fmt.Sprintf("/exports/%d", id) }

// start records an export and its job, once for each key.
func (e *exports) start(ctx context.Context, key string) (answer[exportStatus], error) {
	return once(ctx, e.db, startExport, key, nil, func(ctx context.Context) (exportStatus, error) {
		id, err := e.queries.CreateExport(ctx)
		if err != nil {
			return exportStatus{}, err
		}
		// River wants a pgx.Tx. This one is part of the unit, so the job commits with its export.
		err = pgx.BeginFunc(ctx, e.db, func(tx pgx.Tx) error {
			_, err := e.jobs.InsertTx(ctx, tx, exportJob{Tenant: tenantOf(ctx), ID: id}, nil)
			return err
		})
		return exportStatus{URL: exportURL(id), State: "pending"}, err
	})
}

func (e *exports) status(ctx context.Context, id int64) (exportStatus, error) {
	export, err := e.reads.GetExport(ctx, id)
	status := exportStatus{URL: exportURL(id), State: export.State}
	for part := range export.Parts {
		status.Parts = append(status.Parts, fmt.Sprintf("%s/parts/%d", status.URL, part+1))
	}
	return status, err
}

// writePart adds the next part. It commits with the export's progress, so a job
// that is run again carries on where the last commit left it.
func (e *exports) writePart(ctx context.Context, id int64) (done bool, err error) {
	export, err := e.queries.LockExport(ctx, id)
	if err != nil || export.State != "pending" {
		return true, err
	}
	end, err := e.queries.EndOfPart(ctx, store.EndOfPartParams{AfterID: export.DoneOrderID, LastID: export.LastOrderID, Most: ordersPerPart})
	if errors.Is(err, pgx.ErrNoRows) {
		return true, e.queries.EndExport(ctx, store.EndExportParams{ID: id, State: "done"})
	}
	if err != nil {
		return false, err
	}
	// COPY takes no arguments, so put nothing but numbers in its text.
	const copySQL = "COPY (SELECT id, sku, quantity, state FROM orders WHERE id > %d AND id <= %d ORDER BY id) TO STDOUT (FORMAT csv)"
	var csv bytes.Buffer
	if _, err := e.db.CopyTo(ctx, &csv, fmt.Sprintf(copySQL, export.DoneOrderID, end)); err != nil {
		return false, err
	}
	return false, e.queries.AddExportPart(ctx, store.AddExportPartParams{ID: id, CSV: csv.Bytes(), DoneOrderID: end})
}

// work runs an export to its end, or marks it failed when River will not try again.
func (e *exports) work(ctx context.Context, job *river.Job[exportJob]) (err error) {
	ctx = asTenant(ctx, job.Args.Tenant)
	step := txn.Wrap(e.db, exportPart, e.writePart)
	for done := false; !done && err == nil; {
		done, err = step(ctx, job.Args.ID)
	}
	if err == nil || job.Attempt < job.MaxAttempts {
		return err
	}
	markErr := e.db.RunInTx(context.WithoutCancel(ctx), failExport, func(ctx context.Context) error {
		return e.queries.EndExport(ctx, store.EndExportParams{ID: job.Args.ID, State: "failed"})
	})
	return errors.Join(err, markErr)
}
