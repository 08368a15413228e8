package httpbudget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/txbound/txbound/budget"
)

// ErrNotSent matches the error for a request that a [Transport] refused because
// it had no time left. The error also matches [context.DeadlineExceeded], or
// [context.Canceled] if that is why, and the cause of a context that has ended.
//
// It speaks for one round trip: after a redirect, an earlier one was sent.
var ErrNotSent = errors.New("httpbudget: request not sent")

// A Transport is an [http.RoundTripper] that tells the server, in [Header], how
// long it has to answer. It is safe for concurrent use. The zero value wraps
// [http.DefaultTransport] and keeps back [budget.DefaultMargin].
type Transport struct {
	base   http.RoundTripper
	margin time.Duration
}

// NewTransport returns a Transport that sends requests through base, or through
// [http.DefaultTransport] if base is nil.
//
// The margin is kept back from each budget, and should cover getting a
// connection and the trip there and back. Zero means [budget.DefaultMargin], and
// a negative margin is an error.
func NewTransport(base http.RoundTripper, margin time.Duration) (*Transport, error) {
	if margin < 0 {
		return nil, fmt.Errorf("httpbudget: the margin is %v; it must not be negative", margin)
	}
	return &Transport{base, margin}, nil
}

// RoundTrip sends a copy of req with the time that its context has left now,
// less the margin, rounded down to a millisecond. If that is nothing, it closes
// the body and returns [ErrNotSent].
//
// A budget that req already carries, as a proxied request does, is kept only if
// it is valid and shorter. A request with no deadline is passed on as it is.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	left, limited := budget.Remaining(req.Context())
	if !limited {
		return t.next().RoundTrip(req)
	}
	if left == 0 {
		return refuse(req, budget.Check(req.Context()))
	}
	margin := cmp.Or(t.margin, budget.DefaultMargin)
	header, carried := withoutBudget(req.Header)
	ms := min(left-margin, carried).Milliseconds()
	switch {
	case carried == 0:
		return refuse(req, fmt.Errorf("its %s header allows no time: %w", Header, context.DeadlineExceeded))
	case ms <= 0:
		return refuse(req, fmt.Errorf("%v is left and %v of it is the margin: %w", left, margin, context.DeadlineExceeded))
	}
	header[Header] = []string{strconv.FormatInt(ms, 10)}
	out := *req
	out.Header = header
	return t.next().RoundTrip(&out)
}

// CloseIdleConnections passes the call on to the wrapped transport, so that
// [http.Client.CloseIdleConnections] keeps working.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.next().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) next() http.RoundTripper {
	if t.base == nil {
		return http.DefaultTransport
	}
	return t.base
}

// withoutBudget returns a copy of header without Header, and the budget that
// was there. It ignores case, since a key set directly in the map is sent too.
// The copy can share its values because no RoundTripper may change them.
func withoutBudget(header http.Header) (http.Header, time.Duration) {
	rest, carried := make(http.Header, len(header)+1), unlimited
	for name, lines := range header {
		if !strings.EqualFold(name, Header) {
			rest[name] = lines
		} else if d, ok := parse(lines); ok {
			carried = min(carried, d)
		}
	}
	return rest, carried
}

func refuse(req *http.Request, cause error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close() // the refusal is the error that matters
	}
	return nil, notSentError{cause}
}

type notSentError struct{ cause error }

func (e notSentError) Error() string   { return ErrNotSent.Error() + ": " + e.cause.Error() }
func (e notSentError) Unwrap() []error { return []error{ErrNotSent, e.cause} }

// Timeout is what url.Error asks of the error that it wraps.
func (e notSentError) Timeout() bool { return errors.Is(e.cause, context.DeadlineExceeded) }
