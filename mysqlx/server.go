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
}

func newMode(vars map[string]string) mode {
	var major, minor, patch int // left at 0, they make the scanner distrust versioned comments
	_, _ = fmt.Sscanf(vars["version"], "%d.%d.%d", &major, &minor, &patch)
	sqlMode := vars["sql_mode"]
	return mode{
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
	variables map[string]string
	mariadb   bool
	isolation string  // the name of that variable
	waits     []limit // bound a statement
	backstops []limit // end the session when the client has frozen or is cut off

	begin, restore string // the assignments that are the same for every transaction
	relock         string // the assignment that takes KILL's named lock, unless it is held
	prefix         string // on MariaDB, gives one statement the time that is left
}

// A limit is a session variable that bounds time.
type limit struct {
	name    string
	unit    time.Duration
	ceiling int64 // the session's own value, which is never loosened
}

func newServer(vars map[string]string, lock string) *server {
	sv := &server{variables: vars, mariadb: isMariaDB(vars), isolation: "transaction_isolation"}
	if vars[sv.isolation] == "" {
		sv.isolation = "tx_isolation"
	}
	// With autocommit off, nothing commits by itself even after the server has
	// rolled the transaction back.
	sv.begin, sv.restore = "SET autocommit=0", "SET autocommit="+vars["autocommit"]
	if own := cmp.Or(vars["completion_type"], "NO_CHAIN"); own != "NO_CHAIN" { // some proxies know only a bare COMMIT
		sv.begin += ", completion_type='NO_CHAIN'"
		sv.restore += ", completion_type='" + own + "'"
	}
	if lock != "" {
		sv.relock = fmt.Sprintf(", @txbound_lock=IFNULL(IS_USED_LOCK('%s'), GET_LOCK('%[1]s', 0))", lock)
	}
	sv.waits = []limit{sv.limit("innodb_lock_wait_timeout", time.Second, 0), sv.limit("lock_wait_timeout", time.Second, 0)}
	sv.backstops = []limit{sv.limit("net_write_timeout", time.Second, math.MaxInt32)}
	if sv.mariadb {
		sv.addMariaDBLimits()
	} else {
		sv.waits = append(sv.waits, sv.limit("max_execution_time", time.Millisecond, math.MaxInt32))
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

	sv.restore += ", @txbound_deadline=NULL"
	// The server works this out at each run, so one prepared text serves any budget.
	left := fmt.Sprintf("GREATEST(@txbound_deadline-@@timestamp, %g)", engine.MinLimit.Seconds())
	if own, _ := strconv.ParseFloat(sv.variables["max_statement_time"], 64); own > 0 {
		left = fmt.Sprintf("LEAST(%s, %f)", left, own)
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
	if sv.mariadb {
		b = append(b, ", @txbound_deadline=@@timestamp+"...)
		b = strconv.AppendFloat(b, (left + 100*time.Microsecond).Seconds(), 'f', 6, 64)
	}
	return b
}

// renewSQL renews the limits of a transaction's statements.
func (sv *server) renewSQL(left time.Duration) string {
	return "SET" + string(sv.appendWaits(nil, left)[len(","):])
}

// settingsSQL gives the session the limits and the isolation level of tx.
func (sv *server) settingsSQL(tx engine.Tx, deadline, now time.Time) string {
	b := append(make([]byte, 0, 512), sv.begin...)
	b = sv.appendWaits(b, deadline.Sub(now))
	b = appendLimits(b, sv.backstops, tx.Deadline.Sub(now)+tx.Grace)
	return string(b) + sv.assignIsolation(tx, strings.ReplaceAll(tx.Isolation.String(), " ", "-"))
}

// restoreSQL undoes settingsSQL. It turns autocommit on, which would commit a
// transaction that is still open.
func (sv *server) restoreSQL(tx engine.Tx) string {
	return sv.restore + sv.assignIsolation(tx, sv.variables[sv.isolation])
}

func (sv *server) assignIsolation(tx engine.Tx, level string) string {
	if tx.Isolation == sql.LevelDefault {
		return ""
	}
	return ", " + sv.isolation + "='" + level + "'"
}
