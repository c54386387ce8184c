# shellcheck shell=bash disable=SC2154
# A create on the tests' Kubernetes.

source tests/kubernetes/images.sh
in_test_kubernetes "$muster" benches/kubernetes.sh "$muster" "$runs"
