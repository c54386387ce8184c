# shellcheck shell=bash disable=SC2154
# Fifty clusters of four nodes: created in turn and at once, and what they cost in memory.

in_turn() { for ((number = 0; number < 50; number++)); do "$muster" up "c$number" --nodes 4; done; }
at_once() { seq -f c%g 0 49 | xargs -P 50 -n 1 "$muster" up --nodes 4; }
delete_all() { seq -f c%g 0 49 | xargs -P 4 -n 1 "$muster" cluster delete --yes; }
megabytes() { awk '/^Pss:/ { print $2 * 1024 / 1e6 }' "/proc/$1/smaps_rollup"; }

timed warm-up "$muster" up warm-up --nodes 1
timed warm-up "$muster" cluster delete warm-up --yes
for ((run = 0; run < 3; run++)); do
    timed in-turn in_turn
    timed set-up delete_all
    timed at-once at_once
    megabytes "$(server_pid)" >>"$work/server"
    for file in "$MUSTER_DATA_DIR"/local/*/nodes/*/agent.pid; do megabytes "$(<"$file")"; done >>"$work/agents"
    timed set-up delete_all
done
row "Create 50 clusters of 4 at once; one after another" s "$(median at-once)" "$(median in-turn)" "at most 1"
most() { sort -n "$work/$1" | tail -n 1; }
printf '| %s | %.1f MB | | | %s |\n' "The server's memory (PSS) with those 50" "$(most server)" "under 100 MB" \
    "The largest agent's" "$(most agents)" "under 5 MB"
