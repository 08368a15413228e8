package txn

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/txbound/txbound/budget"
)

const maxGrace = time.Hour

// Config holds what all units of a database share. The zero value is ready.
type Config struct {
	// Margin is kept back from the caller's deadline to roll back and report.
	// The default is 10 ms.
	Margin time.Duration

	// Grace is how long stopping or committing may run past the deadline before
	// the connection is ended. It also bounds the ROLLBACK of a unit that fails
	// early, and each hook. The default is 1 s, the limit 1 h.
	Grace time.Duration

	// Settings gives the settings of each transaction, such as a tenant's role,
	// search_path or app.tenant on PostgreSQL, or user variables on MySQL. They hold
	// from its first statement to its end, and are never read as SQL. An error
	// refuses the work. So does a nested unit or a statement whose context gives
	// other values. It is called often, so it should only read the context.
	Settings func(context.Context) (map[string]string, error)

	// Adjust may change each outermost unit's spec before it is checked, as from a
	// setting that can be changed during an incident.
	Adjust func(context.Context, Spec) Spec

	// Explain shows each running unit's name in the server's activity view, and has
	// a unit that times out behind a lock name its [Blocker]. It takes one more connection.
	Explain bool

	// Start is called as each outermost unit begins. The unit and Observe get
	// the context that it returns, which must derive from the one it was given.
	Start func(context.Context, Spec) context.Context

	// Observe is called on the caller's goroutine as each outermost unit ends,
	// before its hooks. A unit whose callback is [Stuck] is also reported, once,
	// from another goroutine while it still runs.
	Observe func(context.Context, Report)

	// WatchPool is called as a DB is opened, with a function that describes its pool.
	// What it returns, unless that is nil, is called as the DB is closed.
	WatchPool func(stats func() PoolStats) (stop func())

	// Logger receives what must not pass unnoticed: unknown and partial commits,
	// stuck callbacks, failed cancels and panics in hooks. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// Validate checks c, and is otherwise [Spec.Validate] under c's Margin.
func (c Config) Validate(spec Spec, callerBudget time.Duration) error {
	switch {
	case c.Margin < 0:
		return fmt.Errorf("txn: Config.Margin is negative (%v)", c.Margin)
	case c.Grace < 0:
		return fmt.Errorf("txn: Config.Grace is negative (%v)", c.Grace)
	case c.Grace > maxGrace:
		return fmt.Errorf("txn: Config.Grace (%v) is over the limit of %v", c.Grace, maxGrace)
	}
	err := spec.check()
	if err == nil {
		err = spec.fits(callerBudget, cmp.Or(c.Margin, budget.DefaultMargin))
	}
	if err != nil {
		return spec.refuse(err)
	}
	return nil
}
