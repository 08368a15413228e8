package httpbudget_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/budget"
	"github.com/txbound/txbound/budget/httpbudget"
)

func limited(tb testing.TB, limit time.Duration, h http.HandlerFunc) http.Handler {
	tb.Helper()
	middleware, err := httpbudget.Middleware(limit)
	require.NoError(tb, err)
	return middleware(h)
}

func serve(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

// get returns the status and body of the reply to a request with the given budget lines.
func get(ctx context.Context, t *testing.T, client *http.Client, url string, lines ...string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	require.NoError(t, err)
	req.Header[httpbudget.Header] = lines
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer func() { assert.NoError(t, resp.Body.Close()) }()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(body)
}

// reportMinutes answers coarsely, so that a slow machine gives the same answer.
func reportMinutes(w http.ResponseWriter, r *http.Request) {
	left, _ := budget.Remaining(r.Context())
	_, _ = fmt.Fprint(w, left.Round(time.Minute).Minutes())
}

func TestEveryHeaderHasADefinedAnswer(t *testing.T) {
	const (
		malformed = "X-Request-Budget-Ms must be a whole number of milliseconds\n"
		late      = "the request was out of time before it began\n"
	)
	h := limited(t, 10*time.Minute, reportMinutes)
	server := serve(t, h)
	for name, c := range map[string]struct {
		lines  []string
		status int
		body   string
	}{
		"absent":             {nil, 200, "10"},
		"shorter":            {[]string{"120000"}, 200, "2"},
		"longer":             {[]string{"6000000"}, 200, "10"},
		"past a Duration":    {[]string{"9223372036855"}, 200, "10"},
		"past 64 bits":       {[]string{"18446744073709551617"}, 200, "10"},
		"thousands of nines": {[]string{strings.Repeat("9", 5000)}, 200, "10"},
		"padded":             {[]string{" \t120000 "}, 200, "2"},
		"leading zeros":      {[]string{"000000000000000000000120000"}, 200, "2"},
		"repeated":           {[]string{"180000", "120000", "240000"}, 200, "2"},
		"comma-joined":       {[]string{"180000, 120000,240000"}, 200, "2"},
		"zero":               {[]string{"0"}, 504, late},
		"negative":           {[]string{"-5"}, 504, late},
		"hugely negative":    {[]string{"-18446744073709551617"}, 504, late},
		"zero among others":  {[]string{"120000", "0"}, 504, late},
		"empty":              {[]string{""}, 400, malformed},
		"sign alone":         {[]string{"-"}, 400, malformed},
		"plus sign":          {[]string{"+5"}, 400, malformed},
		"fraction":           {[]string{"1.5"}, 400, malformed},
		"unit":               {[]string{"5ms"}, 400, malformed},
		"hexadecimal":        {[]string{"0x10"}, 400, malformed},
		"inner space":        {[]string{"1 000"}, 400, malformed},
		"trailing comma":     {[]string{"120000,"}, 400, malformed},
		"markup":             {[]string{"<b>5</b>"}, 400, malformed},
		"one bad of several": {[]string{"0", "soon"}, 400, malformed},
	} {
		t.Run(name, func(t *testing.T) {
			status, body := get(t.Context(), t, server.Client(), server.URL, c.lines...)
			assert.Equal(t, c.status, status)
			assert.Equal(t, c.body, body)
		})
	}
}

func TestTheEarliestDeadlineEndsTheRequest(t *testing.T) {
	for _, c := range []struct {
		header      string
		outer, want time.Duration
		cause       string
	}{
		{"250", time.Hour, 250 * time.Millisecond, "the caller's budget"},
		{"1001", time.Hour, time.Second, "the server's limit"},
		{"250", time.Millisecond, time.Millisecond, "deadline exceeded"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.outer)
			defer cancel()
			req := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
			req.Header.Set(httpbudget.Header, c.header)
			var cause error
			start := time.Now()
			limited(t, time.Second, func(_ http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				cause = context.Cause(r.Context())
			}).ServeHTTP(httptest.NewRecorder(), req)
			assert.Equal(t, c.want, time.Since(start))
			require.ErrorIs(t, cause, context.DeadlineExceeded)
			assert.ErrorContains(t, cause, c.cause)
		})
	}
}

func TestARequestThatHasEndedIsNotHandled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	reply := httptest.NewRecorder()
	limited(t, time.Second, func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }).
		ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusGatewayTimeout, reply.Code)
}

func TestAHangUpStillReachesTheHandler(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	ended := make(chan error, 1)
	server := serve(t, limited(t, time.Minute, func(_ http.ResponseWriter, r *http.Request) {
		hangUp()
		<-r.Context().Done()
		ended <- r.Context().Err()
	}))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	require.ErrorIs(t, send(server.Client().Do, req), context.Canceled)
	assert.ErrorIs(t, <-ended, context.Canceled)
}

func TestMiddlewareNeedsAPositiveLimit(t *testing.T) {
	for _, limit := range []time.Duration{0, -time.Second} {
		_, err := httpbudget.Middleware(limit)
		assert.EqualError(t, err, fmt.Sprintf("httpbudget: the limit is %v; it must be positive", limit))
	}
}
