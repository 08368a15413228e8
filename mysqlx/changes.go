package mysqlx

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// A session goes back to the pool as it came. The driver cannot reset one, so we
// undo what can be undone exactly, which is user variables and named locks. After
// any other change the connection is closed.

// changes is what the statements of one loan may have done to the session.
type changes struct {
	permanent bool     // something that we cannot undo
	locks     bool     // named locks, taken in plain sight
	variables []string // the user variables assigned in plain sight
	settings  string   // the text of this transaction's SET statements

	// The text of a procedure call shows nothing, so the server is asked before the
	// first one and at the end.
	countersBefore, variablesBefore map[string]string
	ownSets                         int64 // our SET statements since then
}

// note records what query is about to change.
func (c *conn) note(ctx context.Context, query string, info sqlscan.Info) error {
	ch := &c.changes
	if info.Session {
		ch.permanent, ch.settings = true, ch.settings+" "+query
	}
	if info.Session || info.Opaque && !info.Call { // a procedure's database and sql_mode end with it
		c.database, c.stale = "", info.Mode || info.Opaque
	}
	if sqlscan.Mentions(query, "_lock") {
		ch.locks = ch.locks || sqlscan.Mentions(query, "get_lock")
		ch.permanent = ch.permanent || c.poolLocks // ours could not be told from the pool's
		if c.dirty = c.dirty || ch.locks; releasesAllLocks(query) {
			c.stamp, c.needsStart = engine.Stamp{}, true // renewing the limits takes KILL's lock again
		}
	}
	names, readable := c.mode.AssignedVariables(query, info)
	// The original value of a setting's variable can no longer be saved. On a sql.Conn,
	// those of the last transaction may still be set.
	readable = readable && !slices.ContainsFunc(names, func(name string) bool {
		return isSetting(c.tx.Settings, name) || strings.Contains(strings.ToLower(c.undoExtras), "@"+quoteName(name))
	})
	c.dirty = c.dirty || len(names) > 0 || !readable
	if ch.permanent = ch.permanent || !readable; ch.permanent {
		return nil
	}
	for _, name := range names {
		if err := c.saveVariable(ctx, name, query); err != nil {
			return err
		}
	}
	if !info.Opaque || ch.permanent || ch.countersBefore != nil {
		return nil
	}
	var err error
	if ch.variablesBefore, err = c.listVariables(ctx); isLost(err) {
		return err
	}
	if ch.permanent = ch.variablesBefore == nil || c.poolLocks; ch.permanent {
		return nil
	}
	ch.countersBefore, err = c.read(ctx, countersSQL)
	c.probe.counters, ch.ownSets = ch.countersBefore, 0
	return err
}

func releasesAllLocks(query string) bool { return sqlscan.Mentions(query, "release_all_locks") }

// maxSaved is how many user variables a session keeps the original values of.
const maxSaved = 64

// saveVariable copies a user variable's original value, once in a session's life.
func (c *conn) saveVariable(ctx context.Context, name, query string) error {
	ch := &c.changes
	if c.saved[name] == "" {
		if ch.countersBefore != nil { // it may have changed already, and undoProcedures will see to it
			return nil
		}
		if len(c.saved) == maxSaved || readsDiagnostics.MatchString(query) {
			ch.permanent = true
			return nil
		}
		original := "@txbound_saved_" + strconv.Itoa(len(c.saved))
		if err := c.set(ctx, "SET "+original+"=@"+name); err != nil {
			return err
		}
		if c.saved == nil {
			c.saved = make(map[string]string)
		}
		c.saved[name] = original
	}
	if !slices.Contains(ch.variables, name) {
		ch.variables = append(ch.variables, name)
	}
	return nil
}

const (
	mariaDBVariablesSQL = "SELECT variable_name, variable_value FROM information_schema.user_variables UNION ALL SELECT 'txbound_listed', 'yes'"
	mySQLVariablesSQL   = `SELECT CAST(variable_name AS BINARY), variable_value FROM performance_schema.user_variables_by_thread
WHERE thread_id = PS_CURRENT_THREAD_ID() UNION ALL SELECT 'txbound_listed', CAST(PS_CURRENT_THREAD_ID() AS BINARY)`
)

// listVariables returns the user variables that are set, other than ours. It
// returns nil if the server will not tell: MySQL does only with performance_schema.
func (c *conn) listVariables(ctx context.Context) (map[string]string, error) {
	query := mySQLVariablesSQL
	if c.server.mariadb {
		query = mariaDBVariablesSQL
	}
	vars, err := c.read(ctx, query)
	if vars["txbound_listed"] == "" {
		return nil, err
	}
	maps.DeleteFunc(vars, func(name, _ string) bool {
		return strings.HasPrefix(name, "txbound_") || isSetting(c.tx.Settings, name)
	})
	return vars, nil
}

// undoProcedures unsets the user variables that procedures have made. It returns
// false if they may have changed anything else.
func (c *conn) undoProcedures(ctx context.Context) bool {
	ch := &c.changes
	counters, err := c.read(ctx, countersSQL)
	sets := integer(counters["com_set_option"]) - integer(ch.countersBefore["com_set_option"])
	if err != nil || sets != ch.ownSets || !ranOnly(leavesNothing, ch.countersBefore, counters) {
		return false
	}
	vars, _ := c.listVariables(ctx)
	if vars == nil {
		return false
	}
	for _, name := range ch.variables { // these are restored already
		delete(vars, name)
		delete(ch.variablesBefore, name)
	}
	for name, value := range ch.variablesBefore {
		if now, ok := vars[name]; !ok || now != value {
			return false
		}
		delete(vars, name)
	}
	var unset []string
	for name := range vars {
		unset = append(unset, "@"+quoteName(name)+"=NULL")
	}
	return unset == nil || c.set(ctx, "SET "+strings.Join(unset, ", ")) == nil
}

func quoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
