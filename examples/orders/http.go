package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/txbound/txbound/budget/httpbudget"
	"github.com/txbound/txbound/examples/orders/store"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/txn"
)

const maxBody = 64 << 10

func routes(db *pgxtx.DB, o *orders, e *exports, log *slog.Logger) (http.Handler, error) {
	// A read of one statement needs no unit around it.
	getOrder := store.New(db.AutocommitAs(readOrder)).GetOrder

	api := http.NewServeMux()
	api.Handle("POST /orders", endpoint(log, readPlacement, o.place, markReplay(asJSON[store.Order](http.StatusCreated))))
	api.Handle("GET /orders/{id}", endpoint(log, readID, getOrder, asJSON[store.Order](http.StatusOK)))
	api.Handle("POST /orders/{id}/cancel", endpoint(log, readID, txn.Wrap(db, cancelOrder, o.cancel), asJSON[store.Order](http.StatusOK)))
	api.Handle("POST /exports", endpoint(log, readKey, e.start, markReplay(asAccepted)))
	api.Handle("GET /exports/{id}", endpoint(log, readID, e.status, asJSON[exportStatus](http.StatusOK)))
	api.Handle("GET /exports/{id}/parts/{part}", endpoint(log, readPart, e.reads.GetExportPart, asCSV))

	mux := http.NewServeMux()
	mux.Handle("/", requireTenant(log, api))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if db.Ping(r.Context()) != nil { // Ping does not queue behind a busy pool.
			writeError(w, r, log, errNoDatabase)
		}
	})

	limit, err := httpbudget.Middleware(handlerTimeout)
	if err != nil {
		return nil, err
	}
	return limit(mux), nil
}

// endpoint serves a use case. Nothing is read from or written to the client
// inside a unit, so a slow client holds no lock and no reply precedes its commit.
func endpoint[In, Out any](
	log *slog.Logger,
	read func(*http.Request, []byte) (In, error),
	useCase func(context.Context, In) (Out, error),
	write func(http.ResponseWriter, Out),
) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// Read the body to its end, even where it is not needed. On HTTP/1, net/http
		// watches for a hang-up only from then on, and a json.Decoder can stop short.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			writeError(w, r, log, errTooLarge)
			return
		} else if err != nil {
			writeError(w, r, log, errBadBody)
			return
		}
		in, err := read(r, body)
		if err != nil {
			writeError(w, r, log, err)
			return
		}
		out, err := useCase(r.Context(), in)
		if err != nil {
			writeError(w, r, log, err)
			return
		}
		write(w, out)
	}
}

func readPlacement(r *http.Request, body []byte) (p placement, err error) {
	if json.Unmarshal(body, &p.request) != nil {
		return p, errBadBody
	}
	p.key, err = readKey(r, body)
	return p, err
}

func readID(r *http.Request, _ []byte) (int64, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, errNotFound
	}
	return id, nil
}

func readPart(r *http.Request, body []byte) (store.GetExportPartParams, error) {
	part, err := strconv.ParseInt(r.PathValue("part"), 10, 32)
	if err != nil {
		return store.GetExportPartParams{}, errNotFound
	}
	id, err := readID(r, body)
	return store.GetExportPartParams{ExportID: id, Part: int32(part)}, err
}

// A write fails only if the client has gone, and then there is no one to tell.

func asJSON[T any](status int) func(http.ResponseWriter, T) {
	return func(w http.ResponseWriter, value T) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(value)
	}
}

func asAccepted(w http.ResponseWriter, status exportStatus) {
	w.Header().Set("Location", status.URL)
	asJSON[exportStatus](http.StatusAccepted)(w, status)
}

func asCSV(w http.ResponseWriter, text []byte) {
	w.Header().Set("Content-Type", "text/csv")
	_, _ = w.Write(text)
}
