# shellcheck shell=bash disable=SC2154
# Timers, which keep their figures in the folder $work.
export LC_ALL=C

# Appends the seconds that a command takes to the file $1.
timed() {
    local file=$1 start=$EPOCHREALTIME
    shift
    "$@" &>"$work/log" || { cat "$work/log" >&2 && return 1; }
    awk "BEGIN { print $EPOCHREALTIME - $start }" >>"$work/$file"
}

median() { sort -n "$work/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
mean() { awk '{ sum += $1 } END { print sum / NR }' "$work/$1"; }

# Usage: row WHAT UNIT FIGURE BASELINE TARGET
row() {
    awk -v what="$1" -v unit="$2" -v ours="$3" -v base="$4" -v target="$5" '
        function shown(figure) { return sprintf(figure < 100 ? "%.2f %s" : "%.0f %s", figure, unit) }
        BEGIN { printf "| %s | %s | %s | %.2f | %s |\n", what, shown(ours), shown(base), ours / base, target }'
}
