#!/bin/sh
# Runs MariaDB on the folder $1, with the other arguments as its options.
set -e
data=$1
shift
mariadbd=$(command -v mariadbd) || { echo "mariadbd is missing; install mariadb-server-core" && exit 127; }

# A host's AppArmor profile for that path would apply in the node too, and forbid these folders.
if grep -qs Y /sys/module/apparmor/parameters/enabled; then
    cp -f "$mariadbd" /var/lib/muster/mariadbd
    mariadbd=/var/lib/muster/mariadbd
fi

# An upgrade that was not committed may have converted the data on another node. See upgrade.sh.
copy=${data%/*}/muster/before-upgrade has_started=${0%/*}/has-started
if [ -e "$copy/uncommitted" ] && [ ! -e "$has_started" ]; then
    if [ -s "$copy/uncommitted" ]; then
        rm -rf "$data" "$data.new"
        [ ! -d "$copy/accounting" ] || { cp -a "$copy/accounting" "$data.new" && mv "$data.new" "$data"; } || exit
    fi
    echo converted >"$copy/uncommitted"
    sync -f "$copy"
fi
touch "$has_started"

# slurmdbd keeps limits with stored procedures, which fail silently without the system's tables.
# It would make its own database, but then goes on with a handle that MariaDB 11.8's client has spoilt.
if [ ! -d "$data" ]; then
    rm -rf "$data.new"
    mkdir -m 700 "$data.new"
    tables=$(cat /usr/share/m*/m*_system_tables.sql)
    printf '%s\n' 'create database slurm_acct_db;' 'create database mysql;' 'use mysql;' "$tables" |
        "$mariadbd" --no-defaults --datadir="$data.new" --bootstrap "$@"
    mv "$data.new" "$data"
fi
exec "$mariadbd" --no-defaults --datadir="$data" --skip-networking --skip-grant-tables "$@"
