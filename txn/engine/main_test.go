package engine_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
	"github.com/txbound/txbound/txn/txntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var (
	errBoom = errors.New("boom")
	spec    = txn.Spec{Name: "order", Timeout: time.Second}
	step    = txn.Spec{Name: "step", Nest: txn.Savepoint}
)

var (
	errLost, errDemoted, errStale = errors.New("lost"), errors.New("read-only"), errors.New("stale")

	faults = map[error]engine.Fault{txntest.ErrConflict: engine.Conflict, errLost: engine.Lost, errDemoted: engine.Demoted, errStale: engine.StalePlan}
)

func nothing(context.Context) error { return nil }

// bubble runs a subtest on a fake clock, so that durations are exact.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// A rig is the engine on a pool of fixed size which lists its calls and lets a
// test act inside some of them.
type rig struct {
	*engine.Engine
	engine.Keys

	slots  chan struct{}
	commit func() (known bool, err error)
	idle   func() time.Duration
	ping   func(context.Context) error

	savepoint, cancel, close func() error // each may be nil
	cancelTakes              time.Duration

	mu      sync.Mutex
	events  []string
	times   []time.Time // of the events
	reports []txn.Report
	log     strings.Builder
}

func newRig(t *testing.T, size int, cfg txn.Config) *rig {
	t.Helper()
	r := &rig{slots: make(chan struct{}, size), commit: func() (bool, error) { return true, nil }}
	r.idle = func() time.Duration { return 0 }
	cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	if cfg.Observe == nil {
		cfg.Observe = func(_ context.Context, report txn.Report) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reports = append(r.reports, report)
		}
	}
	var err error
	r.Engine, err = engine.New(r, cfg)
	require.NoError(t, err)
	return r
}

// note adds to the record of what happened, in order.
func (r *rig) note(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events, r.times = append(r.events, event), append(r.times, time.Now())
}

// act notes an event, and calls f unless it is nil.
func (r *rig) act(event string, f func() error) error {
	if r.note(event); f == nil {
		return nil
	}
	return f()
}

// Close makes a rig the results of a statement too.
func (r *rig) Close() error { return r.act("close", r.close) }

func (r *rig) last() txn.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reports[len(r.reports)-1]
}

// statement runs one that comes to err.
func (r *rig) statement(ctx context.Context, err error) error {
	_, err = r.Do(ctx, "", func(*engine.Statement) error { return err })
	return err
}

func (r *rig) Acquire(ctx context.Context) (engine.Conn, error) {
	select {
	case r.slots <- struct{}{}:
		r.note("acquire")
		return rigConn{r}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *rig) Stats() txn.PoolStats { return txn.PoolStats{Max: cap(r.slots), InUse: len(r.slots)} }
func (*rig) Code(error) string      { return "" }
func (r *rig) Free() int            { return cap(r.slots) - len(r.slots) }
func (r *rig) DropIdle()            { r.note("drop idle") }

type rigConn struct{ *rig }

func (c rigConn) Commit(context.Context) (bool, error) {
	c.note("commit")
	return c.commit()
}

func (c rigConn) Rollback(context.Context) error {
	c.note("rollback")
	return nil
}

func (c rigConn) Release(reuse bool) bool {
	c.note("release")
	<-c.slots
	return reuse
}

func (c rigConn) Savepoint(_ context.Context, _ time.Time, name string) error {
	return c.act("savepoint "+name, c.savepoint)
}

func (c rigConn) RollbackTo(_ context.Context, name string) error {
	return c.act("rollback to "+name, nil)
}
func (c rigConn) Cancel(ctx context.Context) error {
	err := c.act("cancel", c.cancel)
	select {
	case <-ctx.Done():
	case <-time.After(c.cancelTakes):
	}
	return cmp.Or(err, ctx.Err())
}
func (c rigConn) Kill()                          { c.note("kill") }
func (c rigConn) LastUsed() time.Time            { return time.Now().Add(-c.idle()) }
func (c rigConn) Ping(ctx context.Context) error { c.note("ping"); return c.ping(ctx) }
func (rigConn) Begin(engine.Tx)                  {}
func (rigConn) Session() engine.Session          { return engine.Session{ID: 7, Key: "ours"} }
func (rigConn) RollsBackTo(sql string) bool      { return sql == "ROLLBACK TO" }
func (rigConn) Idle() bool                       { return true }
func (rigConn) Diagnose(err error) engine.Fault {
	for cause, fault := range faults {
		if errors.Is(err, cause) {
			return fault
		}
	}
	return engine.NoFault
}
func (rigConn) Finish(_ context.Context, err error) error { return err }
func (rigConn) Flush(context.Context, time.Time) error    { return nil }
func (rigConn) ReleaseSavepoint(string)                   {}
