package mysqlx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/txbound/txbound/internal/sqlscan"
	"github.com/txbound/txbound/txn/engine"
)

// A server is what a session was like when it connected, and the SQL that
// follows from that. All differences between MySQL and MariaDB are here.
type server struct {
	mariadb   bool
	variables map[string]string
	waits     []limit // bound a statement
	backstops []limit // end the session when the client has frozen or is cut off

	prefix  string // MariaDB: gives one statement the time that is left
	begin   string // the assignments that every unit starts with
	restore string // the statement that undoes a unit's assignments
}

// A limit is a session variable that bounds time.
type limit struct {
	name    string
	unit    time.Duration
	ceiling int64 // the session's own value, which is never loosened
}

const inspectSQL = `SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'sql_mode', 'character_set_client', 'autocommit',
'transaction_isolation', 'transaction_read_only', 'innodb_lock_wait_timeout', 'lock_wait_timeout', 'wait_timeout',
'net_write_timeout', 'max_execution_time', 'max_statement_time', 'idle_transaction_timeout', 'max_prepared_stmt_count', 'max_connections')`

// inspect tells the servers apart, and reads the values that a unit must
// restore: SET x = DEFAULT would give the global ones, not the DSN's.
func (s *session) inspect(ctx context.Context) error {
	vars, err := s.show(ctx, inspectSQL)
	if err != nil {
		return err
	}
	if vars["wait_timeout"] == "" { // the last by name
		return errors.New("the server did not list all its settings: is sql_select_limit very low?")
	}
	sv := &s.server
	sv.variables, sv.mariadb = vars, strings.Contains(vars["version"], "MariaDB")
	var major, minor, patch int
	if _, err := fmt.Sscanf(vars["version"], "%d.%d.%d", &major, &minor, &patch); err != nil {
		return fmt.Errorf("reading the server's version %q: %w", vars["version"], err)
	}
	s.dialect = sqlscan.Dialect{MySQL: true, MariaDB: sv.mariadb, Version: major*10000 + minor*100 + patch}
	s.setMode(vars)

	// With autocommit off, nothing commits by itself even after the server has
	// rolled back on its own.
	sv.begin, sv.restore = "autocommit=0", "SET autocommit="+vars["autocommit"]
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
	left := fmt.Sprintf("GREATEST(@txbound_deadline-@@timestamp, %g)", engine.MinLimit.Seconds())
	if own, _ := strconv.ParseFloat(vars["max_statement_time"], 64); own > 0 {
		left = fmt.Sprintf("LEAST(%s, %f)", left, own)
	}
	// The binary log may keep the text, and a restore from it must run with no
	// limit. The tool that replays it sets pseudo_slave_mode.
	sv.prefix = "SET STATEMENT max_statement_time=IF(@@pseudo_slave_mode, 0, " + left + ") FOR "
	return nil
}

const modeSQL = "SHOW SESSION VARIABLES WHERE Variable_name IN ('sql_mode', 'character_set_client')"

// setMode makes the scanner read quotes as the session does, if it can.
func (s *session) setMode(vars map[string]string) {
	mode := vars["sql_mode"]
	s.misread = strings.Contains(mode, "MSSQL") || slices.Contains([]string{"big5", "cp932", "gb18030", "gbk", "sjis"}, vars["character_set_client"])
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

// assign writes assignments that set limits to d, each after a comma.
func assign(b *strings.Builder, limits []limit, d time.Duration) {
	for _, l := range limits {
		var digits [20]byte
		write(b, ", ", l.name, "=")
		b.Write(strconv.AppendInt(digits[:0], engine.Limit(d, l.unit, l.ceiling), 10))
	}
}

func write(b *strings.Builder, pieces ...string) {
	for _, piece := range pieces {
		b.WriteString(piece)
	}
}

// assignWaits writes the assignments that give statements the time left.
func (sv *server) assignWaits(b *strings.Builder, left time.Duration) {
	assign(b, sv.waits, left)
	if sv.mariadb {
		var digits [24]byte
		write(b, ", @txbound_deadline=@@timestamp+")
		b.Write(strconv.AppendFloat(digits[:0], (left + 100*time.Microsecond).Seconds(), 'f', 6, 64))
	}
}

// limitSQL renews the limits of a transaction's statements.
func (sv *server) limitSQL(left time.Duration) string {
	var b strings.Builder
	sv.assignWaits(&b, left)
	return "SET" + strings.TrimPrefix(b.String(), ",")
}

// beginSQL starts tx and sets its limits, in one statement.
func (sv *server) beginSQL(tx engine.Tx, deadline, now time.Time) string {
	var b strings.Builder
	b.Grow(512)
	write(&b, when(sv.mariadb, "BEGIN NOT ATOMIC "), "SET ", sv.begin)
	sv.assignWaits(&b, deadline.Sub(now))
	assign(&b, sv.backstops, tx.Deadline.Sub(now)+tx.Grace)

	level := when(tx.Isolation != sql.LevelDefault, tx.Isolation.String())
	if sv.mariadb {
		write(&b, when(level != "", "; SET TRANSACTION ISOLATION LEVEL "), level, "; START TRANSACTION", when(tx.ReadOnly, " READ ONLY"), "; END")
	} else {
		write(&b, characteristics(tx, strings.ReplaceAll(level, " ", "-"), "ON"))
	}
	return b.String()
}

// The ways to end a transaction, whatever completion_type says.
const (
	commit   = "COMMIT AND NO CHAIN NO RELEASE"
	rollback = "ROLLBACK AND NO CHAIN NO RELEASE"
)

// endSQL ends tx with verb and restores the session. MySQL needs a second
// statement for that, to be sent only if the first succeeds, because turning
// autocommit on commits.
func (sv *server) endSQL(verb string, tx engine.Tx) (end, restore string) {
	if sv.mariadb {
		return "BEGIN NOT ATOMIC " + verb + "; " + sv.restore + "; END", ""
	}
	return verb, sv.restore + characteristics(tx, sv.variables["transaction_isolation"], sv.variables["transaction_read_only"])
}

// characteristics assigns those of MySQL's transaction variables that tx sets.
func characteristics(tx engine.Tx, isolation, readOnly string) (text string) {
	if tx.Isolation != sql.LevelDefault {
		text += ", transaction_isolation='" + isolation + "'"
	}
	if tx.ReadOnly {
		text += ", transaction_read_only=" + readOnly
	}
	return text
}

func when(wanted bool, text string) string {
	if wanted {
		return text
	}
	return ""
}
