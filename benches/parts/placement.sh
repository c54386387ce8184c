# shellcheck shell=bash
# The scheduler beside kube-scheduler, which has a table of its own.

echo
scripts/bench-placement speed
