package engine

import (
	"cmp"
	"context"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/txbound/txbound/txn"
)

// observe logs r if it needs a person's attention, and gives it to the observer.
func (e *Engine) observe(ctx context.Context, r txn.Report) {
	switch r.Outcome {
	case txn.Unknown:
		e.log(ctx, slog.LevelError, "txn: commit outcome unknown; reconcile it", r.Name, slog.String("key", r.Key), slog.String("error", r.Err.Error()))
	case txn.Unanswered:
		e.log(ctx, slog.LevelInfo, "txn: a query got no answer", r.Name, slog.String("error", r.Err.Error()))
	case txn.Partial:
		e.log(ctx, slog.LevelError, "txn: part of a unit may have been committed; reconcile it", r.Name, slog.String("key", r.Key))
	}
	if r.CancelErr != nil {
		e.log(ctx, slog.LevelWarn, "txn: could not stop a statement", r.Name, slog.String("error", r.CancelErr.Error()))
	}
	if e.cfg.Observe != nil {
		defer e.logPanic(ctx, "txn: Config.Observe panicked", r.Name)
		e.cfg.Observe(ctx, r)
	}
}

// reportStuck tells of a unit that has not been ended Grace after it was stopped.
func (a *attempt) reportStuck() {
	a.mu.Lock()
	if a.root.returned {
		a.mu.Unlock()
		return
	}
	r := a.call.report
	a.addTo(&r)
	r.Cause, r.Outcome, r.Err, r.Elapsed = a.root.frame.cause, txn.Stuck, a.root.frame.cause, time.Since(a.call.start)
	a.reporting.Add(1)
	defer a.reporting.Done()
	a.mu.Unlock()
	defer a.call.leave()
	message := "txn: callback still running after its unit was stopped; make it watch its context"
	switch a.root.kind {
	case manualUnit, ormUnit:
		message = "txn: a transaction was left open and has been rolled back; call its Commit or Rollback"
	case statementUnit:
		message = "txn: a statement's results were left open and it has been stopped; close them"
	}
	a.call.engine.log(&a.call.ctx, slog.LevelWarn, message, r.Name, slog.Duration("elapsed", r.Elapsed))
	a.call.engine.observe(&a.call.ctx, r)
}

// logPanic, when deferred, logs a panic and ends it. Code that runs after the
// outcome is known must not keep the caller from learning it.
func (e *Engine) logPanic(ctx context.Context, message, unit string) {
	if p := recover(); p != nil {
		e.log(ctx, slog.LevelError, message, unit, slog.Any("panic", p), slog.String("stack", string(debug.Stack())))
	}
}

func (e *Engine) log(ctx context.Context, level slog.Level, message, unit string, attrs ...slog.Attr) {
	cmp.Or(e.cfg.Logger, slog.Default()).LogAttrs(ctx, level, message, append([]slog.Attr{slog.String("unit", unit)}, attrs...)...)
}
