#!/usr/bin/env bash
# Times a create on Kubernetes beside kubernetes-floor.sh, and prints its rows of the table.
# Usage: kubernetes.sh PROGRAM RUNS, within `tests/kubernetes/cluster with`.
set -euo pipefail
muster=$1
export PATH=$MUSTER_TEST_TOOLS/kubernetes/bin:$PATH KUBECONFIG=$MUSTER_TEST_KUBECONFIG
work=$MUSTER_TEST_KUBERNETES
export KUBECACHEDIR=$work/cache MUSTER_DATA_DIR=$work/data MUSTER_CONFIG=$work/config.yaml
source benches/timing.sh
trap '"$muster" down --yes 2>/dev/null' EXIT

cat >"$MUSTER_CONFIG" <<YAML
provider: kubernetes
kubernetes:
  node_image: $MUSTER_TEST_IMAGE_22_05
  agent_image: $MUSTER_TEST_IMAGE
  storage: {path: $MUSTER_TEST_STORAGE}
  port_forward: false
placement: {overcommit: {cpus: 32, memory: 4}, policy: spread}
YAML
turn() { # NAME NODES
    timed "floor-$1" benches/kubernetes-floor.sh "floor-$((++turns))" "$2"
    timed tidy kubectl delete pods -n "floor-$turns" --all --now
    timed "create-$1" "$muster" up "c$turns" --nodes "$2"
    timed tidy "$muster" cluster delete "c$turns" --yes
}
turns=0
turn warm-up 2
for nodes in 2 32; do
    for ((run = 0; run < (nodes > 2 ? 3 : $2); run++)); do turn "$nodes" "$nodes"; done
    row "Create $nodes nodes on Kubernetes; bare pods to first job" s "$(median "create-$nodes")" "$(median "floor-$nodes")" "at most 1"
done
