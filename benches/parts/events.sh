# shellcheck shell=bash disable=SC2154
# The event log's delay and its pages, and a scrape of many clusters.

install_packages curl jq sqlite3
timed set-up "$muster" up c0 --nodes 1
url=$(<"$MUSTER_DATA_DIR/server.url")
echo "authorization: Bearer $(<"$MUSTER_DATA_DIR/admin.token")" >"$work/header"
# Prints the median milliseconds that a GET takes.
get() {
    for ((run = 0; run < 45; run++)); do
        curl -sfo /dev/null -H "@$work/header" -w '%{time_total}\n' "$url/$1"
    done | awk '{ print $1 * 1000 }' >"$work/get"
    median get
}

# An event's time is taken just before its commit.
: >"$work/watching"
"$muster" event watch -o json --filter 'kind = drain_node' --count 100 2>"$work/watching" |
    while read -r event; do echo "$EPOCHREALTIME $event"; done >"$work/watched" &
until [[ -s $work/watching ]]; do sleep 0.01; done
for ((run = 0; run < 100; run++)); do timed set-up "$muster" node drain c0 c0-compute-0 --reason "run $run"; done
wait $!
while read -r seen event; do
    awk "BEGIN { print ($seen - $(date -d "$(jq -r .createTime <<<"$event")" +%s.%N)) * 1000 }"
done <"$work/watched" | sort -n >"$work/delays"
printf '| %s | %.1f ms | | | %s |\n' "From an event's commit to its watcher; the slowest of 100" "$(tail -n 1 "$work/delays")" "under 100 ms"

fill_to() {
    sqlite3 -cmd '.timeout 10000' "$MUSTER_DATA_DIR/muster.db" "insert into event_log
        select value, time, project, cluster, actor, kind, subject, reason
        from (select * from event_log where kind = 'drain_node' limit 1), generate_series((select max(number) + 1 from event_log), $1)"
}
all=v1/projects/-/locations/-/clusters/-/events
fill_to 1000
few=$(get "$all") few_rare=$(get "$all?filter=kind=create")
fill_to 1000000
row "A page of events with a million stored; with 1,000" ms "$(get "$all")" "$few" "at most 1.5"
row "The same for a kind of which there is one" ms "$(get "$all?filter=kind=create")" "$few_rare" "at most 1.5"

one=$(get metrics)
for ((number = 1; number < 50; number++)); do timed set-up "$muster" up "c$number" --nodes 1; done
until ! curl -sf -H "@$work/header" "$url/metrics" | grep '^muster_cluster_health.*"unknown"} 1' >/dev/null; do sleep 0.1; done
row "A scrape of 50 clusters; of one" ms "$(get metrics)" "$one" ""
