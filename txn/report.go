package txn

import (
	"context"
	"log/slog"
	"runtime/debug"
	"time"
)

// An Outcome is how a unit ended. Its text is fit for a metric label.
type Outcome string

// The outcomes. Only after Committed, Unknown and Partial can anything be stored.
const (
	Committed  Outcome = "committed"
	RolledBack Outcome = "rolled_back" // the callback, a statement or the connection failed
	TimedOut   Outcome = "timed_out"
	Canceled   Outcome = "canceled"
	Rejected   Outcome = "rejected" // the spec is invalid or does not fit the caller's deadline
	Shed       Outcome = "shed"     // it left the pool queue with too little time to finish
	Unknown    Outcome = "unknown"  // see ErrCommitUnknown
	Partial    Outcome = "partial"  // see ErrPartialCommit

	// Stuck is not final. It marks a unit that was stopped, whose callback is
	// still running after Config.Grace. Another report follows if it returns.
	Stuck Outcome = "stuck"
)

// A Report describes an outermost unit. Its durations add up all attempts.
type Report struct {
	Name     string
	Key      string // the key of the unit's first Once, if any
	Outcome  Outcome
	Err      error // what RunInTx returns; its text may quote the user's data
	Attempts int   // how many times the callback was called

	Budget     time.Duration
	Elapsed    time.Duration
	PoolWait   time.Duration
	Open       time.Duration // from the first statement to the end of COMMIT or ROLLBACK: the longest that a lock was held
	InDatabase time.Duration // in statements, reading their rows, and COMMIT
	Unwind     time.Duration // from the deadline, cancellation or failed return to the end of ROLLBACK

	ConnLost  bool  // a connection was closed rather than returned to the pool
	CancelErr error // why a request to stop a statement failed
}

// observe logs r if it needs a person's attention, and gives it to the observer.
func (e *Engine) observe(ctx context.Context, r Report) {
	switch r.Outcome {
	case Unknown:
		e.log(ctx, slog.LevelError, "txn: commit outcome unknown; reconcile it", r.Name, slog.String("key", r.Key), slog.String("error", r.Err.Error()))
	case Partial:
		e.log(ctx, slog.LevelError, "txn: part of a unit may have been committed; reconcile it", r.Name, slog.String("key", r.Key))
	case Stuck:
		e.log(ctx, slog.LevelWarn, "txn: callback still running after its unit was stopped; make it watch its context", r.Name, slog.Duration("elapsed", r.Elapsed))
	}
	if r.CancelErr != nil {
		e.log(ctx, slog.LevelWarn, "txn: could not stop a statement", r.Name, slog.String("error", r.CancelErr.Error()))
	}
	if e.cfg.Observe != nil {
		defer e.contain(ctx, "txn: Config.Observe panicked", r.Name)
		e.cfg.Observe(ctx, r)
	}
}

// contain, when deferred, logs a panic and ends it. Code that runs after the
// outcome is known must not keep the caller from learning it.
func (e *Engine) contain(ctx context.Context, message, unit string) {
	if p := recover(); p != nil {
		e.log(ctx, slog.LevelError, message, unit, slog.Any("panic", p), slog.String("stack", string(debug.Stack())))
	}
}

func (e *Engine) log(ctx context.Context, level slog.Level, message, unit string, attrs ...slog.Attr) {
	e.cfg.logger().LogAttrs(ctx, level, message, append([]slog.Attr{slog.String("unit", unit)}, attrs...)...)
}
