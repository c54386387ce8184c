# shellcheck shell=bash
# A release build as $muster, a data folder that goes at the end, and timers.
export LC_ALL=C

prepare_machine
install_packages iproute2
muster=$(build --release --bench placement)

unset "${!MUSTER_@}"
work=$(mktemp -d /var/tmp/muster-bench.XXXXXX)
export MUSTER_DATA_DIR=$work/data
trap '"$muster" down --yes 2>/dev/null; as_root rm -rf --one-file-system "$work"' EXIT

# Appends the seconds that a command takes to the file $1.
timed() {
    local file=$1 start=$EPOCHREALTIME
    shift
    "$@" &>"$work/log" || { cat "$work/log" >&2 && return 1; }
    awk "BEGIN { print $EPOCHREALTIME - $start }" >>"$work/$file"
}
median() { sort -n "$work/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
