package pgxtx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// openShop returns a DB on a new database, whose table stock has ten of "tea".
func openShop(ctx context.Context) (db *pgxtx.DB, closeShop func()) {
	server, err := testsupport.Shared(testsupport.AnyPostgres)
	check(err)
	database, err := server.NewDatabase(ctx)
	check(err)
	db, err = pgxtx.Open(ctx, database.DSN, txn.Config{})
	check(err)
	_, err = db.Pool().Exec(ctx, "CREATE TABLE stock (sku text PRIMARY KEY, n int); INSERT INTO stock VALUES ('tea', 10)")
	check(err)
	return db, func() { db.Close(); check(database.Close()) }
}

func printStock(ctx context.Context, db *pgxtx.DB) {
	var n int
	check(db.Autocommit(time.Minute).QueryRow(ctx, "SELECT n FROM stock WHERE sku = 'tea'").Scan(&n))
	fmt.Println("in stock:", n)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Each statement finds its transaction in the context.
func ExampleDB_RunInTx() {
	ctx := context.Background()
	db, closeShop := openShop(ctx)
	defer closeShop()

	err := db.RunInTx(ctx, txn.Spec{Name: "checkout", Timeout: 30 * time.Second}, func(ctx context.Context) error {
		_, err := db.Exec(ctx, "UPDATE stock SET n = n - $1 WHERE sku = $2", 3, "tea")
		return err
	})
	fmt.Println("error:", err)
	printStock(ctx, db)
	// Output:
	// error: <nil>
	// in stock: 7
}

// At the deadline the statement stops on the server, and the earlier write is undone.
func ExampleDB_RunInTx_timeout() {
	ctx := context.Background()
	db, closeShop := openShop(ctx)
	defer closeShop()

	err := db.RunInTx(ctx, txn.Spec{Name: "checkout", Timeout: 200 * time.Millisecond}, func(ctx context.Context) error {
		if _, err := db.Exec(ctx, "UPDATE stock SET n = 0"); err != nil {
			return err
		}
		_, err := db.Exec(ctx, "SELECT pg_sleep(60)")
		return err
	})
	fmt.Println("timed out:", errors.Is(err, txn.ErrTimeout))
	printStock(ctx, db)
	// Output:
	// timed out: true
	// in stock: 10
}

// A queued write travels with COMMIT, so its row is locked for no round trip.
func ExampleDB_Queue() {
	ctx := context.Background()
	db, closeShop := openShop(ctx)
	defer closeShop()

	check(db.RunInTx(ctx, txn.Spec{Name: "restock", Timeout: 30 * time.Second}, func(ctx context.Context) error {
		return db.Queue(ctx, "UPDATE stock SET n = n + $1 WHERE sku = $2", 5, "tea")
	}))
	printStock(ctx, db)
	// Output: in stock: 15
}

// Outside a unit, only a handle from Autocommit runs a statement.
func ExampleDB_Autocommit() {
	ctx := context.Background()
	db, closeShop := openShop(ctx)
	defer closeShop()

	_, err := db.Exec(ctx, "UPDATE stock SET n = 1")
	fmt.Println("no unit:", errors.Is(err, txn.ErrNoUnit))

	_, err = db.Autocommit(30*time.Second).Exec(ctx, "UPDATE stock SET n = 2")
	check(err)
	printStock(ctx, db)
	// Output:
	// no unit: true
	// in stock: 2
}
