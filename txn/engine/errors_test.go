package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/txntest"
)

func TestEachFailureMatchesItsOwnClassAndNoOther(t *testing.T) {
	errLeft, errDriver := errors.New("the client left"), errors.New("driver error")
	classes := []error{
		txn.ErrTimeout, txn.ErrExceedsCaller, txn.ErrNoDeadline, txn.ErrCommitUnknown, txn.ErrPartialCommit, txn.ErrBusy,
		context.DeadlineExceeded, context.Canceled, os.ErrDeadlineExceeded, txntest.ErrConflict, errBoom, errLeft, errDriver,
	}
	timeout := []error{txn.ErrTimeout, context.DeadlineExceeded}
	type scene struct {
		*rig
		ctx   context.Context
		leave func()
	}
	for name, c := range map[string]struct {
		fn      func(scene) error
		outcome txn.Outcome
		matches []error
	}{
		"callback error": {func(scene) error { return errBoom }, txn.RolledBack, []error{errBoom}},
		"late nil":       {func(scene) error { time.Sleep(time.Second); return nil }, txn.TimedOut, timeout},
		"late error":     {func(scene) error { time.Sleep(time.Second); return errBoom }, txn.TimedOut, append(timeout, errBoom)},
		"late statement": {func(s scene) error { <-s.ctx.Done(); return s.statement(s.ctx, errDriver) }, txn.TimedOut, timeout},
		"caller leaves":  {func(s scene) error { s.leave(); return nil }, txn.Canceled, []error{context.Canceled, errLeft}},
		"caller leaves, then the deadline passes": {
			func(s scene) error { s.leave(); time.Sleep(time.Second); return errBoom },
			txn.Canceled, []error{context.Canceled, errLeft, errBoom},
		},
		"deadline passes, then the caller leaves": {
			func(s scene) error { time.Sleep(time.Second + ms); s.leave(); return nil }, txn.TimedOut, timeout,
		},
		"swallowed statement error": {
			func(s scene) error { _ = s.statement(s.ctx, errDriver); _ = s.statement(s.ctx, errBoom); return nil },
			txn.RolledBack, []error{errDriver},
		},
		"refused commit": {
			func(s scene) error { s.commit = func() (bool, error) { return true, errDriver }; return nil },
			txn.RolledBack, []error{errDriver},
		},
		"unanswered commit": {
			func(s scene) error {
				s.commit = func() (bool, error) { return false, errors.Join(classes[6:]...) }
				return nil
			},
			txn.Unknown, []error{txn.ErrCommitUnknown},
		},
		"partial commit, then a timeout": {
			func(s scene) error {
				_ = s.statement(s.ctx, fmt.Errorf("CALL: %w", txn.ErrPartialCommit))
				<-s.ctx.Done()
				return s.ctx.Err()
			},
			txn.Partial, []error{txn.ErrPartialCommit},
		},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, 1, txn.Config{})
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			err := r.RunInTx(ctx, txn.Spec{Timeout: time.Second, Attempts: 5}, func(ctx context.Context) error {
				return c.fn(scene{r, ctx, func() { cancel(errLeft) }})
			})
			for _, class := range classes {
				assert.Equal(t, slices.Contains(c.matches, class), errors.Is(err, class), "%q against %q", err, class)
			}
			assert.Equal(t, c.outcome, r.last().Outcome)
			assert.Equal(t, err, r.last().Err)
			assert.Equal(t, 1, r.last().Attempts, "only a conflict is retried")
		})
	}
}

func TestRejectionIsADeadlineErrorButNoTimeout(t *testing.T) {
	err := spec.Validate(ms)
	assert.ErrorIs(t, err, txn.ErrExceedsCaller)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, txn.ErrTimeout)
}

func TestCallbackErrorComesBackUnchanged(t *testing.T) {
	r := newRig(t, 1, txn.Config{})
	for _, nest := range []txn.Nest{txn.Join, txn.Savepoint} {
		assert.Same(t, errBoom, r.RunInTx(t.Context(), txn.Spec{Timeout: time.Hour}, func(ctx context.Context) error {
			return r.RunInTx(ctx, txn.Spec{Nest: nest}, func(context.Context) error { return errBoom })
		}))
	}
}

func TestErrorTellsNamePhaseAndTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := newRig(t, 1, txn.Config{}).RunInTx(t.Context(), spec, func(context.Context) error {
			time.Sleep(1500 * ms)
			return nil
		})
		var got *txn.Error
		require.ErrorAs(t, err, &got)
		assert.Equal(t, txn.Error{Name: "order", Phase: txn.PhaseCallback, Budget: time.Second, Elapsed: time.Second, Cause: txn.ErrTimeout, Innermost: "order", Session: 7}, *got)
		assert.EqualError(t, err, `txn: unit "order", in callback after 1s of 1s (pool 0s, database 0s, Go 1s; session 7): out of time`)
	})
}

func TestUnknownCommitGoesToTheDefaultLogger(t *testing.T) {
	var logged strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))

	r := txntest.NewRunner(txn.Config{})
	r.LoseNextCommitReply()
	assert.ErrorIs(t, r.RunInTx(t.Context(), txn.Spec{Name: "order", Timeout: time.Minute}, func(ctx context.Context) error {
		_, err := txn.Once(ctx, r, spec, "request-9", func(context.Context) (int, error) { return 1, nil })
		return err
	}), txn.ErrCommitUnknown, "a nested Once settles nothing")
	assert.Regexp(t, `level=ERROR .* unit=order key=request-9`, logged.String())
}
