#!/usr/bin/env bash
# Installs each module as a user would, outside the checkout and with no replace:
# once from module zips behind a file GOPROXY, once from a git URL. It runs the
# README's program on the PostgreSQL that DATABASE_URL names, and checks how
# little that program depends on.
#
# Of the other modules it resolves every import. With -build it also compiles
# them, which takes minutes when the build cache is cold.
set -euo pipefail
: "${DATABASE_URL:?set it to a PostgreSQL DSN}"

module=github.com/txbound/txbound
version=v0.0.1
most_modules=22
compile=${1:-}
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
	echo "$*" >&2
	exit 1
}

quietly() {
	"$@" >"$work/log" 2>&1 || fail "$* failed: $(cat "$work/log")"
}

# A module cache of our own keeps the made-up version out of the real one, which
# still serves the dependencies.
upstream="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
export GOMODCACHE=$work/modcache GOWORK=off GOFLAGS='-modcacherw -trimpath -buildvcs=false'

# The working tree, as a repository.
mkdir "$work/repo"
git -C "$root" ls-files -z --cached --others --exclude-standard |
	tar -C "$root" --null --ignore-failed-read -T - -cf - | tar -C "$work/repo" -xf -
git -C "$work/repo" init -q -b main
git -C "$work/repo" add -A
git -C "$work/repo" -c user.name=check -c user.email=check@example.invalid -c commit.gpgsign=false commit -qm snapshot
nested=$(git -C "$work/repo" ls-files '*/go.mod' | sed 's|/go.mod$||')
! git -C "$work/repo" grep -n '^replace' -- '*go.mod' || fail "a module has a replace directive"

# publish PATH FOLDER [PATHSPEC...] puts a module behind the file proxy.
publish() {
	local proxy=$work/proxy/$1/@v
	mkdir -p "$proxy"
	echo "$version" >"$proxy/list"
	echo "{\"Version\":\"$version\"}" >"$proxy/$version.info"
	cp "$root/$2/go.mod" "$proxy/$version.mod"
	git -C "$work/repo" archive --format=zip -0 --prefix="$1@$version/" -o "$proxy/$version.zip" "HEAD:$2" -- . "${@:3}"
}
excluded=()
for folder in $nested; do
	publish "$module/$folder" "$folder"
	excluded+=(":!$folder")
done
publish "$module" '' "${excluded[@]}"

# new_program starts a module in an empty folder. The checksums that the checkout
# knows spare it the checksum database.
new_program() {
	cd "$(mktemp -d "$work/program.XXXXXX")"
	quietly go mod init example.com/first
	cat "$root/go.sum" "$root/go.work.sum" "$root/$1/go.sum" >go.sum
}

# check_readme QUERY gets the main module at QUERY, and checks the README's program.
check_readme() {
	new_program .
	awk '/^```go$/ { inside = 1; next } /^```$/ { inside = 0 } inside' "$root/README.md" >main.go
	quietly go get "$module/pgx@$1"
	quietly go mod tidy
	go build -o first .

	./first >got
	sed -n '/^\/\/ Output:/,$s|^// ||p' main.go | tail -n +2 | diff - got

	go list -deps -f '{{with .Module}}{{.Path}}{{end}}' github.com/jackc/pgx/v5/pgxpool | sort -u >allowed
	extra=$(go version -m first | awk '$1 == "dep" { print $2 }' | grep -vxF -f allowed | grep -vxF "$module" || true)
	[ -z "$extra" ] || fail "the program links more than pgx: $extra"

	count=$(cut -d ' ' -f 1 go.sum | sort -u | wc -l)
	[ "$count" -le $most_modules ] || fail "the program's go.sum has $count modules: $(cat go.sum)"
	go list -m all >graph
	! grep -E 'docker|moby|container|opentelemetry' graph || fail "the program requires Docker or OpenTelemetry"
	echo "a program that imports only pgx has $count modules in its go.sum"
}

# check_nested QUERY FOLDER gets only that module, which must bring the main one with it.
check_nested() {
	new_program "$2"
	quietly go get "$module/$2/...@$1"
	quietly go list -deps "$module/$2/..."
	grep -qx "$module/.*" "$work/log" || fail "$2 has no packages"
	[ "$compile" != -build ] || go build "$module/$2/..."
}

# check_all SOURCE QUERY
check_all() (
	check_readme "$2"
	echo "the main module from $1: ok"
	for folder in $nested; do
		check_nested "$2" "$folder"
		echo "$folder from $1: ok"
	done
)

GOPROXY="file://$work/proxy,$upstream" GONOSUMDB=$module check_all zip "$version"
GOPROXY=$upstream GOPRIVATE=github.com/txbound GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0="url.file://$work/repo.insteadOf" GIT_CONFIG_VALUE_0="https://$module" check_all git main
