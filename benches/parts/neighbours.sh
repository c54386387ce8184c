# shellcheck shell=bash disable=SC2154
# One user's commands, alone and while another holds all that the limits allow.

install_packages curl
timed set-up "$muster" up c --nodes 1
ann=$("$muster" token create ann) bob=$("$muster" token create bob)
cluster=$("$muster" cluster get c | sed -n 's/^name: //p')

measure() {
    for ((run = 0; run < 5 * runs; run++)); do
        MUSTER_TOKEN=$bob timed "exec-$1" "$muster" exec c -- true </dev/null
        MUSTER_TOKEN=$bob timed "submit-$1" "$muster" job submit c --sbatch=--hold --wrap true
    done
}
measure alone

# Of a user's 256 open calls, 240 are streams that have stalled both ways, and 16 are requests of 4 MiB.
mkfifo "$work/pager"
exec 9<>"$work/pager"
greedy=()
for ((reader = 0; reader < 240; reader++)); do
    MUSTER_TOKEN=$ann "$muster" exec "$cluster" -- yes </dev/zero >"$work/pager" &
    greedy+=($!)
done
until (($("$muster" exec c -- sh -c "grep -sl '(yes) S' /proc/*/stat | wc -l" </dev/null) == 240)); do sleep 1; done
measure stalled

echo "authorization: Bearer $ann" >"$work/header"
printf '{"script": "#!/bin/sh\\n%*s", "options": ["--partition=absent"]}' 4190000 '' >"$work/large.json"
curl --silent --parallel --parallel-immediate --parallel-max 16 --header "@$work/header" --data-binary "@$work/large.json" \
    "$(<"$MUSTER_DATA_DIR/server.url")/v1/$cluster/jobs:submit#[1-10000]" &>/dev/null &
greedy+=($!)
measure busy
peak=$(awk '/^VmHWM/ { printf "%.0f MB", $2 * 1024 / 1e6 }' "/proc/$(server_pid)/status")
disown "${greedy[@]}"
kill -KILL "${greedy[@]}"

in_ms() { median "$1" | awk '{ print $1 * 1000 }'; }
for call in exec submit; do
    row "One user's $call beside another's 240 stalled streams; alone" ms "$(in_ms "$call-stalled")" "$(in_ms "$call-alone")" "at most 2"
    row "The same with 16 requests of 4 MiB at all times; alone" ms "$(in_ms "$call-busy")" "$(in_ms "$call-alone")" "at most 2"
done
printf '| %s | %s | | | %s |\n' "The server's memory at its peak, through all that" "$peak" "under 200 MB"
