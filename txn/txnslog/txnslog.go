// Package txnslog logs a line for each outermost unit.
//
// A line has unit, outcome, attempts, budget, elapsed, pool_wait, hold_time,
// in_database and unwind_time. Where they apply it adds phase, innermost,
// statement, session, blocker, code, connection_lost and cancel_failed.
//
// Keys, arguments and error texts are never logged: a server's message can
// quote the row that it refused.
package txnslog

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/txbound/txbound/txn"
)

// Instrument returns cfg with logging to logger added; nil means [slog.Default].
// The Observe that cfg already has is still called.
//
// Commits are logged at Debug; rollbacks and cancellations at Info; timeouts,
// rejections, shed units, unanswered queries, stuck callbacks, lost
// connections and failed cancels at Warn; unknown and partial commits at Error.
func Instrument(cfg txn.Config, logger *slog.Logger) txn.Config {
	inner := cfg.Observe
	cfg.Observe = func(ctx context.Context, r txn.Report) {
		defer write(ctx, cmp.Or(logger, slog.Default()), r) // even if inner panics
		if inner != nil {
			inner(ctx, r)
		}
	}
	return cfg
}

func write(ctx context.Context, logger *slog.Logger, r txn.Report) {
	level := levelOf(r)
	if !logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("unit", r.Name),
		slog.String("outcome", string(r.Outcome)),
		slog.Int("attempts", r.Attempts),
		slog.Duration("budget", r.Budget),
		slog.Duration("elapsed", r.Elapsed),
		slog.Duration("pool_wait", r.PoolWait),
		slog.Duration("hold_time", r.Open),
		slog.Duration("in_database", r.InDatabase),
		slog.Duration("unwind_time", r.Unwind),
	}
	if e := r.Cause; e != nil && !r.Declined {
		attrs = append(attrs, slog.String("phase", string(e.Phase)))
		if e.Innermost != "" && e.Innermost != r.Name {
			attrs = append(attrs, slog.String("innermost", e.Innermost))
		}
		if e.Statement != "" {
			attrs = append(attrs, slog.String("statement", e.Statement))
		}
		if e.Session != 0 {
			attrs = append(attrs, slog.Int64("session", e.Session))
		}
		if e.Blocker != nil {
			attrs = append(attrs, slog.String("blocker", e.Blocker.String()))
		}
	}
	if r.Code != "" {
		attrs = append(attrs, slog.String("code", r.Code))
	}
	if r.ConnLost {
		attrs = append(attrs, slog.Bool("connection_lost", true))
	}
	if r.CancelErr != nil {
		attrs = append(attrs, slog.Bool("cancel_failed", true))
	}
	logger.LogAttrs(ctx, level, "txn: unit", attrs...)
}

func levelOf(r txn.Report) slog.Level {
	switch {
	case r.Outcome == txn.Unknown, r.Outcome == txn.Partial:
		return slog.LevelError
	case r.ConnLost, r.CancelErr != nil:
		return slog.LevelWarn
	case r.Outcome == txn.Committed:
		return slog.LevelDebug
	case r.Outcome == txn.RolledBack, r.Outcome == txn.Canceled:
		return slog.LevelInfo
	}
	return slog.LevelWarn
}
