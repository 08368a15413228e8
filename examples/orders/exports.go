package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/csv"
	"errors"
	"fmt"
	"log/slog"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"

	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

const ordersPerPart = 1000

// exports writes all orders as CSV. That fits no request's budget and should not
// be one long transaction, so a job does it, one part in each unit. The price is
// that an export is not a snapshot: each part shows its orders as they were then.
type exports struct {
	db      txn.Runner
	queries *store.Queries
	jobs    *river.Client[*sql.Tx]
}

func newExports(db *pgxtx.DB, queries *store.Queries, log *slog.Logger) (*exports, error) {
	// On db.SQL(), River's Insert joins the unit in its context, so a job and its
	// export commit together. This client only inserts.
	jobs, err := river.NewClient(riverdatabasesql.New(db.SQL()), &river.Config{Logger: log})
	return &exports{db, queries, jobs}, err
}

type exportStatus struct {
	URL   string   `json:"url"`
	State string   `json:"state"`
	Parts []string `json:"parts,omitempty"`
}

func exportURL(id int64) string { return fmt.Sprintf("/exports/%d", id) }

// start records an export and its job, once for each key.
func (e *exports) start(ctx context.Context, key string) (exportStatus, error) {
	return txn.Once(ctx, e.db, startExport, key, func(ctx context.Context) (exportStatus, error) {
		id, err := e.queries.CreateExport(ctx)
		if err != nil {
			return exportStatus{}, err
		}
		_, err = e.jobs.Insert(ctx, exportJob{ID: id}, nil)
		return exportStatus{URL: exportURL(id), State: "pending"}, err
	})
}

func (e *exports) status(ctx context.Context, id int64) (exportStatus, error) {
	export, err := e.queries.GetExport(ctx, id)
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
	orders, err := e.queries.ListOrders(ctx, store.ListOrdersParams{AfterID: export.DoneOrderID, LastID: export.LastOrderID, Most: ordersPerPart})
	if err != nil {
		return false, err
	}
	if len(orders) == 0 {
		return true, e.queries.EndExport(ctx, store.EndExportParams{ID: id, State: "done"})
	}

	var records [][]string
	for _, o := range orders {
		records = append(records, []string{fmt.Sprint(o.ID), o.SKU, fmt.Sprint(o.Quantity), o.State})
	}
	var text bytes.Buffer
	if err := csv.NewWriter(&text).WriteAll(records); err != nil {
		return false, err
	}
	return false, e.queries.AddExportPart(ctx, store.AddExportPartParams{ID: id, CSV: text.Bytes(), DoneOrderID: orders[len(orders)-1].ID})
}

// work runs an export to its end, or marks it failed when River will not try again.
func (e *exports) work(ctx context.Context, job *river.Job[exportJob]) (err error) {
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
