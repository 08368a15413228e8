package mysqlx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// A read or DDL with no unit is sent with no transaction around it. It commits
// itself, so the server's answer to it is the outcome.

// A way is how a statement is sent.
type way uint8

const (
	inTransaction way = iota
	afterSet          // by itself, after a SET of its limits and settings
	bare              // by itself, with its limit in its own text
)

// An answer is what is known of a statement that commits itself.
type answer struct {
	ifLost   txn.Outcome // empty if a stop decides the outcome, as in a transaction
	sent     bool        // the server may have run it
	restores bool        // the statement that restores the session follows it
	known    bool
	err      error
}

var temporarySequence = regexp.MustCompile(`(?is)\btemporary\b.*\bsequence\b`)

// chooseWay is given the only statement of a transaction, and what scanning it gave.
// It returns an error if the statement is refused.
func (c *conn) chooseWay(ctx context.Context, query string, info sqlscan.Info, refusal error) error {
	if refusal != nil {
		ddl, more := c.mode.ChangesSchema(query)
		if !ddl || c.stale {
			return refusal
		}
		if more || c.mode.unreadable && hasSemicolon(query) {
			// A routine's body is fine, but a script could fail halfway or leave a transaction open.
			if err := c.run(ctx, "DO 0; DO 0"); err == nil {
				return errors.New("mysqlx: with multiStatements=true, DDL must have no semicolon before its end: " +
					"send one statement at a time, or use Pool()")
			} else if number(err) != errSyntax {
				return err
			}
		}
		c.changes.permanent = c.changes.permanent || c.server.mariadb && temporarySequence.MatchString(query)
		// Maintenance tells of an interruption only in its rows, so its answer must not
		// overrule a stop. It is also safe to repeat.
		if c.way, c.database = afterSet, ""; !c.mode.MaintainsTables(query) {
			c.answer.ifLost = txn.Unknown
		}
		return nil
	}
	// Rows that a read locks must be freed if the client freezes, which takes a transaction's limits.
	if !info.Plain || c.needsStart || c.mode.AfterSelect(query) == 0 || c.mode.LocksRows(query) || !c.tx.ReadOnly && hidesInterruption(query) {
		return nil
	}
	if hasSemicolon(query) { // what follows one can fail after the read has committed
		if _, _, closed := c.mode.Closed(query); !closed {
			return nil
		}
	}
	c.way, c.answer.ifLost = afterSet, txn.Unanswered
	if c.state == restored && c.server.variables["autocommit"] == "ON" && len(c.tx.Settings) == 0 &&
		c.tx.Isolation == sql.LevelDefault && (c.server.mariadb || !c.tx.ReadOnly) {
		c.way, c.stamp = bare, engine.Stamp{}
	}
	return nil
}

var interruptibleCall = regexp.MustCompile(`(?i)\b(sleep|benchmark|get_lock)` + "`?" + `\s*(\(|/\*|#|--)`)

// hidesInterruption reports whether query may call a function that reports success
// when it is interrupted. What else it wrote would then be committed, so it needs
// a transaction for ErrTimeout to be true.
func hidesInterruption(query string) bool {
	return (sqlscan.ContainsWord(query, "sleep") || sqlscan.ContainsWord(query, "benchmark") || sqlscan.Mentions(query, "get_lock")) &&
		interruptibleCall.MatchString(query)
}

// limitFor returns the limit to prepare a bare read with, so that it serves many runs.
func limitFor(deadline time.Time) time.Duration {
	left := time.Until(deadline)
	return left + left/200 + time.Millisecond
}

// stillServes reports whether a bare read that was prepared with limit may run under
// deadline. Preparing it again takes a round trip, so KILL covers a limit that is loose.
func (c *conn) stillServes(limit time.Duration, deadline time.Time) bool {
	left := time.Until(deadline)
	if c.pool.killer == nil {
		return left <= limit && limit <= left+left/100+engine.MaxLimitAge
	}
	return left <= limit && limit <= 2*left+c.tx.Grace
}

// dispatch precedes each call of the driver that may run the user's statement.
func (c *conn) dispatch(st *engine.Statement) error {
	if err := c.awaitTurnToSleep(); err != nil || c.way == inTransaction {
		return err
	}
	err := st.CommitsItself(c.answer.ifLost)
	c.answer.sent = err == nil
	return err
}

// dispatched follows such a call. If the driver has an error of its own and the
// connection still works, it has sent nothing.
func (c *conn) dispatched(err error) {
	if err != nil && number(err) == 0 && (errors.Is(err, driver.ErrBadConn) || !isLost(err) && c.works()) {
		c.answer.sent = false
	}
}

// noteAnswer follows a statement that commits itself, which ended with err.
func (c *conn) noteAnswer(ctx context.Context, err error) {
	a := &c.answer
	a.known, a.err = true, err
	switch n := number(err); {
	case err == nil:
		if a.restores {
			c.markRestored(true)
		}
		return
	case !a.sent:
	case isLost(err) || !c.works() || mayFollowCommit(n):
		a.known = false
	case n == errCommitRefused:
		if doubt := c.checkStillInGroup(ctx); doubt != nil {
			a.known, a.err = false, fmt.Errorf("%w; %s", err, doubt.Error())
		}
	case n == 0: // the server has sent a row that the driver could not convert
		a.err = nil
	}
	c.dirty = c.dirty || a.sent // a function may have been cut off from freeing a named lock
}

// mayFollowCommit reports whether an error with this number can come from committing a
// statement, from the way back, or from a proxy, rather than from running it.
func mayFollowCommit(n uint16) bool {
	switch n {
	case errUnknown, errDuringCommit, errDuringRollback, errBinlogFailed, errCommitHook:
		return true
	}
	network := 1152 <= n && n <= 1161
	client := 2000 <= n && n <= 2999 // the client library's, which a proxy passes on
	proxy := 9000 <= n && n <= 9999
	return network || client || proxy
}
