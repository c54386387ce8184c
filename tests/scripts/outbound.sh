#!/usr/bin/env bash
# Runs in a network namespace of its own, which stands in for a host with a neighbour.
# Prints what a node can reach, and what listens on the host. $1 is the program.
set -euo pipefail
muster=$1

ip link set lo up
ip address add 192.0.2.1/32 dev lo
python3 -m http.server --directory "$(dirname "$0")" 8000 &>/dev/null &
web=$!
trap 'kill $web; "$muster" down --yes 2>/dev/null' EXIT
curl --silent --output /dev/null --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:8000/

"$muster" up c --nodes 2 >&2
gone=$("$muster" exec c --node c-compute-1 -- hostname -i </dev/null)
"$muster" up c --nodes 1 --yes >&2
ip address add "$gone/32" dev lo
# The uplink would offer the host's loopback at the second address. The third was a node's.
for address in 192.0.2.1 10.213.0.2 "$gone"; do
    if "$muster" exec c -- srun curl --silent --output /dev/null --connect-timeout 3 "http://$address:8000/" </dev/null 2>/dev/null; then
        echo "reached $address"
    fi
done
ss --no-header --listening --tcp --numeric | awk '{ print "listening " $4 }' | sort
