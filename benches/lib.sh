# shellcheck shell=bash
# A release build as $muster, the gRPC benchmarks as $driver, and a data folder that goes at the end.
source benches/timing.sh

prepare_machine
install_packages iproute2
muster=$(built muster build --release --bench grpc)
# shellcheck disable=SC2034
driver=$(built grpc build --quiet --release --bench grpc)

unset "${!MUSTER_@}"
work=$(mktemp -d /var/tmp/muster-bench.XXXXXX)
export MUSTER_DATA_DIR=$work/data
trap '"$muster" down --yes 2>/dev/null; as_root rm -rf --one-file-system "$work"' EXIT

server_pid() { ss -Hltnp "src $(sed 's|.*//||' "$MUSTER_DATA_DIR/server.url")" | grep -oP 'pid=\K\d+'; }
