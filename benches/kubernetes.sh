#!/usr/bin/env bash
# Times a create on Kubernetes beside kubernetes-floor.sh, and prints a row of the table.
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
placement: {overcommit: {cpus: 4}, policy: spread}
YAML
for ((run = 0; run <= $2; run++)); do
    # The first turn warms both up.
    timed "floor$((run > 0))" benches/kubernetes-floor.sh "floor-$run"
    timed tidy kubectl delete pods -n "floor-$run" --all --now
    timed "create$((run > 0))" "$muster" up "c$run" --nodes 2
    timed tidy "$muster" cluster delete "c$run" --yes
done
row "Create 2 nodes on Kubernetes; bare pods to first job" s "$(median create1)" "$(median floor1)" "at most 1.5"
