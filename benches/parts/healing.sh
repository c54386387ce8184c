# shellcheck shell=bash disable=SC2154
# Scaling up and healing beside their baselines, and what idle clusters cost.

on() { "$muster" exec "$1" -- bash -ec "$2" </dev/null; }
resize() { # CLUSTER FROM TO [DYNAMIC]
    "$muster" cluster get "$1" |
        sed -E "s/^( *)staticNodeCount: .?$2.?\$/\1staticNodeCount: $3\n\1maxDynamicNodeCount: ${4:-0}/" >"$work/spec.yaml"
}
await_cold() { while [[ $("$muster" node list cold) == *compute* ]]; do sleep .1; done; }
update() { "$muster" cluster update "$1" -f "$work/spec.yaml" --yes; }

timed set-up "$muster" up warm --nodes 1
timed set-up "$muster" up cold --nodes 1 --label muster-idle-timeout=1s
resize cold 1 0 1
timed set-up update cold
# Slurm's timers tick once a second, so the submissions are spread evenly over the second.
for tenth in {0..9}; do
    for cluster in warm cold; do
        await_cold
        # shellcheck disable=SC2016
        on "$cluster" 'rm -f began
            until [[ $(sinfo -p batch -ho %t) =~ ^idle~?$ ]]; do sleep .05; done; sleep 1
            sleep "$(printf 0.%06d $(((1'"$tenth"'50000 - 10#${EPOCHREALTIME#*.}) % 1000000)))"
            asked=$EPOCHREALTIME; sbatch -Q --wrap "date +%s.%N >began"
            until [[ -s began ]]; do sleep .05; done; awk "{ print \$1 - $asked }" began' >>"$work/$cluster"
    done
done

await_cold
kill_and_await() {
    local before
    before=$(<"$1")
    kill -KILL "$before"
    until [[ -s $1 && $(<"$1") != "$before" ]]; do sleep .005; done
    # shellcheck disable=SC2016
    on c 'until [[ $(sinfo -p batch -n c-compute-1 -ho %t) == idle ]]; do sleep .005; done'
}
for ((run = 0; run < runs; run++)); do
    timed set-up "$muster" up c --nodes 1
    resize c 1 2
    timed add update c
    orders=$(grep -ls '"c-compute-1"' "$MUSTER_DATA_DIR"/local/*/nodes/*/orders.json)
    timed heal kill_and_await "${orders%/*}/agent.pid"
    timed set-up "$muster" cluster delete c --yes
done

kill_all_and_await() {
    local specs
    mapfile -t specs < <(grep -ls '"c-compute-' "$MUSTER_DATA_DIR"/local/*/nodes/*/orders.json)
    awk 1 "${specs[@]/%orders.json/agent.pid}" | xargs kill -KILL
    until (($("$muster" cluster events c -o json | grep -c restart_node) > 0)); do sleep .1; done
    # shellcheck disable=SC2016
    on c 'until [[ $(sinfo -p batch -ho "%D %t") == "128 idle" ]]; do sleep .1; done'
    until "$muster" cluster health c; do sleep .1; done
}
for ((run = 0; run < 3; run++)); do
    timed create-many "$muster" up c --nodes 128
    timed heal-many kill_all_and_await
    timed set-up "$muster" cluster delete c --yes
done

for ((more = 2; more < 50; more++)); do timed set-up "$muster" up "c$more" --nodes 1; done
server=$(server_pid)
ticks() { awk '{ print $14 + $15 }' "/proc/$server/stat"; }
before=$(ticks)
sleep 120 # Two resyncs.
used=$(($(ticks) - before))

row "From \`sbatch\` to running on a sleeping node; on a warm one" s "$(mean cold)" "$(mean warm)" "at most 1.25"
row "From a node's kill to its being idle; adding a node" s "$(median heal)" "$(median add)" ""
row "Heal 128 nodes that die at once; create them" s "$(median heal-many)" "$(median create-many)" "at most 1"
awk "BEGIN { printf \"| The server with 50 idle clusters | %.2f%% of a core | | | |\n\", $used / $(getconf CLK_TCK) / 120 * 100 }"
