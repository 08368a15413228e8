#!/bin/sh
# Runs go mod tidy on each module of go.work. With -diff it changes nothing, and
# fails if a module is not tidy.
#
# The project has no tagged version that a nested module could require, and a
# replace directive would keep it from installing. So its go.mod leaves out the
# project's other modules: go.work supplies them here, and go get adds them for a
# user. Plain go mod tidy would look for them online; this lends it the checkout.
set -eu
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
modules=$(go list -m -f '{{.Path}} {{.Dir}}')
export GOWORK=off
status=0

while read -r module dir; do
	cd "$dir"
	cp go.mod go.sum "$scratch"
	echo "$modules" | while read -r other other_dir; do
		[ "$other" = "$module" ] || go mod edit -replace "$other=$other_dir" "$scratch/go.mod"
	done
	go mod tidy -modfile "$scratch/go.mod" 2>"$scratch/log" || { cat "$scratch/log" >&2; exit 1; }
	echo "$modules" | while read -r other _; do
		go mod edit -droprequire "$other" -dropreplace "$other" "$scratch/go.mod"
	done
	for file in go.mod go.sum; do
		if [ "${1:-}" = -diff ]; then
			diff -u "$dir/$file" "$scratch/$file" || status=1
		else
			cp "$scratch/$file" "$file"
		fi
	done
done <<EOF
$modules
EOF
[ $status -eq 0 ] || echo "Run 'make tidy'." >&2
exit $status
