package mysqlx

import (
	"context"
	"database/sql"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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
	// The original value of a setting's variable can no longer be saved.
	readable = readable && !slices.ContainsFunc(names, func(name string) bool { return isSetting(c.tx.Settings, name) })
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

// restoreDelay is well below the shortest idle limit that a transaction can set, one second.
const restoreDelay = 100 * time.Millisecond

// Idle follows a transaction whose owner keeps the session. Usually the next one or
// Release follows at once, and replaces the limits. If not, they must be restored
// before the server takes the silence for a frozen client.
func (c *conn) Idle() bool {
	if c.state == ended && (c.changes.settings != "" || c.tx.Isolation != sql.LevelDefault) {
		c.restore() // the next transaction would not undo these
	}
	if c.inTransaction() || c.strayKill || !c.works() {
		return false
	}
	if c.state == ended {
		done := make(chan struct{})
		timer := time.AfterFunc(restoreDelay, func() {
			defer close(done)
			c.restore()
		})
		c.resume = func() {
			if !timer.Stop() {
				<-done
			}
		}
	}
	return true
}

// wake takes the session back from Idle. Each method that can follow Idle starts with it.
func (c *conn) wake() {
	if c.resume != nil {
		c.resume()
		c.resume = nil
	}
}

func (c *conn) LastUsed() time.Time {
	c.wake()
	return c.lastUsed
}

func (c *conn) Ping(ctx context.Context) error {
	c.wake()
	return c.session.Ping(ctx)
}

// restore gives the session its own settings back, or ends it.
func (c *conn) restore() {
	defer c.endAfter(c.tx.Grace).Stop()
	ctx := context.Background()
	if c.adoptSettings(ctx) != nil || c.set(ctx, c.restoreSQL(false)) != nil {
		c.end()
	}
	c.markRestored(false)
}

// markRestored follows the statement from appendRestore.
func (c *conn) markRestored(all bool) {
	c.state, c.undoExtras, c.dirty = restored, "", c.dirty && !all
}

var words = regexp.MustCompile(`\w+`)

// adoptSettings makes the limits that the transaction has SET into the session's own.
func (c *conn) adoptSettings(ctx context.Context) error {
	if c.changes.settings == "" {
		return nil
	}
	now, err := c.read(ctx, variablesSQL)
	if err != nil {
		return err
	}
	own := maps.Clone(c.server.variables)
	for _, name := range words.FindAllString(strings.ToLower(c.changes.settings), -1) {
		if name == "isolation" { // SET SESSION TRANSACTION ISOLATION LEVEL
			name = c.server.isolation
		}
		if value, ok := now[name]; ok && name != "autocommit" {
			own[name] = value
		}
	}
	c.server, c.changes.settings = newServer(own, c.target.lock), ""
	return nil
}

// Release does not keep the caller waiting for a round trip that cleans the session,
// unless that has named locks to free. This is the one goroutine that a unit may need.
func (c *conn) Release(reuse bool) (kept bool) {
	c.wake()
	c.dropHeld()
	c.flight.reset()
	if c.inTransaction() {
		c.Kill()
	} else if !reuse || c.strayKill || !c.works() {
		c.end()
	}
	kept = c.life.Err() == nil && !c.changes.permanent
	if !kept || c.changes.locks || !c.dirty {
		c.cleanUp()
		_ = c.held.Close()
		return kept
	}
	c.pool.restoring.Add(1)
	c.pool.background.Go(func() {
		defer c.pool.restoring.Add(-1)
		c.cleanUp()
		_ = c.held.Close()
	})
	return kept
}

// cleanUp makes the session as it was when it was lent, or ends it.
func (c *conn) cleanUp() {
	ch := &c.changes
	if c.life.Err() != nil {
		return
	}
	c.closeUnusedStatements()
	if !c.dirty && !ch.permanent {
		return
	}
	defer c.endAfter(c.tx.Grace).Stop()
	ctx := context.Background()
	if ch.permanent {
		if ch.locks { // the server would notice the closed connection only a moment later
			_ = c.run(ctx, "DO RELEASE_ALL_LOCKS()")
		}
		c.end()
	} else if c.set(ctx, c.restoreSQL(true)) != nil || ch.countersBefore != nil && !c.undoProcedures(ctx) {
		c.end()
	}
}

func (c *conn) restoreSQL(all bool) string {
	var buf [1024]byte
	return c.texts.join(c.appendRestore(buf[:0], all))
}

// appendRestore appends the statement that gives the session its own settings back and,
// with all set, its user variables and named locks. It turns autocommit on, which would
// commit a transaction that is still open.
func (c *conn) appendRestore(b []byte, all bool) []byte {
	ch, sv := &c.changes, c.server
	b = append(append(b, sv.restore...), sv.assignIsolation(c.tx, sv.variables[sv.isolation])...)
	if b = append(b, c.undoExtras...); !all {
		return b
	}
	for _, name := range ch.variables {
		b = append(b, ", @"+name+"="+c.saved[name]...)
	}
	// A function or trigger can take a lock unseen. Where we use named locks
	// ourselves, freeing them all each time costs nothing.
	if !c.poolLocks && (c.target.lock != "" || ch.locks || ch.countersBefore != nil && c.target.id == 0) {
		b = append(append(append(b, ", @txbound_lock=RELEASE_ALL_LOCKS()"...), sv.relock...), ", @txbound_lock=NULL"...)
	} else if c.target.lock != "" {
		b = append(b, ", @txbound_lock=NULL"...)
	}
	return b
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
