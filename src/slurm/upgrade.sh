#!/bin/bash
# Usage: upgrade.sh copy|try
#
# `copy` keeps the queue and the accounting as the old daemons left them, and `try` starts this node's
# slurmctld on a copy of that queue. So the queue itself is untouched until the upgrade is committed.
#
# The accounting is converted in place. While $copy/uncommitted exists, mariadb.sh puts the copy back
# on each further controller, and run-slurmctld.sh removes that file before it takes any job.
set -eu
shopt -s nullglob
state=/var/spool/slurmctld
copy=$state/muster/before-upgrade trial=$state/muster/trial
private_port=6816

# Usage: copy_all FROM TO EXCEPT
copy_all() {
    local entry
    rm -rf "$2" && mkdir -m 700 "$2"
    for entry in "$1"/*; do
        [[ ${entry##*/} =~ ^(lost\+found|$3)$ ]] || cp -a --reflink=auto "$entry" "$2"
    done
}

copy() {
    mkdir -p "$state/muster"
    rm -rf "$copy"
    # A copy that fills the disk must not stay.
    trap 'rm -rf "$copy.new"' EXIT
    copy_all "$state" "$copy.new" muster
    : >"$copy.new/uncommitted"
    sync --file-system "$copy.new"
    mv "$copy.new" "$copy"
}

# Nobody can reach this slurmctld, it reaches no node, and it starts no job and no program.
try() {
    local conf=$SLURM_CONF.trial
    trap 'kill -KILL $(jobs -p) 2>/dev/null; wait; rm -rf "$trial" "$SLURM_CONF.trial"' EXIT
    copy_all "$copy" "$trial" 'accounting|uncommitted'
    sed -E "s/^SlurmctldPort=.*/SlurmctldPort=$private_port\nSlurmdPort=1/
        s|^StateSaveLocation=.*|StateSaveLocation=$trial|
        /^(EpilogSlurmctld|MailProg|Resv(Pro|Epi)log|JobComp[a-z]+)=/Id
        /^PartitionName=/s/ State=(UP|DRAIN)/ State=DOWN/" "$SLURM_CONF" >"$conf"
    slurmctld -D -f "$conf" >&2 &
    until (: <"/dev/tcp/127.0.0.1/$private_port") 2>/dev/null; do
        kill -0 $! 2>/dev/null && ((SECONDS < 300)) || exit 1
        sleep 0.02
    done
    SLURM_CONF=$conf squeue --noheader --all --format=%i >/dev/null
}

# A request that was sent again must wait for the first.
exec 9>/run/muster-upgrade.lock
flock 9
"$1"
