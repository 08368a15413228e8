#!/bin/sh
# Installs the named servers, or all that "make test" needs, unless they are there.
#
#   scripts/install-servers.sh [postgres | postgres15 | postgres18 | mysql | mariadb | pgbouncer
#                               | galera | group-replication | haproxy | pgpool]...
#
# "postgres" is any version from 15 on. The system's packages come first;
# conda-forge supplies the versions that those lack. The places searched here
# are those that testsupport searches.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/txbound

fail() {
	echo "install-servers: $*" >&2
	exit 1
}

# have PROGRAM PATTERN [FLAG]: is there such a program whose version matches?
have() {
	for program in "$(command -v "$1" || true)" /usr/lib/postgresql/*/bin/"$1" /usr/sbin/"$1" "$cache"/*/bin/"$1" \
		/usr/pgsql-*/bin/"$1" /usr/libexec/"$1" /opt/homebrew/opt/*/bin/"$1" /usr/local/opt/*/bin/"$1"; do
		if [ -x "$program" ] && "$program" "${3:---version}" 2>&1 | grep -Eq "$2"; then
			return 0
		fi
	done
	return 1
}

# exists PATH...: is there any of these files?
exists() {
	for file; do
		[ ! -e "$file" ] || return 0
	done
	return 1
}

installed() {
	case $1 in
	postgres) have postgres '\(PostgreSQL\) (1[5-9]|[2-9][0-9])' ;;
	postgres15) have postgres '\(PostgreSQL\) 15' ;;
	postgres18) have postgres '\(PostgreSQL\) 18' ;;
	mysql) have mysqld 'Ver (8\.[4-9]|9\.)' ;;
	mariadb) have mariadbd 'Ver (10\.11|1[1-9]\.)' ;;
	pgbouncer) have pgbouncer PgBouncer ;;
	pgpool) have pgpool pgpool-II ;;
	haproxy) have haproxy HAProxy -v ;;
	galera) exists /usr/lib*/galera*/libgalera_smm.so /opt/homebrew/lib/galera/libgalera_smm.* && command -v rsync >/dev/null ;;
	group-replication) exists "$cache"/*/lib/plugin/group_replication.so /usr/lib*/mysql/plugin/group_replication.so \
		/opt/homebrew/opt/*/lib/plugin/group_replication.so /usr/local/opt/*/lib/plugin/group_replication.so ;;
	*) fail "unknown server '$1'; the top of $0 lists them" ;;
	esac
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# apt_has PACKAGE: does apt offer it? Refreshes apt's lists on the first call.
apt_has() {
	command -v apt-get >/dev/null || return 1
	if [ -z "${apt_updated:-}" ]; then
		echo "Refreshing the package lists with apt-get"
		as_root apt-get update -qq || echo "install-servers: going on with the lists as they are" >&2
		apt_updated=yes
	fi
	apt-cache policy "$1" | grep -Eq '^  [^ ].*: [0-9]'
}

apt_install() {
	echo "Installing $1 with apt-get"
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
}

# conda_install FOLDER PACKAGE
conda_install() {
	command -v micromamba >/dev/null || fail "$2 comes from conda-forge, which needs micromamba on PATH.
Get it with 'brew install micromamba', or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
	echo "Installing $2 from conda-forge into $cache/$1"
	micromamba create -y -q -p "$cache/$1" --override-channels -c conda-forge "$2"
}

system_only() {
	apt_has "$1" || fail "apt-get does not offer $1 here; install it with your system's package manager"
	apt_install "$1"
}

install() {
	case $1 in
	postgres)
		for version in 15 16 17 18; do
			if apt_has "postgresql-$version"; then
				apt_install "postgresql-$version"
				return
			fi
		done
		conda_install postgresql-18 postgresql=18
		;;
	postgres15 | postgres18)
		version=${1#postgres}
		if apt_has "postgresql-$version"; then
			apt_install "postgresql-$version"
		else
			conda_install "postgresql-$version" "postgresql=$version"
		fi
		;;
	mysql) conda_install mysql-8.4 mysql-server=8.4 ;; # apt's MySQL would remove MariaDB.
	mariadb) system_only mariadb-server ;;
	pgbouncer | haproxy) system_only "$1" ;;
	pgpool) system_only pgpool2 ;;
	galera) system_only galera-4 && system_only rsync ;;
	group-replication) fail "the installed MySQL lacks the group replication plugin; conda-forge's mysql-server 8.4 has it" ;;
	esac
}

[ $# -gt 0 ] || set -- postgres15 postgres18 mysql mariadb pgbouncer
for server; do
	installed "$server" && continue
	install "$server"
	installed "$server" || fail "$server was installed, but not in a version that txbound supports"
done
