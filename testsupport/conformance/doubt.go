package conformance

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/testsupport"
	"github.com/txbound/txbound/txn"
)

func doubtCases() []testCase {
	return []testCase{
		{name: "OnceSettlesInTheTableThatAWrapperChose", run: onceThroughAWrapper, only: readableWire},
		{name: "UnknownCommitOfADetachedUnitIsNeverATimeout", run: unknownInsideATimeout, only: readableWire},
		{name: "ReadOnlyUnitIsNeverUnknown", run: readOnlyLosesCommit, only: readableWire},
		{name: "SlowValuerRunsOnce", run: slowValuer},
	}
}

// A tenantRunner runs each unit in the given schema.
type tenantRunner struct {
	*client
	enter string
}

func (r tenantRunner) RunInTx(ctx context.Context, spec txn.Spec, fn func(context.Context) error) error {
	return r.client.RunInTx(ctx, spec, func(ctx context.Context) error {
		if err := r.exec(ctx, r.enter); err != nil {
			return err
		}
		return fn(ctx)
	})
}

// newTenant makes a schema with a key table of its own.
func (c *client) newTenant() (schema string, _ txn.Runner) {
	f := c.f
	f.spent = true
	schema = f.server.Name + "_tenant"
	f.server.Exec(f.t, "CREATE SCHEMA "+schema)
	if f.Kind.IsPostgres() {
		f.server.Exec(f.t, "CREATE TABLE "+schema+".txbound_keys (LIKE txbound_keys INCLUDING ALL)")
		return schema, tenantRunner{c, "SET LOCAL search_path = " + schema}
	}
	f.t.Cleanup(func() { f.server.Exec(f.t, "DROP SCHEMA "+schema) })
	f.server.Exec(f.t, "CREATE TABLE "+schema+".txbound_keys LIKE txbound_keys")
	return schema, tenantRunner{c, "USE " + schema}
}

func onceThroughAWrapper(t *testing.T, f *fixture) {
	db := f.openKeyed(setup{proxy: true})
	schema, tenant := db.newTenant()
	for key, stored := range map[string]bool{"reply lost": true, "request lost": false} {
		var hooks hookLog
		_, err := txn.Once(t.Context(), tenant, payment, key, func(ctx context.Context) (int, error) {
			hooks.add(ctx, t, 1)
			db.proxy.On(testsupport.IsCommit, map[bool]testsupport.Action{true: testsupport.CutReply, false: testsupport.CutRequest}[stored])
			return 1, nil
		})
		status, statusErr := txn.KeyStatus(t.Context(), tenant, payment, key)
		require.NoError(t, statusErr)
		if stored {
			assert.NoError(t, err)
			assert.Equal(t, hookLog{1}, hooks)
			assert.Equal(t, txn.KeyCommitted, status)
		} else {
			assert.ErrorIs(t, err, txn.ErrUnavailable)
			assert.Equal(t, hookLog{-1}, hooks)
			assert.Equal(t, txn.KeyAbsent, status)
		}
	}
	assert.Equal(t, 1, f.server.Int(t, "SELECT count(*) FROM "+schema+".txbound_keys"))
	assert.Zero(t, f.keyCount())
}

func unknownInsideATimeout(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true, pool: 2})
	for id, pass := range []func(context.Context, error) error{
		func(_ context.Context, err error) error { return err },
		func(ctx context.Context, err error) error { return errors.Join(ctx.Err(), err) },
	} {
		err := db.RunInTx(t.Context(), brief, func(ctx context.Context) error {
			err := db.commitWith(txn.Detach(context.WithoutCancel(ctx)), ample, id, testsupport.CutReply)
			<-ctx.Done()
			return pass(ctx, err)
		})
		assertClass(t, err, txn.Unknown)
		assertInvitesNoRetry(t, err)
	}
	assert.Equal(t, []int{0, 1}, f.items())
}

func readOnlyLosesCommit(t *testing.T, f *fixture) {
	db := f.open(setup{proxy: true})
	var hooks hookLog
	err := db.RunInTx(t.Context(), txn.Spec{Timeout: long, ReadOnly: true}, func(ctx context.Context) error {
		hooks.add(ctx, t, 1)
		_, err := db.number(ctx, "SELECT count(*) FROM items")
		db.proxy.On(testsupport.IsCommit, testsupport.CutReply)
		return err
	})
	db.assertFailed(err, txn.RolledBack)
	assert.ErrorIs(t, err, txn.ErrUnavailable)
	assert.Equal(t, hookLog{-1}, hooks)
	assert.Empty(t, db.logged())
}

// A valueFunc is an argument that runs application code.
type valueFunc func() (driver.Value, error)

func (f valueFunc) Value() (driver.Value, error) { return f() }

func slowValuer(t *testing.T, f *fixture) {
	db, runs := f.open(setup{config: txn.Config{Grace: short / 4}}), 0
	_, err := db.SQL(short/2).ExecContext(t.Context(), f.sql.bind("INSERT INTO items VALUES (?)"), valueFunc(func() (driver.Value, error) {
		if runs++; runs == 1 {
			time.Sleep(short)
		}
		return int64(1), nil
	}))
	db.assertFailed(err, txn.TimedOut)
	assert.Len(t, slices.DeleteFunc(db.reports(), func(r txn.Report) bool { return r.Outcome == txn.Stuck }), 1)
	f.requireUntouched()
}
