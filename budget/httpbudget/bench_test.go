package httpbudget_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/budget/httpbudget"
)

func doNothing(http.ResponseWriter, *http.Request) {}

// withTimeout is the middleware that a service would write for itself.
func withTimeout(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	plainHandler.ServeHTTP(w, r.WithContext(ctx))
}

var plainHandler http.Handler = http.HandlerFunc(doNothing)

func BenchmarkMiddleware(b *testing.B) {
	run := func(name string, h http.Handler, lines ...string) {
		b.Run(name, func(b *testing.B) {
			req := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil)
			req.Header[httpbudget.Header] = lines
			reply := httptest.NewRecorder()
			reply.Body = nil
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(reply, req)
			}
		})
	}
	h := limited(b, time.Minute, doNothing)
	run("plain", http.HandlerFunc(withTimeout))
	run("no header", h)
	run("header", h, "2500")
	run("refused", h, "0")
}

func benchmarkTrips(b *testing.B, name string, tr http.RoundTripper, url string, left time.Duration) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		ctx := b.Context()
		if left != 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, left)
			defer cancel()
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		require.NoError(b, err)
		req.Header.Set("Accept", "application/json")
		req.Header.Set("User-Agent", "benchmark")
		b.ReportAllocs()
		for b.Loop() {
			if err := send(tr.RoundTrip, req); (err != nil) != (left < 0) {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkTransport(b *testing.B) {
	base := new(recorder)
	tr := transport(b, base, 0)
	benchmarkTrips(b, "plain", base, "/", time.Hour)
	benchmarkTrips(b, "no deadline", tr, "/", 0)
	benchmarkTrips(b, "deadline", tr, "/", time.Hour)
	benchmarkTrips(b, "refused", tr, "/", -time.Second)
}

func BenchmarkLoopback(b *testing.B) {
	plain := httptest.NewServer(http.HandlerFunc(withTimeout))
	defer plain.Close()
	benchmarkTrips(b, "plain", plain.Client().Transport, plain.URL, time.Hour)

	budgeted := httptest.NewServer(limited(b, time.Minute, doNothing))
	defer budgeted.Close()
	benchmarkTrips(b, "budget", transport(b, budgeted.Client().Transport, 0), budgeted.URL, time.Hour)
}
