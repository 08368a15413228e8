package httpbudget_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/budget/httpbudget"
)

// recorder is a RoundTripper that keeps what it is given and sends nothing.
type recorder struct {
	sent       *http.Request
	closedIdle bool
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.sent = req
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (r *recorder) CloseIdleConnections() { r.closedIdle = true }

type body struct {
	io.Reader
	closes int
}

func (b *body) Close() error { b.closes++; return nil }

func transport(tb testing.TB, base http.RoundTripper, margin time.Duration) *httpbudget.Transport {
	tb.Helper()
	tr, err := httpbudget.NewTransport(base, margin)
	require.NoError(tb, err)
	return tr
}

func send(do func(*http.Request) (*http.Response, error), req *http.Request) error {
	resp, err := do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestTransportSendsWhatIsLeftLessTheMargin(t *testing.T) {
	const name = httpbudget.Header
	for _, c := range []struct {
		left, margin time.Duration
		header, want http.Header
	}{
		{time.Second, 0, nil, http.Header{name: {"990"}}},
		{time.Second, 100 * time.Millisecond, nil, http.Header{name: {"900"}}},
		{time.Second - 1, 0, nil, http.Header{name: {"989"}}},
		{11 * time.Millisecond, 0, nil, http.Header{name: {"1"}}},
		{time.Second, 0, http.Header{"Accept": {"a", "b"}}, http.Header{name: {"990"}, "Accept": {"a", "b"}}},
		{time.Second, 0, http.Header{name: {"5000"}}, http.Header{name: {"990"}}},
		{time.Second, 0, http.Header{name: {"5000", "40"}}, http.Header{name: {"40"}}},
		{time.Second, 0, http.Header{name: {"soon"}}, http.Header{name: {"990"}}},
		{time.Second, 0, http.Header{strings.ToLower(name): {"5000"}}, http.Header{name: {"990"}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.left)
			defer cancel()
			req := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
			req.Header = c.header.Clone()
			var base recorder
			require.NoError(t, send(transport(t, &base, c.margin).RoundTrip, req))
			assert.Equal(t, c.want, base.sent.Header)
			assert.Same(t, ctx, base.sent.Context())
			assert.Equal(t, c.header, req.Header, "the caller's request is unchanged")
		})
	}
}

func TestTransportPassesOnARequestWithNoDeadline(t *testing.T) {
	req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	var base recorder
	require.NoError(t, send(transport(t, &base, 0).RoundTrip, req))
	assert.Same(t, req, base.sent)
	assert.Empty(t, req.Header)
}

func TestTransportRefusesARequestWithNoTime(t *testing.T) {
	errCause := errors.New("the cause")
	for _, c := range []struct {
		left     time.Duration
		carried  []string
		canceled bool
		want     string
	}{
		{left: 11*time.Millisecond - 1, want: "10.999999ms is left and 10ms of it is the margin: context deadline exceeded"},
		{left: time.Millisecond, want: "1ms is left and 10ms of it is the margin: context deadline exceeded"},
		{left: -time.Second, want: "context deadline exceeded: the cause"},
		{left: time.Second, carried: []string{"-7"}, want: "its X-Request-Budget-Ms header allows no time: context deadline exceeded"},
		{left: time.Second, canceled: true, want: "context canceled"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), c.left, errCause)
			defer cancel()
			if c.canceled {
				cancel()
			}
			payload := &body{Reader: strings.NewReader("payload")}
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, "/", payload)
			require.NoError(t, err)
			req.Header[httpbudget.Header] = c.carried
			var base recorder
			client := http.Client{Transport: transport(t, &base, 0)}

			var refusal *url.Error
			require.ErrorAs(t, send(client.Do, req), &refusal)
			require.ErrorIs(t, refusal, httpbudget.ErrNotSent)
			require.EqualError(t, refusal.Err, "httpbudget: request not sent: "+c.want)
			assert.Equal(t, c.canceled, errors.Is(refusal, context.Canceled))
			assert.Equal(t, !c.canceled, errors.Is(refusal, context.DeadlineExceeded))
			assert.Equal(t, !c.canceled, refusal.Timeout())
			assert.Equal(t, c.left < 0, errors.Is(refusal, errCause))
			assert.Nil(t, base.sent)
			assert.Equal(t, 1, payload.closes)
		})
	}
}

func TestTheBudgetShrinksAtEachHop(t *testing.T) {
	backend := serve(t, limited(t, time.Hour, reportMinutes))
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = transport(t, backend.Client().Transport, 2*time.Minute)
	edge := serve(t, limited(t, time.Hour, proxy.ServeHTTP))

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	_, minutes := get(ctx, t, &http.Client{Transport: transport(t, edge.Client().Transport, time.Minute)}, edge.URL)
	assert.Equal(t, "7", minutes)
}

func TestAClientTimeoutIsABudget(t *testing.T) {
	server := httptest.NewUnstartedServer(limited(t, time.Hour, reportMinutes))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := &http.Client{Transport: transport(t, server.Client().Transport, 0), Timeout: 5 * time.Minute}
	_, minutes := get(t.Context(), t, client, server.URL)
	assert.Equal(t, "5", minutes)
}

func TestTheZeroTransportWorks(t *testing.T) {
	server := serve(t, limited(t, time.Hour, reportMinutes))
	client := &http.Client{Transport: new(httpbudget.Transport), Timeout: 5 * time.Minute}
	_, minutes := get(t.Context(), t, client, server.URL)
	assert.Equal(t, "5", minutes)
}

func TestTransportClosesIdleConnections(t *testing.T) {
	var base recorder
	(&http.Client{Transport: transport(t, &base, 0)}).CloseIdleConnections()
	assert.True(t, base.closedIdle)
}

func TestTransportRejectsANegativeMargin(t *testing.T) {
	_, err := httpbudget.NewTransport(nil, -time.Second)
	assert.EqualError(t, err, "httpbudget: the margin is -1s; it must not be negative")
}
