#!/usr/bin/env bash
# Runs in a network namespace of its own, since Google's provider asks Google who it is.
# $1 is the program, and $2 the prefix that holds OpenTofu and the provider.
set -euo pipefail
muster=$1
tofu() { "$prefix/bin/tofu" "$1" -no-color -input=false "${@:2}" >&2; }
prefix=$2

ip link set lo up
"$muster" serve &
trap '"$muster" down --yes 2>/dev/null; wait' EXIT
until settings=$("$muster" env 2>/dev/null); do sleep 0.05; done
eval "$settings"
export HTTPS_PROXY=http://127.0.0.1:9 CHECKPOINT_DISABLE=1 TMPDIR=/tmp

cp "$(dirname "$0")/../clients/main.tf" .
tofu init -plugin-dir="$prefix/plugins"
for nodes in 1 3; do
    tofu apply -auto-approve -var "nodes=$nodes"
    tofu plan -detailed-exitcode -var "nodes=$nodes"
    "$muster" exec lab -- srun "-N$nodes" hostname </dev/null | sort | xargs
done
tofu destroy -auto-approve -var nodes=3
"$muster" operation list | awk 'NR > 1 { print $2, $4 }'

# A cluster that `up` has made from flags can be imported, and keeps its choices through a change.
"$muster" up made --nodes 1 --cpus 3 --set MaxArraySize=77 >&2
sed -i '/^variable/,$d' main.tf
cat >import.tf <<'END'
import {
  to = google_hypercomputecluster_cluster.made
  id = "projects/default/locations/local/clusters/made"
}
END
tofu plan -generate-config-out=made.tf
sed -i -E 's/(static_node_count +=) "?1"?/\1 2/' made.tf
tofu apply -auto-approve
tofu plan -detailed-exitcode
"$muster" exec made -- sh -c "sinfo -ho '%D %c'; scontrol show config | awk '/^MaxArraySize/ {print \$3}'" </dev/null
