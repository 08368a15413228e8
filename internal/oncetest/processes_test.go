package oncetest

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

const (
	callersPerProcess = 25

	// With this variable set, the test binary is a worker.
	workerDSN = "ONCETEST_WORKER_DSN"

	// Whoever gets the key waits here until others are waiting for it.
	passGate = "UPDATE gate SET n = n + 1"
)

// serveCallers is a worker. For each isolation level that it reads, it has its
// callers pay with one key, and writes their receipts or errors.
func serveCallers(dsn string, in io.Reader, out io.Writer) error {
	db, err := openTill(dsn, txn.Config{})
	if err != nil {
		return err
	}
	defer db.close()
	if err := db.CreateKeyTable(context.Background()); err != nil {
		return err
	}
	for levels, spec := json.NewDecoder(in), payment; levels.Decode(&spec.Isolation) == nil; {
		key, answers := spec.Isolation.String(), make([]string, callersPerProcess)
		var callers sync.WaitGroup
		for i := range answers {
			callers.Go(func() {
				var err error
				answers[i], err = txn.Once(context.Background(), db, spec, key, func(ctx context.Context) (string, error) {
					_, gateErr := db.SQL().ExecContext(ctx, passGate)
					receipt, err := db.book(ctx, key)
					return receipt, errors.Join(gateErr, err)
				})
				if err != nil {
					answers[i] = err.Error()
					log.Print(err) // now, since the test is still waiting for this caller to queue
				}
			})
		}
		callers.Wait()
		if err := json.NewEncoder(out).Encode(answers); err != nil {
			return err
		}
	}
	return nil
}

type worker struct {
	*json.Encoder
	*json.Decoder
}

func startWorker(t *testing.T, dsn string) worker {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerDSN+"="+dsn, "GORACE=atexit_sleep_ms=0"), os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { assert.NoError(t, errors.Join(in.Close(), cmd.Wait())) })
	return worker{json.NewEncoder(in), json.NewDecoder(out)}
}

func TestFiftyCallersInTwoProcessesApplyOneWrite(t *testing.T) {
	onEach(t, testsupport.Kinds(), func(t *testing.T, kind testsupport.Kind) {
		d := testsupport.Fresh(t, kind)
		d.Exec(t, createLedger+"; CREATE TABLE gate (id int PRIMARY KEY, n int); INSERT INTO gate VALUES (1, 0)")
		workers := []worker{startWorker(t, d.DSN), startWorker(t, d.DSN)}
		levels := []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
		for _, level := range levels {
			open := d.HoldLock(t, "SELECT n FROM gate FOR UPDATE")
			for _, w := range workers {
				require.NoError(t, w.Encode(level))
			}
			d.Await(t, func(a testsupport.Activity) bool { // each process lets one repeat wait on the server
				return a.Running(passGate) == 1 && a.Running("txbound_keys") == len(workers)
			})
			open()

			answers := make([][]string, len(workers))
			for i, w := range workers {
				require.NoError(t, w.Decode(&answers[i]))
			}
			booked := ledger(t, d)[level.String()]
			require.Len(t, booked, 1, level)
			assert.Equal(t, slices.Repeat(booked, 2*callersPerProcess), slices.Concat(answers...), level)
		}
		assert.Equal(t, len(levels), d.Int(t, "SELECT n FROM gate"))
	})
}
