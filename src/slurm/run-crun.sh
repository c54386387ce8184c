#!/bin/bash -p
# Runs crun for Slurm, as the job's user. Usage: run-crun USER COMMAND ARGUMENT...
set -eu
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# crun acts on what its state folder says, and the user can write there.
uid=$(id -u -- "$1")
if ((UID != uid)); then exec setpriv --reuid "$uid" --regid "$(id -g -- "$1")" --clear-groups "$0" "$@"; fi
shift

command -v crun >/dev/null || { echo "--container needs crun, which this node does not have" >&2 && exit 127; }
state=/tmp/crun-$uid
[[ -d $state ]] || mkdir -m 700 "$state" || true
[[ -O $state && ! -L $state ]] || { echo "$state belongs to another user" >&2 && exit 1; }
crun=(crun --rootless=true --cgroup-manager=disabled --root="$state")
[[ $1 == state ]] || exec "${crun[@]}" "$@"
# `crun run` has already deleted a container that has ended, and Slurm would report that as an error.
"${crun[@]}" "$@" 2>/dev/null || echo '{"status": "stopped"}'
