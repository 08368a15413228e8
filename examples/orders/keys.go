package main

import (
	"context"
	"net/http"

	"github.com/txbound/txbound/txn"
)

const replayHeader = "Idempotent-Replayed"

// An answer is the result of a request with an idempotency key.
type answer[T any] struct {
	value    T
	replayed bool
}

// once runs fn once for each key of the tenant in ctx. A repeat is refused if its
// content differs or the first still runs, and otherwise gets the first result.
func once[T any](ctx context.Context, db txn.Runner, spec txn.Spec, key string, content []byte, fn func(context.Context) (T, error)) (a answer[T], err error) {
	a.value, err = txn.Once(ctx, db, spec, key, fn, txn.Scope(tenantOf(ctx)), txn.Request(content), txn.NoWait(), txn.Replayed(&a.replayed))
	return a, err
}

// readKey leaves it to Once to refuse a missing key.
func readKey(r *http.Request, _ []byte) (string, error) {
	return r.Header.Get("Idempotency-Key"), nil
}

func markReplay[T any](write func(http.ResponseWriter, T)) func(http.ResponseWriter, answer[T]) {
	return func(w http.ResponseWriter, a answer[T]) {
		if a.replayed {
			w.Header().Set(replayHeader, "true")
		}
		write(w, a.value)
	}
}
