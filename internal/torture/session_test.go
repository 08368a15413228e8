package torture

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/txbound/txbound/txn"
)

// A mark is a change that a unit makes to its session.
type mark string

const (
	variable       mark = "variable"
	temporaryTable mark = "temporary table"
	sessionLock    mark = "session lock"
)

var marks = []mark{variable, temporaryTable, sessionLock}

// Units share a few locks, because MariaDB can only be asked about a lock by its
// name. They never wait for one.
const sessionLocks = 8

// MySQL lists no temporary tables, so there one shows by hiding this table's row.
const unmarkedSQL = `CREATE TABLE unmarked (n INT PRIMARY KEY); INSERT INTO unmarked VALUES (1);`

// sessionSQL makes, undoes and finds marks. In set and undo, {unit} and {lock} stand for numbers.
type sessionSQL struct {
	set, undo map[mark]string
	look      string // describes the session's marks, in one string that is empty if it has none
	variable  string // reads the variable
	heldLocks string // for any session to list the locks that are held
}

func postgresSessionSQL() sessionSQL {
	const locks = "FROM pg_locks WHERE locktype = 'advisory'"
	return sessionSQL{
		set: map[mark]string{
			variable:       "SET torture.mark = '{unit}'",
			temporaryTable: "CREATE TEMPORARY TABLE mark (n INT)",
			sessionLock:    "SELECT pg_try_advisory_lock({lock})",
		},
		undo: map[mark]string{
			variable:       "RESET torture.mark",
			temporaryTable: "DROP TABLE mark",
			sessionLock:    "SELECT pg_advisory_unlock({lock})",
		},
		look: `SELECT concat_ws(', ', 'the variable of unit ' || nullif(current_setting('torture.mark', true), ''),
			'the table ' || to_regclass('mark'), (SELECT 'lock ' || min(objid::int) ` + locks + ` AND pid = pg_backend_pid()))`,
		variable:  "SELECT coalesce(current_setting('torture.mark', true), '')",
		heldLocks: "SELECT objid::int " + locks,
	}
}

func mysqlSessionSQL() sessionSQL {
	var own, held []string
	for lock := range sessionLocks {
		own = append(own, fmt.Sprintf("IF(IS_USED_LOCK('mark %d') = CONNECTION_ID(), 'lock %[1]d', NULL)", lock))
		held = append(held, fmt.Sprintf("SELECT %d FROM DUAL WHERE NOT IS_FREE_LOCK('mark %[1]d')", lock))
	}
	return sessionSQL{
		set: map[mark]string{
			variable:       "SET @mark = '{unit}'",
			temporaryTable: "CREATE TEMPORARY TABLE unmarked (n INT)",
			sessionLock:    "SELECT GET_LOCK('mark {lock}', 0)",
		},
		undo: map[mark]string{
			variable:       "SET @mark = NULL",
			temporaryTable: "DROP TEMPORARY TABLE unmarked",
			sessionLock:    "SELECT RELEASE_LOCK('mark {lock}')",
		},
		look: `SELECT CONCAT_WS(', ', CONCAT('the variable of unit ', @mark),
			IF(EXISTS (SELECT 1 FROM unmarked), NULL, 'a temporary table'), ` + strings.Join(own, ", ") + ")",
		variable:  "SELECT COALESCE(@mark, '')",
		heldLocks: strings.Join(held, " UNION ALL "),
	}
}

// inSession runs the outermost step. A marked unit changes its session first,
// and it and one in eight of the others look for marks before that. As many read as their tenant.
func (t *teller) inSession(ctx context.Context, step func() error) error {
	if t.shape == marked || t.id%8 == 0 {
		if err := t.look(ctx, t.querier); err != nil {
			return err
		}
	}
	if t.id%8 == 1 {
		if err := t.readAsTenant(ctx, t.querier); err != nil {
			return err
		}
	}
	if t.shape == marked {
		if err := t.change(ctx, t.querier, t.session.set[t.mark]); err != nil {
			return err
		}
		if t.undoes {
			defer func() { _ = t.change(ctx, t.querier, t.session.undo[t.mark]) }() // if it fails, so does the unit
		}
	}
	return step()
}

// look requires the session to have no mark, not even from an earlier attempt of this unit.
func (t *teller) look(ctx context.Context, q querier) error {
	var found string
	err := q.scan(ctx, &found, t.session.look)
	if err == nil && found != "" {
		t.violate(changedSession, "it was given a session with %q", found)
	}
	return err
}

func (t *teller) change(ctx context.Context, q querier, statement string) error {
	numbers := strings.NewReplacer("{unit}", fmt.Sprint(t.id), "{lock}", fmt.Sprint(t.id%sessionLocks))
	return q.exec(ctx, numbers.Replace(statement))
}

// onPinnedConn runs transfer on a sql.Conn with a variable set. However the
// transfer ends, the sql.Conn must then still have that variable, or else fail.
func (t *teller) onPinnedConn(ctx context.Context, limit time.Duration, transfer func(querier) error) error {
	conn, err := t.autocommitDB(limit).Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	q := sqlQuerier(conn)

	// These statements outlast the caller, and are not reported as the unit.
	aside, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	err = t.look(aside, q)
	if err == nil {
		err = t.change(aside, q, t.session.set[variable])
	}
	if err == nil && t.mark != variable {
		err = t.change(aside, q, t.session.set[t.mark])
	}
	if errors.Is(err, txn.ErrCommitUnknown) {
		return errRefused // the transfer is not in doubt
	} else if err != nil {
		return err
	}
	if t.undoes {
		defer func() { _ = t.change(aside, q, t.session.undo[t.mark]) }()
	}

	err = transfer(q)
	var got string
	if q.scan(aside, &got, t.session.variable) == nil && got != fmt.Sprint(t.id) {
		t.violate(lostSession, "its variable read back as %q", got)
	}
	return err
}

// checkSessionLocks requires the server to show each lock free at some moment.
// Running units hold one only briefly.
func (s *site) checkSessionLocks() {
	var suspects map[int]bool
	for start := time.Now(); suspects == nil || len(suspects) > 0; time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience/3 {
			s.violate(changedSession, "the server shows that these session locks stay held: %v", suspects)
			require.FailNow(s.t, "every later check would wait for them too")
		}
		held := map[int]bool{}
		s.eachRow(s.routes[0].session.heldLocks, func(rows *sql.Rows) error {
			var lock int
			err := rows.Scan(&lock)
			if suspects == nil || suspects[lock] {
				held[lock] = true
			}
			return err
		})
		suspects = held
	}
}
