package orms_test

import (
	"context"
	"testing"

	"github.com/txbound/txbound/examples/orms"
)

// BenchmarkTransfer times two updates and a read: in the library's own
// transaction on the plain pool, and in a unit.
func BenchmarkTransfer(b *testing.B) {
	for _, kind := range kinds {
		b.Run(kind.String(), func(b *testing.B) {
			d := openDatabase(b, kind)
			d.server.Exec(b, "INSERT INTO accounts VALUES (1, 0), (2, 0)")
			for _, lib := range libraries {
				plain, guarded := lib.open(b, d.unguarded, d.engine), lib.open(b, d.guarded, d.engine)
				measure(b, lib.name+"/plain", func(ctx context.Context) error {
					return plain.Transaction(ctx, func(tx orms.Accounts) error { return transfer(ctx, tx) })
				})
				measure(b, lib.name+"/unit", func(ctx context.Context) error {
					return d.RunInTx(ctx, long, func(ctx context.Context) error { return transfer(ctx, guarded) })
				})
			}
		})
	}
}

func measure(b *testing.B, name string, run func(context.Context) error) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if err := run(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func transfer(ctx context.Context, repo orms.Accounts) error {
	if err := repo.Deposit(ctx, 1, -5); err != nil {
		return err
	}
	if err := repo.Deposit(ctx, 2, 5); err != nil {
		return err
	}
	_, err := repo.List(ctx)
	return err
}
