#!/bin/sh
# Shows that the torture test can fail. In a copy of the tree it takes out one
# safeguard at a time, and expects the short run to report the matching
# violation. Arguments, such as -seed 7, go to the test.
set -eu
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
mkdir "$scratch/tree"
cp -R ./* "$scratch/tree"
status=0

# mutate NAME FILE FUNCTION OLD NEW CHECK [ARGUMENT...]
# The one line OLD in the function that starts with FUNCTION becomes NEW.
mutate() {
	name=$1 file=$2 function=$3 old=$4 new=$5 check=$6
	shift 6
	if ! awk -v start="$function" -v old="$old" -v new="$new" '
		index($0, start) == 1 { inside = 1 }
		{ line = $0; sub(/^\t+/, "", line) }
		inside && line == old { $0 = new; edits++ }
		/^}/ { inside = 0 }
		{ print }
		END { exit edits != 1 }' "$file" >"$scratch/tree/$file"; then
		echo "FAIL  $name: the edit no longer applies to $file"
		status=1
	elif (cd "$scratch/tree" && go test -trimpath -count=1 ./internal/torture -run Torture "$@") >"$scratch/log" 2>&1; then
		echo "FAIL  $name: the run passed without it"
		status=1
	elif grep -qF "violation [$check]" "$scratch/log"; then
		echo "ok    $name: caught by"
		sed -n 's/.*violation \(\[[^]]*\]\).*/        \1/p' "$scratch/log" | sort -u
	else
		cat "$scratch/log"
		echo "FAIL  $name: the run failed, but not with [$check]"
		status=1
	fi
	cp "$file" "$scratch/tree/$file"
}

mutate 'the wait for cancel requests' txn/engine/rollback.go 'func (f *frame) cancelStatement(' \
	'cancels.Go(func() { st.sendCancels(ctx, ended, delay) })' 'go st.sendCancels(context.WithoutCancel(ctx), ended, delay)' 'cancel hit a stranger' "$@"
mutate 'the check before COMMIT' txn/engine/end.go 'func (u *Unit) markReturned(' \
	'u.stopIfExpired(time.Now())' '' 'COMMIT after the stop' "$@"
mutate 'the failing of a unit by its statement' txn/engine/statement.go 'func (u *Unit) failBy(' \
	'u.frame.fail(failure{u.error(ignored(err)), txn.RolledBack, fault, fromStatement})' '_ = fault' 'COMMIT after a failure' "$@"

# These need only one server.
mutate 'the reset of a PostgreSQL session' pgx/session.go 'func (c *conn) Release(' \
	'if kept = reuse && c.Idle() && c.resetSession(); !kept {' 'if kept = reuse && c.Idle(); !kept {' 'session left changed' -run Torture/postgres18 "$@"
mutate 'the closing of a changed MySQL session' mysqlx/restore.go 'func (c *conn) cleanUp(' \
	'if ch.permanent {' 'if false {' 'session left changed' -run Torture/mariadb "$@"
mutate 'the restoring of MySQL user variables' mysqlx/restore.go 'func (c *conn) appendRestore(' \
	'for _, name := range ch.variables {' 'for _, name := range ch.variables[:0] {' 'session left changed' -run Torture/mariadb "$@"
mutate 'the session of a sql.Conn' txn/engine/session.go 'func (e *Engine) giveBack(' \
	'if s := e.session; s != nil {' 'if s := e.session; false {' 'pinned session swapped' -run Torture/mariadb "$@"
mutate 'the class of a lost connection' txn/engine/attempt.go 'func (a *attempt) diagnose(' \
	'err = unavailable(err)' '' 'error of the wrong class' -run Torture/mariadb "$@"
mutate 'the settings of a tenant' txn/engine/attempt.go 'func (a *attempt) start(' \
	'Pinned: e.session != nil, Settings: a.settings, Single: kind == statementUnit,' 'Pinned: e.session != nil, Single: kind == statementUnit,' \
	'statement ran as another tenant' -run Torture/postgres18 "$@"
mutate 'the ending of settings with their PostgreSQL transaction' pgx/limits.go 'func setConfigSQL(' \
	'calls = append(calls, fmt.Sprintf("pg_catalog.set_config($%d, $%d, true)", n+1, n+2))' \
	'calls = append(calls, fmt.Sprintf("pg_catalog.set_config($%d, $%d, false)", n+1, n+2))' 'statement ran as another tenant' -run Torture/postgres18 "$@"
mutate 'the clearing of settings on MySQL' mysqlx/settings.go 'func (c *conn) appendExtras(' \
	'undoWith(target + "NULL")' '' 'statement ran as another tenant' -run Torture/mariadb "$@"
exit $status
