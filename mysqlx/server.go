package mysqlx

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/txbound/txbound/internal/sqlscan"
)

// A server is what a session was like when it connected, and the SQL that
// follows from that. All differences between MySQL and MariaDB are here.
type server struct {
	mariadb   bool
	variables map[string]string
	waits     []limit // bound a statement
	backstops []limit // end the session when the client has frozen or is cut off

	prefix  string // MariaDB: gives one statement the time that is left
	restore string // assignments that undo a unit's
}

// A limit is a session variable that bounds time.
type limit struct {
	name    string
	unit    time.Duration
	ceiling int64 // the session's own value, which is never loosened
}

const inspectSQL = `SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'sql_mode', 'autocommit',
'transaction_isolation', 'transaction_read_only', 'innodb_lock_wait_timeout', 'lock_wait_timeout', 'wait_timeout',
'net_write_timeout', 'max_execution_time', 'max_statement_time', 'idle_transaction_timeout')`

// minLimit keeps a limit that is nearly spent from reaching 0, which means none.
const minLimit = 4 * time.Millisecond

// inspect tells the servers apart, and reads the values that a unit must
// restore: SET x = DEFAULT would give the global ones, not the DSN's.
func (s *session) inspect(ctx context.Context) error {
	vars, err := s.show(ctx, inspectSQL)
	if err != nil {
		return err
	}
	sv := &s.server
	sv.variables, sv.mariadb = vars, strings.Contains(vars["version"], "MariaDB")
	var major, minor, patch int
	if _, err := fmt.Sscanf(vars["version"], "%d.%d.%d", &major, &minor, &patch); err != nil {
		return fmt.Errorf("reading the server's version %q: %w", vars["version"], err)
	}
	s.dialect = sqlscan.Dialect{MySQL: true, MariaDB: sv.mariadb, Version: major*10000 + minor*100 + patch}
	s.setMode(vars["sql_mode"])

	sv.restore = "autocommit=" + vars["autocommit"]
	sv.waits = []limit{sv.limit("innodb_lock_wait_timeout", time.Second), sv.limit("lock_wait_timeout", time.Second)}
	sv.backstops = []limit{sv.limit("net_write_timeout", time.Second)}
	if !sv.mariadb {
		sv.waits = append(sv.waits, sv.limit("max_execution_time", time.Millisecond))
		sv.backstops = append(sv.backstops, sv.limit("wait_timeout", time.Second))
		return nil
	}

	idle := sv.limit("idle_transaction_timeout", time.Second)
	if wait, _ := strconv.ParseInt(vars["wait_timeout"], 10, 64); vars[idle.name] == "0" && wait > 0 {
		idle.ceiling = wait // which it takes the place of
	}
	sv.backstops = append(sv.backstops, idle)
	sv.restore += ", @txbound_deadline=NULL"
	// The server works this out at each run, so one prepared text serves any budget.
	left := fmt.Sprintf("GREATEST(@txbound_deadline-@@timestamp, %g)", minLimit.Seconds())
	if own, _ := strconv.ParseFloat(vars["max_statement_time"], 64); own > 0 {
		left = fmt.Sprintf("LEAST(%s, %f)", left, own)
	}
	sv.prefix = "SET STATEMENT max_statement_time=" + left + " FOR "
	return nil
}

// setMode makes the scanner read quotes as the given sql_mode does.
func (s *session) setMode(mode string) {
	s.dialect.BackslashEscapes = !strings.Contains(mode, "NO_BACKSLASH_ESCAPES")
	s.dialect.ANSIQuotes = strings.Contains(mode, "ANSI_QUOTES")
}

// limit describes a variable that units set, and has it restored after them.
func (sv *server) limit(name string, unit time.Duration) limit {
	own, _ := strconv.ParseInt(sv.variables[name], 10, 64)
	sv.restore += ", " + name + "=" + strconv.FormatInt(own, 10)
	if own == 0 && !strings.HasSuffix(name, "lock_wait_timeout") { // for those, 0 is "do not wait"
		own = math.MaxInt32
	}
	return limit{name: name, unit: unit, ceiling: own}
}

// assign appends assignments that set limits to d, rounded up.
func assign(sql []byte, limits []limit, d time.Duration) []byte {
	for _, l := range limits {
		if last := sql[len(sql)-1]; last != ' ' {
			sql = append(sql, ", "...)
		}
		sql = append(append(sql, l.name...), '=')
		sql = strconv.AppendInt(sql, min(int64((max(d, minLimit)+l.unit-1)/l.unit), l.ceiling), 10)
	}
	return sql
}

// appendWaits appends the assignments that give statements the time left.
func (sv *server) appendWaits(sql []byte, left time.Duration) []byte {
	sql = assign(sql, sv.waits, left)
	if sv.mariadb {
		sql = append(sql, ", @txbound_deadline=@@timestamp+"...)
		sql = strconv.AppendFloat(sql, (left + 100*time.Microsecond).Seconds(), 'f', 6, 64)
	}
	return sql
}

func (sv *server) limitSQL(left time.Duration) string {
	return string(sv.appendWaits(append(make([]byte, 0, 256), "SET "...), left))
}

// beginSQL starts a transaction and sets its limits, in one statement. With
// autocommit off, nothing commits by itself even after the server has rolled
// back on its own.
func (sv *server) beginSQL(level sql.IsolationLevel, readOnly bool, left, patience time.Duration) string {
	sql := make([]byte, 0, 512)
	if sv.mariadb {
		sql = append(sql, "BEGIN NOT ATOMIC "...)
	}
	sql = assign(sv.appendWaits(append(sql, "SET autocommit=0"...), left), sv.backstops, patience)

	isolation := isolations[level]
	if !sv.mariadb {
		return string(sql) + transactionVariables(strings.ReplaceAll(isolation, " ", "-"), choose(readOnly, "ON"))
	}
	if isolation != "" {
		sql = append(append(sql, "; SET TRANSACTION ISOLATION LEVEL "...), isolation...)
	}
	return string(append(append(append(sql, "; START TRANSACTION"...), choose(readOnly, " READ ONLY")...), "; END"...))
}

// endSQL ends a transaction with verb and restores the session. MySQL needs a
// second statement for that, to be sent only if the first succeeds, because
// turning autocommit on commits.
func (sv *server) endSQL(verb string, level sql.IsolationLevel, readOnly bool) (end, restore string) {
	const plain = " AND NO CHAIN NO RELEASE" // whatever completion_type says
	if sv.mariadb {
		return "BEGIN NOT ATOMIC " + verb + plain + "; SET " + sv.restore + "; END", ""
	}
	return verb + plain, "SET " + sv.restore + transactionVariables(
		choose(level != sql.LevelDefault, sv.variables["transaction_isolation"]),
		choose(readOnly, sv.variables["transaction_read_only"]))
}

// transactionVariables assigns those of MySQL's two that are not empty.
func transactionVariables(isolation, readOnly string) (sql string) {
	if isolation != "" {
		sql += ", transaction_isolation='" + isolation + "'"
	}
	if readOnly != "" {
		sql += ", transaction_read_only=" + readOnly
	}
	return sql
}

func choose(wanted bool, text string) string {
	if wanted {
		return text
	}
	return ""
}

var isolations = map[sql.IsolationLevel]string{
	sql.LevelReadUncommitted: "READ UNCOMMITTED",
	sql.LevelReadCommitted:   "READ COMMITTED",
	sql.LevelRepeatableRead:  "REPEATABLE READ",
	sql.LevelSerializable:    "SERIALIZABLE",
}
