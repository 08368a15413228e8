package mysqlx

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/txbound/txbound/txn"
)

// A probe finds out whether a statement whose text tells nothing, such as CALL,
// ended the transaction. It is a savepoint set beforehand: the end of a
// transaction takes its savepoints along.
type probe struct {
	set      bool              // it has not been checked yet
	commits  bool              // the statement could commit, and not only roll back
	err      error             // of the statement
	counters map[string]string // from before the unit's first such statement
	partial  error             // once found, for good
}

const countersSQL = `SHOW SESSION STATUS WHERE LEFT(Variable_name, 4) = 'Com_' AND Value <> '0'`

// harmless matches the counters of statements that never commit.
var harmless = regexp.MustCompile(`^com_(select|insert|update|delete|replace|do$|load$|set_option|call_procedure|signal|resignal|get_diagnostics|` +
	`show_|stmt_|prepare_sql|execute_|dealloc_sql|compound_sql|savepoint|release_savepoint|rollback|admin_commands|change_db|\w+_temporary_)`)

// readCounters reads the counters, unless the transaction already has.
func (c *conn) readCounters(ctx context.Context) (err error) {
	if c.probe.counters == nil {
		c.probe.counters, err = c.read(ctx, countersSQL)
	}
	return err
}

func (c *conn) setProbe(ctx context.Context, commits bool) (err error) {
	if commits {
		if err := c.readCounters(ctx); err != nil {
			return err
		}
	}
	err = c.run(ctx, "SAVEPOINT txbound_probe")
	c.probe.set, c.probe.commits, c.probe.err = err == nil, commits, nil
	return err
}

// checkProbe returns the final error of a statement that came to err.
func (c *conn) checkProbe(ctx context.Context, err error) error {
	p := &c.probe
	if !p.set {
		return err
	}
	p.err = err
	switch gone, probeErr := c.readProbe(ctx); {
	case p.partial != nil:
		return p.partial
	case err != nil:
		return err
	case gone && probeErr == nil:
		return errors.New("mysqlx: the transaction was rolled back inside the statement, by a ROLLBACK or by an error that it hid")
	default:
		return probeErr
	}
}

// settleProbe precedes a rollback. It checks a probe whose first check was cut
// short, and returns an error unless the transaction is known not to have
// committed.
func (c *conn) settleProbe(ctx context.Context) error {
	if c.probe.set = c.probe.set && c.probe.commits; c.probe.set {
		if _, err := c.readProbe(ctx); err != nil {
			return fmt.Errorf("%w: a statement that can commit was cut off before that could be checked (%s)", txn.ErrPartialCommit, err.Error())
		}
	}
	return c.probe.partial
}

// readProbe reports whether the transaction has ended, and notes if it committed.
func (c *conn) readProbe(ctx context.Context) (gone bool, err error) {
	p := &c.probe
	if err = c.run(ctx, "RELEASE SAVEPOINT txbound_probe"); number(err) != errNoSuchSavepoint {
		if p.set = err != nil; isConflict(err) { // Galera tells of an abort at the next statement
			p.err = err
		}
		return false, err
	}
	rolledBack, err := c.onlyRolledBack(ctx)
	if err != nil {
		return true, err
	}
	if p.set = false; !rolledBack {
		p.partial = fmt.Errorf("%w: a statement committed the transaction, as COMMIT or DDL in a procedure does", txn.ErrPartialCommit)
	}
	return true, nil
}

// onlyRolledBack reports whether a transaction that has ended shows a reason to
// have rolled back, and none to have committed.
func (c *conn) onlyRolledBack(ctx context.Context) (bool, error) {
	if !c.probe.commits {
		return true, nil
	}
	before := c.probe.counters
	after, err := c.read(ctx, countersSQL)
	if err != nil {
		return false, err
	}
	for name, count := range after {
		if count != before[name] && !harmless.MatchString(name) {
			return false, nil
		}
	}
	vars, err := c.read(ctx, "SHOW SESSION VARIABLES LIKE 'autocommit'")
	reason := isConflict(c.probe.err) || number(c.probe.err) == errLockWaitTimeout || after["com_rollback"] != before["com_rollback"]
	return reason && vars["autocommit"] == "OFF", err
}
