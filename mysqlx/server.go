package mysqlx

import (
	"cmp"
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

// variablesSQL reads what tells servers apart, and the values that a unit must
// restore: SET x = DEFAULT would give the global ones, not the DSN's.
const variablesSQL = `SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'version_comment', 'sql_mode', 'character_set_client',
'character_set_connection', 'collation_connection', 'character_set_database', 'collation_database', 'max_allowed_packet',
'autocommit', 'completion_type', 'transaction_isolation', 'tx_isolation', 'innodb_lock_wait_timeout', 'lock_wait_timeout',
'wait_timeout', 'net_write_timeout', 'max_execution_time', 'max_statement_time', 'idle_transaction_timeout',
'idle_write_transaction_timeout', 'idle_readonly_transaction_timeout', 'read_only', 'innodb_read_only', 'transaction_read_only',
'tx_read_only', 'wsrep_on', 'group_replication_group_name', 'pseudo_thread_id', ` + nodeVariables + `)`

func isMariaDB(vars map[string]string) bool { return strings.Contains(vars["version"], "MariaDB") }

// checkServer returns an error if units cannot run on a session with these variables.
func checkServer(vars map[string]string) error {
	if vars["version"] == "" || vars["wait_timeout"] == "" { // the list is sorted by name, and these come late
		return errors.New("the server did not list all its settings: is sql_select_limit very low?")
	}
	needed := []string{"autocommit", "innodb_lock_wait_timeout", "lock_wait_timeout", "net_write_timeout"}
	if isMariaDB(vars) {
		needed = append(needed, "max_statement_time", "idle_transaction_timeout")
	} else {
		needed = append(needed, "max_execution_time", "transaction_isolation")
	}
	for _, name := range needed {
		if vars[name] == "" {
			return fmt.Errorf("the server (%s, version %s) has no variable %s: use MySQL 8.4, MariaDB 10.11 or later",
				vars["version_comment"], vars["version"], name)
		}
	}
	return nil
}

// A mode is how a session reads SQL.
type mode struct {
	sqlscan.Dialect
	unreadable bool // quotes may end elsewhere than the scanner thinks

	charset, collation string // of a setting's value; the collation is empty for the character set's default
}

func newMode(vars map[string]string) mode {
	var major, minor, patch int // left at 0, they make the scanner distrust versioned comments
	_, _ = fmt.Sscanf(vars["version"], "%d.%d.%d", &major, &minor, &patch)
	sqlMode := vars["sql_mode"]
	charset, collation := cmp.Or(vars["character_set_client"], "utf8mb4"), ""
	// Unlike a literal, a variable does not yield to a column's collation. So it takes
	// the database's, which columns have by default.
	switch charset {
	case vars["character_set_database"]:
		collation = vars["collation_database"]
	case vars["character_set_connection"]:
		collation = vars["collation_connection"]
	}
	return mode{
		charset: charset, collation: collation,
		Dialect: sqlscan.Dialect{
			MySQL: true, MariaDB: isMariaDB(vars), Version: major*10000 + minor*100 + patch,
			BackslashEscapes: !strings.Contains(sqlMode, "NO_BACKSLASH_ESCAPES"),
			ANSIQuotes:       strings.Contains(sqlMode, "ANSI_QUOTES"),
		},
		unreadable: vars["version"] == "" || strings.Contains(sqlMode, "MSSQL") ||
			slices.Contains([]string{"big5", "cp932", "gb18030", "gbk", "sjis"}, vars["character_set_client"]),
	}
}

// A server holds a session's own settings, and writes the SQL that replaces them
// for a transaction and restores them afterwards.
type server struct {
	variables           map[string]string
	mariadb             bool
	maxPacket           int
	ownLimit            int64   // the ceiling on a statement's time, in the unit of withLimit
	isolation, readOnly string  // the names of those variables
	waits               []limit // bound a statement
	backstops           []limit // end the session when the client has frozen or is cut off

	begin, restore           string // the assignments that are the same for every transaction
	relock                   string // the assignment that takes KILL's named lock, unless it is held
	lockWrites, unlockWrites string // the assignments that take and free the lock of stopWritesAtDeadline
	prefix                   string // on MariaDB, gives one statement the time that is left
}

// A limit is a session variable that bounds time.
type limit struct {
	name    string
	unit    time.Duration
	ceiling int64 // the session's own value, which is never loosened
}

func newServer(vars map[string]string, lock string) *server {
	sv := &server{variables: vars, mariadb: isMariaDB(vars), isolation: "transaction_isolation", readOnly: "transaction_read_only"}
	sv.maxPacket = int(integer(vars["max_allowed_packet"]))
	if vars[sv.isolation] == "" {
		sv.isolation, sv.readOnly = "tx_isolation", "tx_read_only"
	}
	sv.restore = "SET autocommit=" + vars["autocommit"] + ", @txbound_deadline=NULL"
	if own := cmp.Or(vars["completion_type"], "NO_CHAIN"); own != "NO_CHAIN" { // some proxies know only a bare COMMIT
		sv.begin += ", completion_type='NO_CHAIN'"
		sv.restore += ", completion_type='" + own + "'"
	}
	if lock != "" {
		sv.relock = fmt.Sprintf(", @txbound_lock=IFNULL(IS_USED_LOCK('%s'), GET_LOCK('%[1]s', 0))", lock)
		sv.lockWrites = strings.ReplaceAll(sv.relock, lock, lock+writesLock)
		sv.unlockWrites = ", @txbound_lock=RELEASE_LOCK('" + lock + writesLock + "')"
	}
	sv.waits = []limit{sv.limit("innodb_lock_wait_timeout", time.Second, 0), sv.limit("lock_wait_timeout", time.Second, 0)}
	sv.backstops = []limit{sv.limit("net_write_timeout", time.Second, math.MaxInt32)}
	if sv.mariadb {
		sv.addMariaDBLimits()
	} else {
		sv.waits = append(sv.waits, sv.limit("max_execution_time", time.Millisecond, math.MaxInt32))
		sv.ownLimit = sv.waits[len(sv.waits)-1].ceiling
		sv.backstops = append(sv.backstops, sv.limit("wait_timeout", time.Second, math.MaxInt32))
	}
	return sv
}

func (sv *server) addMariaDBLimits() {
	// Each of these takes the place of a more general one, unless it is 0.
	sv.backstops = append(sv.backstops, sv.limit("idle_transaction_timeout", time.Second, integer(sv.variables["wait_timeout"])))
	for _, name := range []string{"idle_write_transaction_timeout", "idle_readonly_transaction_timeout"} {
		if integer(sv.variables[name]) != 0 {
			sv.backstops = append(sv.backstops, sv.limit(name, time.Second, 0))
		}
	}

	sv.ownLimit = math.MaxInt64
	// The server works this out at each run, so one prepared text serves any budget.
	left := fmt.Sprintf("GREATEST(@txbound_deadline-@@timestamp, %g)", engine.MinLimit.Seconds())
	if own, _ := strconv.ParseFloat(sv.variables["max_statement_time"], 64); own > 0 {
		left = fmt.Sprintf("LEAST(%s, %f)", left, own)
		sv.ownLimit = int64(math.Round(own * 1e6))
	}
	// The binary log may keep the text, and a restore from it must run with no
	// limit. The tool that replays it sets pseudo_slave_mode.
	sv.prefix = "SET STATEMENT max_statement_time=IF(@@pseudo_slave_mode, 0, " + left + ") FOR "
}

// limit describes a variable that units set, and has it restored after them.
// zeroMeans is the limit that applies when the session's own value is 0.
func (sv *server) limit(name string, unit time.Duration, zeroMeans int64) limit {
	own := integer(sv.variables[name])
	sv.restore += ", " + name + "=" + strconv.FormatInt(own, 10)
	return limit{name: name, unit: unit, ceiling: cmp.Or(own, zeroMeans)}
}

// clustered reports whether the server is a node of Galera or of a replication group.
func (sv *server) clustered() bool {
	return sv.variables["wsrep_on"] == "ON" || sv.variables["group_replication_group_name"] != ""
}

// integer returns 0 for text that is not a number.
func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// appendLimits appends assignments that set limits to d, each after a comma.
func appendLimits(b []byte, limits []limit, d time.Duration) []byte {
	for _, l := range limits {
		b = append(append(append(b, ", "...), l.name...), '=')
		b = strconv.AppendInt(b, engine.Limit(d, l.unit, l.ceiling), 10)
	}
	return b
}

// appendWaits appends the assignments that let statements be stopped after left.
func (sv *server) appendWaits(b []byte, left time.Duration) []byte {
	b = append(appendLimits(b, sv.waits, left), sv.relock...)
	b = append(b, ", @txbound_deadline=@@timestamp+"...)
	return strconv.AppendFloat(b, max(left+100*time.Microsecond, 0).Seconds(), 'f', 6, 64)
}

// renewSQL renews the limits of a transaction's statements.
func (sv *server) renewSQL(left time.Duration) string {
	return "SET" + string(sv.appendWaits(nil, left)[len(","):])
}

// appendSettings appends a SET that gives the session the limits and the isolation
// level of tx. A transaction has autocommit off, so that nothing commits by itself even
// after the server has rolled it back.
func (sv *server) appendSettings(b []byte, tx engine.Tx, transaction bool, deadline, now time.Time) []byte {
	if transaction {
		b = append(b, "SET autocommit=0"...)
	} else {
		b = append(b, "SET autocommit=1"...)
	}
	b = sv.appendWaits(append(b, sv.begin...), deadline.Sub(now))
	b = appendLimits(b, sv.backstops, tx.Deadline.Sub(now)+tx.Grace)
	return append(b, sv.assignIsolation(tx, strings.ReplaceAll(tx.Isolation.String(), " ", "-"))...)
}

func (sv *server) assignIsolation(tx engine.Tx, level string) string {
	if tx.Isolation == sql.LevelDefault {
		return ""
	}
	return ", " + sv.isolation + "='" + level + "'"
}
