package txnslog_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txnslog"
	"github.com/txbound/txbound/txn/txntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func logged(cfg txn.Config) (txn.Config, *strings.Builder) {
	out := new(strings.Builder)
	cfg.Logger = slog.New(slog.DiscardHandler)
	return txnslog.Instrument(cfg, slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: withoutTime}))), out
}

func TestTimeoutIsLoggedWithoutItsKeyOrErrorText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, out := logged(txn.Config{})
		_, err := txn.Once(t.Context(), txntest.NewRunner(cfg), txn.Spec{Name: "pay", Timeout: time.Second}, "secret key",
			func(ctx context.Context) (int, error) {
				<-ctx.Done()
				return 0, errors.New("secret argument")
			})
		assert.ErrorContains(t, err, "secret")
		assert.Equal(t, `level=WARN msg="txn: unit" unit=pay outcome=timed_out attempts=1 budget=1s elapsed=1s `+
			"pool_wait=0s hold_time=1s in_database=0s unwind_time=0s phase=callback\n", out.String())
	})
}

func TestFailureIsLoggedWithWhereItWasButNotItsSQL(t *testing.T) {
	cfg, out := logged(txn.Config{})
	cfg.Observe(t.Context(), txn.Report{Name: "pay", Outcome: txn.TimedOut, Code: "57014", Cause: &txn.Error{
		Phase: txn.PhaseStatement, Innermost: "debit", Statement: "Lock", SQL: "SELECT 'secret'", Session: 7, Blocker: &txn.Blocker{Session: 8},
	}})
	assert.Contains(t, out.String(), `phase=statement innermost=debit statement=Lock session=7 blocker="session 8" code=57014`)
	assert.NotContains(t, out.String(), "secret")
}

func TestLevelFollowsTheOutcome(t *testing.T) {
	for level, outcomes := range map[string][]txn.Outcome{
		"DEBUG": {txn.Committed},
		"INFO":  {txn.RolledBack, txn.Canceled},
		"WARN":  {txn.TimedOut, txn.Rejected, txn.Shed, txn.Stuck, txn.Unanswered},
		"ERROR": {txn.Unknown, txn.Partial},
	} {
		for _, outcome := range outcomes {
			cfg, out := logged(txn.Config{})
			cfg.Observe(t.Context(), txn.Report{Outcome: outcome})
			assert.Regexp(t, "^level="+level+" .* outcome="+string(outcome)+" ", out.String())
		}
	}
}

func TestLostConnectionAndFailedCancelAreWarnings(t *testing.T) {
	cfg, out := logged(txn.Config{})
	cfg.Observe(t.Context(), txn.Report{Outcome: txn.Committed, ConnLost: true})
	cfg.Observe(t.Context(), txn.Report{Outcome: txn.Canceled, CancelErr: errors.New("secret")})
	assert.Regexp(t, "^level=WARN .* connection_lost=true\nlevel=WARN .* cancel_failed=true\n$", out.String())
	assert.NotContains(t, out.String(), "secret")
}

func TestUnitIsLoggedEvenIfTheUsersObserverPanics(t *testing.T) {
	cfg, out := logged(txn.Config{Observe: func(context.Context, txn.Report) { panic("observer") }})
	assert.PanicsWithValue(t, "observer", func() { cfg.Observe(t.Context(), txn.Report{Name: "pay"}) })
	assert.Contains(t, out.String(), "unit=pay")
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}
