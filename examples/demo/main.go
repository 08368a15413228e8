// Demo shows what a deadline does to a transaction under txbound and under
// pgx.BeginFunc, on a private PostgreSQL that it starts and removes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"text/tabwriter"

	"github.com/txbound/txbound/testsupport"
)

func main() {
	if err := onPrivateServer(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func onPrivateServer() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	fmt.Println("Starting a private PostgreSQL...")
	server, err := testsupport.Start(ctx, testsupport.AnyPostgres, testsupport.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	db, err := server.NewDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	return show(ctx, db, os.Stdout)
}

const preface = `
Each transaction updates a row and then meets the trouble named. Both sides run the
same statements under the same deadline, on a warm pool with default settings.
A second connection, queued for that row, times the lock and reads what was stored.
`

// show runs every scenario with every contender and prints what was seen.
func show(ctx context.Context, db *testsupport.Database, out io.Writer) error {
	if _, err := db.Admin.ExecContext(ctx, schema); err != nil {
		return err
	}
	fmt.Fprint(out, preface)
	for i, s := range scenarios {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, s.title)
		table := tabwriter.NewWriter(out, 15, 0, 2, ' ', 0)
		fmt.Fprintln(table, "   \toutcome\tstored\treturned in\tlock held\tconnection")
		var errs string
		for _, c := range contenders {
			seen, err := try(ctx, db, s, c)
			if err != nil {
				return fmt.Errorf("scenario %d with %s: %w", i+1, c.name, err)
			}
			fmt.Fprintf(table, "   %s\t%s\n", c.name, seen.row())
			if seen.err != nil {
				errs += fmt.Sprintf("     %s says: %v\n", c.name, seen.err)
			}
		}
		if err := table.Flush(); err != nil {
			return err
		}
		fmt.Fprint(out, errs)
	}
	fmt.Fprintf(out, "\n%d. With Config.Explain, a timeout behind a lock names who held it\n", len(scenarios)+1)
	return showBlocker(ctx, db, out)
}
