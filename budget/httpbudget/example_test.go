package httpbudget_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/txbound/txbound/budget"
	"github.com/txbound/txbound/budget/httpbudget"
)

func ExampleMiddleware() {
	limit, err := httpbudget.Middleware(10 * time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		left, _ := budget.Remaining(r.Context())
		_, _ = fmt.Fprintln(w, left.Round(time.Minute), "to work in")
	}))

	for _, ms := range []string{"120000", "99999999", "0", "soon"} {
		req := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil)
		req.Header.Set(httpbudget.Header, ms)
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, req)
		fmt.Print(reply.Code, " ", reply.Body)
	}
	// Output:
	// 200 2m0s to work in
	// 200 10m0s to work in
	// 504 the request was out of time before it began
	// 400 X-Request-Budget-Ms must be a whole number of milliseconds
}

func ExampleNewTransport() {
	transport, err := httpbudget.NewTransport(nil, 50*time.Millisecond)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}

	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("the server was given a budget:", r.Header.Get(httpbudget.Header) != "")
	}))
	defer server.Close()

	call := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	fmt.Println("refused with a minute left:", errors.Is(call(time.Minute), httpbudget.ErrNotSent))
	fmt.Println("refused with 20 ms left:", errors.Is(call(20*time.Millisecond), httpbudget.ErrNotSent))
	// Output:
	// the server was given a budget: true
	// refused with a minute left: false
	// refused with 20 ms left: true
}
