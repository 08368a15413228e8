package engine_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// schedule lists what a rig does to stop a statement, with the time of each event.
func (r *rig) schedule(start time.Time) (events []string) {
	for i, event := range r.events {
		if event != "acquire" && event != "release" {
			events = append(events, fmt.Sprint(event, " ", r.times[i].Sub(start)))
		}
	}
	return events
}

func TestScheduleOfAStop(t *testing.T) {
	const grace = 400 * ms
	for name, c := range map[string]struct {
		leave      time.Duration // when the caller does, if before the deadline at 1 s
		limited    bool
		inUserCode bool
		ends       time.Duration // when the statement does
		want       []string
	}{
		"a short statement ends by itself when the caller leaves": {leave: 100 * ms, ends: 100*ms + ms/2, want: []string{"rollback 100.5ms"}},
		"a longer one is cancelled at doubling intervals": {leave: 100 * ms, ends: 110 * ms,
			want: []string{"cancel 101ms", "cancel 103ms", "cancel 107ms", "rollback 110ms"}},
		"the server's limit gets time to fire": {limited: true, ends: 1009 * ms, want: []string{"rollback 1.009s"}},
		"a late limit is helped":               {limited: true, ends: 1011 * ms, want: []string{"cancel 1.01s", "rollback 1.011s"}},
		"with no limit the cancel is at once":  {ends: 1001 * ms, want: []string{"cancel 1s", "rollback 1.001s"}},
		"after Grace the connection is closed": {limited: true, ends: 1401 * ms, want: []string{
			"cancel 1.01s", "cancel 1.03s", "cancel 1.07s", "cancel 1.15s", "cancel 1.25s", "cancel 1.35s", "kill 1.4s", "rollback 1.401s"}},
		"application code gets a moment to return": {limited: true, inUserCode: true, ends: 1040 * ms,
			want: []string{"cancel 1.01s", "kill 1.03s", "rollback 1.04s"}},
	} {
		bubble(t, name, func(t *testing.T) {
			r, start := newRig(t, 1, txn.Config{Grace: grace}), time.Now()
			caller, leave := context.WithCancel(t.Context())
			defer time.AfterFunc(cmp.Or(c.leave, time.Hour), leave).Stop()
			assert.Error(t, r.RunInTx(caller, spec, func(ctx context.Context) error {
				_, err := r.Do(ctx, "", func(st *engine.Statement) error {
					if st.InUserCode(c.inUserCode); c.limited {
						st.Limited()
					}
					time.Sleep(c.ends)
					return nil
				})
				return err
			}))
			assert.Equal(t, c.want, r.schedule(start))
		})
	}
}

func TestStuckCallbackLosesItsLocksAtTheDeadlineAndIsReportedOnceAfterGrace(t *testing.T) {
	for took, want := range map[time.Duration][]txn.Outcome{2099 * ms: {txn.TimedOut}, time.Minute: {txn.Stuck, txn.TimedOut}} {
		bubble(t, took.String(), func(t *testing.T) {
			r, start := newRig(t, 1, txn.Config{}), time.Now()
			assert.ErrorIs(t, r.RunInTx(t.Context(), spec, func(context.Context) error { time.Sleep(took); return nil }), txn.ErrTimeout)
			assert.Equal(t, []string{"rollback 1s"}, r.schedule(start))
			require.Len(t, r.reports, len(want))
			for i, report := range r.reports {
				assert.Equal(t, want[i], report.Outcome)
				assert.Equal(t, map[txn.Outcome]time.Duration{txn.Stuck: 2100 * ms, txn.TimedOut: took}[report.Outcome], report.Elapsed)
			}
		})
	}
}

func TestCommitIsGivenUpAtTheDeadlinePlusGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t, 1, txn.Config{}), time.Now()
		caller, leave := context.WithCancel(t.Context())
		r.commit = func() (bool, error) { leave(); time.Sleep(time.Minute); return false, errLost }
		assert.ErrorIs(t, r.RunInTx(caller, spec, nothing), txn.ErrCommitUnknown)
		assert.Equal(t, []string{"commit 0s", "kill 2s"}, r.schedule(start))
	})
}

// slowKeys is a key table whose looks fail until it is back.
type slowKeys struct {
	engine.Keys
	back   time.Time
	stored *engine.Record
	looks  int
}

func (k *slowKeys) Store(_ context.Context, r engine.Record) error { k.stored = &r; return nil }

func (k *slowKeys) Claim(context.Context, *engine.Record) (*engine.Record, error) {
	if k.stored != nil && time.Now().Before(k.back) {
		k.looks++
		return nil, errLost
	}
	return k.stored, nil
}

func TestSettlingGoesOnUntilHalfOfGracePastTheDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		back     time.Duration
		leaves   bool
		want     txn.Outcome
		from, to time.Duration // when Once returns
	}{
		"the table answers late":  {back: 1200 * ms, want: txn.Committed, from: 1200 * ms, to: 1328 * ms},
		"the table never answers": {back: time.Hour, want: txn.Unknown, from: 1500 * ms, to: 1500 * ms},
		"the caller has left":     {back: time.Hour, leaves: true, want: txn.Unknown},
	} {
		bubble(t, name, func(t *testing.T) {
			r, start := newRig(t, 1, txn.Config{}), time.Now()
			keys := &slowKeys{back: start.Add(c.back)}
			caller, leave := context.WithCancel(t.Context())
			defer leave()
			r.Keys, r.commit = keys, func() (bool, error) {
				if r.commit = func() (bool, error) { return true, nil }; c.leaves {
					leave()
				}
				return false, errLost
			}
			_, _ = txn.Once(caller, r, spec, "key", func(context.Context) (int, error) { return 1, nil })
			assert.Equal(t, c.want, r.last().Outcome)
			assert.WithinRange(t, time.Now(), start.Add(c.from), start.Add(c.to))
			assert.Less(t, keys.looks, 100, "it backs off")
		})
	}
}

func TestGraceEndingAmidCancelRequestsBlamesNoneThatArrived(t *testing.T) {
	for takes, blamed := range map[time.Duration]bool{0: false, 90 * ms: false, time.Second: true} {
		bubble(t, takes.String(), func(t *testing.T) {
			r := newRig(t, 1, txn.Config{Grace: 150 * ms})
			r.cancelTakes = takes
			_ = r.RunInTx(t.Context(), spec, func(ctx context.Context) error {
				_, err := r.Do(ctx, "", func(*engine.Statement) error { time.Sleep(2 * time.Second); return nil })
				return err
			})
			assert.Equal(t, blamed, r.last().CancelErr != nil)
		})
	}
}
