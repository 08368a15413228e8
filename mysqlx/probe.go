package mysqlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/txbound/txbound/txn"
)

// The text of a statement such as CALL does not show whether it ends the
// transaction. To find out, we set a savepoint before it and release it afterwards.
// If the savepoint is gone by then, so is the transaction, and the server's
// statement counters tell whether it may have committed.

// A probe is the state of that check, for one transaction.
type probe struct {
	pending  risk              // of the statement that has yet to be checked
	err      error             // what that statement returned
	counters map[string]string // from before the first statement that could commit
	partial  error             // set for good once a commit is found
}

// A risk is the worst that a statement can do to its transaction unseen.
type risk uint8

const (
	noRisk risk = iota
	mayRollBack
	mayCommit
)

const countersSQL = `SHOW SESSION STATUS WHERE LEFT(Variable_name, 4) = 'Com_' AND Value <> '0'`

// These match the counters of kinds of statement.
var (
	ordinary = `^com_(select|insert|update|delete|replace|do$|load$|set_option|call_procedure|signal|resignal|get_diagnostics|` +
		`show_|stmt_|execute_|compound_sql|savepoint|release_savepoint|rollback|admin_commands|`
	neverCommits  = regexp.MustCompile(ordinary + `prepare_sql|dealloc_sql|change_db|\w+_temporary_)`)
	leavesNothing = regexp.MustCompile(ordinary + `begin|commit)`) // in the session, but variables and named locks
)

// ranOnly reports whether all the counters that have risen match kinds.
func ranOnly(kinds *regexp.Regexp, before, after map[string]string) bool {
	for name, count := range after {
		if count != before[name] && !kinds.MatchString(name) {
			return false
		}
	}
	return true
}

// setProbe precedes a statement that has a risk.
func (c *conn) setProbe(ctx context.Context, r risk) (err error) {
	if r == mayCommit && c.probe.counters == nil {
		if c.probe.counters, err = c.read(ctx, countersSQL); err != nil {
			return err
		}
	}
	if err = c.run(ctx, "SAVEPOINT txbound_probe"); err == nil {
		c.probe.pending = r
	}
	return err
}

var errRolledBackInside = errors.New("mysqlx: the transaction was rolled back inside the statement, by a ROLLBACK or by an error that it hid")

// checkProbe follows a statement that returned err, and returns its final error.
func (c *conn) checkProbe(ctx context.Context, err error) error {
	if c.probe.pending == noRisk {
		return err
	}
	c.probe.err = err
	probeErr := c.releaseProbe(ctx)
	return cmp.Or(c.probe.partial, err, probeErr)
}

// settleProbe precedes a rollback. It repeats a check that was cut short, and
// returns an error unless the transaction is known not to have committed.
func (c *conn) settleProbe(ctx context.Context) error {
	if c.probe.pending == mayCommit {
		if err := c.releaseProbe(ctx); c.probe.pending != noRisk {
			return fmt.Errorf("%w: a statement that can commit was cut off before that could be checked (%s)", txn.ErrPartialCommit, err.Error())
		}
	}
	c.probe.pending = noRisk
	return c.probe.partial
}

// releaseProbe returns nil if the transaction is still open. The probe stays
// pending if the check itself fails.
func (c *conn) releaseProbe(ctx context.Context) error {
	p := &c.probe
	switch err := c.run(ctx, "RELEASE SAVEPOINT txbound_probe"); {
	case err == nil:
		p.pending = noRisk
		return nil
	case isConflict(err): // Galera tells of an abort at the next statement
		p.err = err
		return err
	case number(err) != errNoSuchSavepoint:
		return err
	}
	if p.pending == mayCommit {
		after, err := c.read(ctx, countersSQL)
		if err != nil {
			return err
		}
		vars, err := c.read(ctx, "SHOW SESSION VARIABLES LIKE 'autocommit'")
		if err != nil {
			return err
		}
		// Nothing was stored only if there is a reason for a rollback, and none for a commit.
		reason := isConflict(p.err) || number(p.err) == errLockWaitTimeout || after["com_rollback"] != p.counters["com_rollback"]
		if !reason || vars["autocommit"] != "OFF" || !ranOnly(neverCommits, p.counters, after) {
			p.partial = fmt.Errorf("%w: a statement committed the transaction, as COMMIT or DDL in a procedure does", txn.ErrPartialCommit)
		}
	}
	p.pending = noRisk
	return errRolledBackInside
}
