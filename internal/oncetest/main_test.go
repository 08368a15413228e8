package oncetest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/mysqlx"
	pgxtx "github.com/txbound/txbound/pgx"
	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func TestMain(m *testing.M) {
	if dsn := os.Getenv(workerDSN); dsn != "" {
		if err := serveCallers(dsn, os.Stdin, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

const patience = time.Minute

var payment = txn.Spec{Name: "pay", Timeout: patience}

// onEach runs a subtest for each kind, all at once: they mostly wait, which
// go test's -parallel does not allow for.
func onEach(t *testing.T, kinds []testsupport.Kind, test func(*testing.T, testsupport.Kind)) {
	t.Parallel()
	var running sync.WaitGroup
	for _, kind := range kinds {
		running.Go(func() { t.Run(kind.String(), func(t *testing.T) { test(t, kind) }) })
	}
	running.Wait()
}

type adapter interface {
	txn.Runner
	SQL() *sql.DB
	CreateKeyTable(context.Context) error
}

// A till takes payments through either adapter.
type till struct {
	adapter
	close func()
}

func openTill(dsn string, cfg txn.Config) (till, error) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	if strings.HasPrefix(dsn, "postgres") {
		db, err := pgxtx.Open(context.Background(), fmt.Sprint(dsn, "&pool_max_conns=", callersPerProcess), cfg)
		return till{db, db.Close}, err
	}
	db, err := mysqlx.Open(dsn, cfg, mysqlx.WithPoolSize(callersPerProcess))
	return till{db, func() { _ = db.Close() }}, err
}

// newTill returns a till on a database that has the key table.
func newTill(t *testing.T, dsn string, cfg txn.Config) till {
	db, err := openTill(dsn, cfg)
	require.NoError(t, err)
	t.Cleanup(db.close)
	require.NoError(t, db.CreateKeyTable(t.Context()))
	return db
}

// The ledger has no unique index, so a write that is applied twice shows.
const createLedger = "CREATE TABLE ledger (payment varchar(40) NOT NULL, receipt varchar(40) NOT NULL)"

// book adds a row to the ledger, and returns its receipt, which is new each time.
func (db till) book(ctx context.Context, key string) (string, error) {
	receipt := rand.Text()
	_, err := db.SQL().ExecContext(ctx, fmt.Sprintf("INSERT INTO ledger VALUES ('%s', '%s')", key, receipt))
	return receipt, err
}

func (db till) pay(spec txn.Spec, key string) (string, error) {
	return txn.Once(context.Background(), db, spec, key, func(ctx context.Context) (string, error) { return db.book(ctx, key) })
}

// ledger returns the committed receipts of each key.
func ledger(t *testing.T, d *testsupport.Database) map[string][]string {
	rows, err := d.Admin.Query("SELECT payment, receipt FROM ledger")
	require.NoError(t, err)
	defer rows.Close()
	receipts := map[string][]string{}
	for rows.Next() {
		var key, receipt string
		require.NoError(t, rows.Scan(&key, &receipt))
		receipts[key] = append(receipts[key], receipt)
	}
	require.NoError(t, rows.Err())
	return receipts
}
