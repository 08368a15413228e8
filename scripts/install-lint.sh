#!/bin/sh
# Installs the pinned golangci-lint into the cache, unless it is there.
set -eu

version=2.15.0
bin=${XDG_CACHE_HOME:-$HOME/.cache}/txbound/bin

if ! "$bin/golangci-lint" version 2>/dev/null | grep -Eq "version v?$version "; then
	echo "Installing golangci-lint $version into $bin with go install"
	GOBIN=$bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi
