package mysqlx

import (
	"context"
	"database/sql/driver"
	"time"

	"github.com/txbound/txbound/internal/sqlguard"
	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// sendPrepared runs a statement that the user has prepared.
func sendPrepared[R any](c *conn, st *engine.Statement, query string, info sqlscan.Info, prepared *sqlguard.Prepared, args []driver.NamedValue,
	call func(driverStmt, context.Context, []driver.NamedValue) (R, error),
) (result R, err error) {
	key := preparedKey{Prepared: prepared, bare: c.way == bare, readOnly: c.way == bare && c.tx.ReadOnly}
	kept, ok := c.prepared[key]
	if ok && key.bare && !c.stillServes(kept.limit, st.Deadline()) {
		_ = kept.Close()
		delete(c.prepared, key)
		ok = false
	}
	if !key.bare {
		query = c.limited(st, query, info, true)
	} else if !ok {
		kept.limit = limitFor(st.Deadline())
		query = c.withLimit(query, kept.limit)
	}
	if !ok {
		if kept.driverStmt, err = c.prepare(c.bind(st.Context()), query); err != nil {
			return result, err
		}
		c.keep(key, kept)
	}
	return execute(c, st, kept.driverStmt, args, call)
}

// A statement that the user has prepared has one text in a transaction, and others
// when it is bare.
type preparedKey struct {
	*sqlguard.Prepared
	bare, readOnly bool
}

type keptStmt struct {
	driverStmt
	limit time.Duration // in its text, if it is bare
}

// keep holds stmt until the user closes it.
func (c *conn) keep(key preparedKey, stmt keptStmt) {
	if c.prepared == nil {
		c.prepared = make(map[preparedKey]keptStmt)
	}
	c.closeUnusedStatements()
	for other, stmt := range c.prepared {
		if len(c.prepared) < maxPrepared {
			break
		}
		_ = stmt.Close()
		delete(c.prepared, other)
	}
	c.prepared[key] = stmt
}

// maxPrepared bounds the statements that a session keeps, because we learn late
// that the user has closed one. With the default settings, it lets every connection
// that the server allows keep as many.
const maxPrepared = 100

// closeUnusedStatements closes on the server what the user has closed. That takes no round trip.
func (s *session) closeUnusedStatements() {
	for prepared, stmt := range s.prepared {
		if prepared.Closed() {
			_ = stmt.Close()
			delete(s.prepared, prepared)
		}
	}
}
