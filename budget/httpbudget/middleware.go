package httpbudget

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/txbound/txbound/budget"
)

var (
	errServerLimit  = fmt.Errorf("httpbudget: the server's limit has passed: %w", context.DeadlineExceeded)
	errCallerBudget = fmt.Errorf("httpbudget: the caller's budget is spent: %w", context.DeadlineExceeded)
)

// Middleware returns middleware that gives each request's context a deadline:
// limit from now, or sooner if [Header] asks for that. The header can never
// lengthen the limit, and of several values the smallest counts. The context's
// cause tells which of the two ended it. It is an error if limit is not positive.
//
// The handler does not run for a request that is already out of time (a budget
// of zero or less, or a context that has ended), which gets 504 Gateway Timeout,
// nor for one whose header is not a decimal integer, which gets 400 Bad Request.
//
// The deadline interrupts only what watches the context. The handler still
// writes its own reply, because only it knows whether its work took effect, and
// a slow request body is a matter for [http.Server.ReadTimeout].
func Middleware(limit time.Duration) (func(http.Handler) http.Handler, error) {
	if limit <= 0 {
		return nil, fmt.Errorf("httpbudget: the limit is %v; it must be positive", limit)
	}
	return func(next http.Handler) http.Handler { return &handler{next, limit} }, nil
}

type handler struct {
	next  http.Handler
	limit time.Duration
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asked, ok := parse(r.Header[Header])
	if !ok {
		http.Error(w, Header+" must be a whole number of milliseconds", http.StatusBadRequest)
		return
	}
	if left, limited := budget.Remaining(r.Context()); asked == 0 || limited && left == 0 {
		http.Error(w, "the request was out of time before it began", http.StatusGatewayTimeout)
		return
	}
	timeout, cause := h.limit, errServerLimit
	if asked < timeout {
		timeout, cause = asked, errCallerBudget
	}
	ctx, cancel := context.WithTimeoutCause(r.Context(), timeout, cause)
	defer cancel()
	h.next.ServeHTTP(w, r.WithContext(ctx))
}
