package mysqlx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/txbound/txbound/mysqlx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

// openShop returns a DB on a new database, whose table stock has ten of "tea".
func openShop(ctx context.Context) (db *mysqlx.DB, closeShop func()) {
	server, err := testsupport.Shared(testsupport.MySQL84)
	check(err)
	database, err := server.NewDatabase(ctx)
	check(err)
	db, err = mysqlx.Open(database.DSN, txn.Config{})
	check(err)
	_, err = db.Pool().ExecContext(ctx, "CREATE TABLE stock (sku VARCHAR(20) PRIMARY KEY, n INT) SELECT 'tea' AS sku, 10 AS n")
	check(err)
	return db, func() { check(errors.Join(db.Close(), database.Close())) }
}

func printStock(ctx context.Context, db *mysqlx.DB) {
	var n int
	check(db.Autocommit(time.Minute).QueryRowContext(ctx, "SELECT n FROM stock WHERE sku = 'tea'").Scan(&n))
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
		_, err := db.ExecContext(ctx, "UPDATE stock SET n = n - ? WHERE sku = ?", 3, "tea")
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
		if _, err := db.ExecContext(ctx, "UPDATE stock SET n = 0"); err != nil {
			return err
		}
		_, err := db.ExecContext(ctx, "DO SLEEP(60)")
		return err
	})
	fmt.Println("timed out:", errors.Is(err, txn.ErrTimeout))
	printStock(ctx, db)
	// Output:
	// timed out: true
	// in stock: 10
}

// A statement that is prepared once, at start-up, runs in the unit of each context.
func ExampleDB_PrepareContext() {
	ctx := context.Background()
	db, closeShop := openShop(ctx)
	defer closeShop()
	sell, err := db.PrepareContext(ctx, "UPDATE stock SET n = n - 1 WHERE sku = ?")
	check(err)
	defer func() { check(sell.Close()) }()

	for _, payment := range []error{nil, errors.New("card declined")} {
		fmt.Println(db.RunInTx(ctx, txn.Spec{Name: "checkout", Timeout: 30 * time.Second}, func(ctx context.Context) error {
			if _, err := sell.ExecContext(ctx, "tea"); err != nil {
				return err
			}
			return payment
		}))
	}
	printStock(ctx, db)
	// Output:
	// <nil>
	// card declined
	// in stock: 9
}

// A parameter that cannot be honoured is refused before anything connects.
func ExampleOpen() {
	_, err := mysqlx.Open("mysql://shop:secret@localhost/shop?ssl-mode=REQUIRED&connection_limit=5", txn.Config{})
	fmt.Println(err)
	// Output:
	// mysqlx: the parameter "connection_limit" is not supported: size the pool with mysqlx.WithPoolSize
}
