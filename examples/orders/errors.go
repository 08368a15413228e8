package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/txn"
)

// A problem is an error whose text is fit for a client.
type problem struct {
	status  int
	State   string `json:"state"` // "failed": nothing was changed. "unknown": it may have been.
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

func failure(status int, message string) *problem { return &problem{status, "failed", message} }

var (
	errBadBody    = failure(http.StatusBadRequest, "the body is cut short or is not the JSON expected")
	errBadKey     = failure(http.StatusBadRequest, "the Idempotency-Key header is missing or too long")
	errBadOrder   = failure(http.StatusBadRequest, "an order needs a sku and a positive quantity")
	errNoTenant   = failure(http.StatusUnauthorized, "the X-Tenant header must name one tenant")
	errNotFound   = failure(http.StatusNotFound, "not found")
	errOutOfStock = failure(http.StatusConflict, "not enough in stock")
	errTooLarge   = failure(http.StatusRequestEntityTooLarge, "the body is too large")
	errKeyReused  = failure(http.StatusUnprocessableEntity, "this Idempotency-Key was used for another request")
	errHungUp     = failure(499, "the client left") // by custom, for access logs
	errInternal   = failure(http.StatusInternalServerError, "internal error")
	errNoDatabase = failure(http.StatusServiceUnavailable, "the database is unavailable; it is safe to try again")
	errOutOfTime  = failure(http.StatusGatewayTimeout, "out of time; it is safe to try again")

	// A client that was told "failed" might order again under a new key.
	errUnknown = &problem{http.StatusAccepted, "unknown", "this may have taken effect; repeat the same request to find out"}
	errKeyBusy = &problem{http.StatusConflict, "unknown", "a request with this Idempotency-Key is still running; repeat it later"}
)

func problemOf(err error) *problem {
	switch {
	case errors.Is(err, txn.ErrCommitUnknown), errors.Is(err, txn.ErrPartialCommit):
		return errUnknown
	case errors.Is(err, context.DeadlineExceeded): // timed out, shed or rejected
		return errOutOfTime
	case errors.Is(err, context.Canceled):
		return errHungUp
	case errors.Is(err, txn.ErrUnavailable):
		return errNoDatabase
	case errors.Is(err, txn.ErrBadKey):
		return errBadKey
	case errors.Is(err, txn.ErrKeyReused):
		return errKeyReused
	case errors.Is(err, txn.ErrKeyBusy):
		return errKeyBusy
	case errors.Is(err, pgx.ErrNoRows):
		return errNotFound
	}
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	return errInternal
}

func writeError(w http.ResponseWriter, r *http.Request, log *slog.Logger, err error) {
	p := problemOf(err)
	switch p {
	case errUnknown, errKeyBusy, errOutOfTime, errNoDatabase:
		w.Header().Set("Retry-After", "1")
	case errInternal:
		log.ErrorContext(r.Context(), "request failed", "route", r.Pattern, "error", err)
	}
	asJSON[*problem](p.status)(w, p)
}
