# shellcheck shell=bash disable=SC2154
# The server on a real Kubernetes control plane with 5,000 Nodes, which has a table of its own.

echo
beside_control_plane "$driver" fleet
