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
mutate 'the failing of a unit by its statement' txn/engine/statement.go 'func (st *Statement) end(' \
	'u.fail(fault, ignored(err))' '_ = fault' 'COMMIT after a failure' "$@"
exit $status
