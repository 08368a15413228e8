#!/usr/bin/env bash
# Builds and runs the README's program as a user would, outside the checkout and
# with no replace: once from a module zip behind a file GOPROXY, once from a git
# URL. It checks the program's output, and that it links only pgx.
# DATABASE_URL names the PostgreSQL to run it on.
set -euo pipefail
: "${DATABASE_URL:?set it to a PostgreSQL DSN}"

module=github.com/txbound/txbound
version=v0.0.1
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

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

# The same, as a module proxy. A zip leaves out the nested modules.
proxy=$work/proxy/$module/@v
mkdir -p "$proxy"
echo "$version" >"$proxy/list"
echo "{\"Version\":\"$version\"}" >"$proxy/$version.info"
cp "$root/go.mod" "$proxy/$version.mod"
git -C "$work/repo" archive --format=zip --prefix="$module@$version/" -o "$proxy/$version.zip" HEAD -- . ':!bench' ':!examples'

# use NAME QUERY gets the module at QUERY, and checks the program.
use() (
	mkdir "$work/$1"
	cd "$work/$1"
	awk '/^```go$/ { inside = 1; next } /^```$/ { inside = 0 } inside' "$root/README.md" >main.go
	go mod init example.com/first 2>/dev/null
	cp "$root/go.sum" .
	go get "$module/pgx@$2" 2>get.log || { cat get.log; exit 1; }
	go build -o first .

	./first >got
	sed -n '/^\/\/ Output:/,$s|^// ||p' main.go | tail -n +2 | diff - got

	go list -deps -f '{{with .Module}}{{.Path}}{{end}}' github.com/jackc/pgx/v5/pgxpool | sort -u >allowed
	extra=$(go version -m first | awk '$1 == "dep" { print $2 }' | grep -vxF -f allowed | grep -vxF "$module" || true)
	[ -z "$extra" ] || { echo "the program links more than pgx: $extra"; exit 1; }
	echo "from $1: ok"
)

GOPROXY="file://$work/proxy,$upstream" GONOSUMDB=$module use zip "$version"
GOPROXY=$upstream GOPRIVATE=github.com/txbound GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0="url.file://$work/repo.insteadOf" GIT_CONFIG_VALUE_0="https://$module" use git main
