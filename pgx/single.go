package pgxtx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn"
	"github.com/txbound/txbound/txn/engine"
)

// This file is about autocommitted statements that need no round trip for COMMIT.

// An ending says how a transaction comes to commit.
type ending uint8

const (
	commitLater   ending = iota // in a round trip of its own
	commitBehind                // COMMIT follows the only statement, in the same write
	noTransaction               // the only statement refuses to run in one
)

// A verdict is what Conn.Commit returns.
type verdict struct {
	known bool
	err   error
}

// chooseEnding lets the transaction's only statement commit itself, if it can.
//
// A read keeps its BEGIN and COMMIT. So a first prepare, which has a Sync of its
// own, shares the limits and the settings, a pooler keeps to one session, and the
// tag of COMMIT tells the outcome.
func (c *conn) chooseEnding(st *engine.Statement, sql string, info sqlscan.Info) error {
	switch {
	case info.Plain:
		if c.wire == nil || !c.dialect().IsPostgresRead(sql) {
			return nil
		}
		if err := c.initSession(st.Context()); err != nil {
			return err
		}
		if c.residue != sqlscan.NoResidue && c.server.is(pooled) || c.server.is(muted) {
			return nil // more must go with COMMIT
		}
		if err := st.CommitsItself(txn.Unanswered); err != nil {
			return err
		}
		c.ending = commitBehind
	case c.state == txNone && c.dialect().RefusesTransaction(sql):
		if len(c.tx.Settings) > 0 || c.tx.ReadOnly {
			return errors.New("pgxtx: this statement cannot run in a transaction, which Config.Settings and ReadOnly need: run it on DB.Pool")
		}
		if err := st.CommitsItself(txn.Unknown); err != nil {
			return err
		}
		c.ending = noTransaction
	}
	return nil
}

// rewrites reports whether an argument may replace the SQL that was scanned.
func rewrites(arg any) bool {
	switch arg.(type) {
	case pgx.NamedArgs, pgx.StrictNamedArgs:
		return false
	case pgx.QueryRewriter:
		return true
	}
	return false
}

// judgeSingle gives the outcome of a statement that commits itself and has ended with err.
func (c *conn) judgeSingle(err error) verdict {
	if c.ending == noTransaction {
		// Such a statement commits as it goes, so only an error in its text or its
		// rights shows that it did nothing.
		code := sqlState(err)
		early := slices.ContainsFunc([]string{"0A", "25", "3D", "3F", "42"}, func(class string) bool { return strings.HasPrefix(code, class) })
		return verdict{err == nil || early, err}
	}
	r, sent := c.wire.takeAnswer()
	if r.status != 0 {
		c.lastUsed = time.Now()
	}
	if r.status == idle {
		c.state = txNone
	}
	switch {
	case !sent:
		return verdict{true, cmp.Or(err, errors.New("pgxtx: pgx did not send the statement"))}
	case r.progress == committed && err != nil && c.pg.IsClosed():
		// The caller is about to get err, which must not pass for a rollback.
		return verdict{false, fmt.Errorf("the connection ended after COMMIT: %w", err)}
	}
	return c.judgeCommit(r, err)
}
