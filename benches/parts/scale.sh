# shellcheck shell=bash disable=SC2154
# Ten thousand nodes on paper: planned, asleep in a real Slurm, and held in the ledger.

export MUSTER_CONFIG=$work/config.yaml
echo 'rehearsed_hosts: [{name: "h[00001-10010]", zone: lab-a, cpus: 1, memory: 2GiB}]' >"$MUSTER_CONFIG"
figure() { printf '| %s | %s | | | |\n' "$1" "$2"; }
seconds() { printf '%.2f s' "$(median "$1")"; }

timed set-up "$muster" up c --nodes 1
"$muster" cluster get c >"$work/spec.yaml"
for kind in staticNodeCount maxDynamicNodeCount; do
    sed -E "s/staticNodeCount: .*/$kind: 10000/" "$work/spec.yaml" | tee "$work/$kind.yaml" | grep -c 10000 >/dev/null
done
timed plan "$muster" cluster plan c -f "$work/staticNodeCount.yaml"
figure "Plan 10,000 static nodes on 10,010 hosts" "$(seconds plan)"
timed declare "$muster" cluster update c -f "$work/maxDynamicNodeCount.yaml" --yes
figure "Give a cluster 10,000 sleeping nodes" "$(seconds declare)"
timed wake "$muster" exec c -- timeout 100 srun -N2 hostname </dev/null
figure "Run a job on two of them" "$(seconds wake)"
timed set-up "$muster" cluster delete c --yes

timed hold "$muster" placement schedule --machine-type muster-small --count 10000 --commit
figure "Place and store 10,000 holds" "$(seconds hold)"
figure "The server's memory at its peak, through all that" "$(awk '/^VmHWM/ { printf "%.0f MB", $2 * 1024 / 1e6 }' "/proc/$(server_pid)/status")"
figure "The database with those holds" "$(du -cm --apparent-size "$MUSTER_DATA_DIR"/muster.db{,-wal} | awk 'END { print $1 }') MiB"
kill "$(server_pid)"
while [[ -e $MUSTER_DATA_DIR/server.url && $(server_pid) ]]; do sleep .1; done
timed restart "$muster" up c --nodes 0
figure "Start a server that loads them, and create an empty cluster" "$(seconds restart)"
