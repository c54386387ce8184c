#!/bin/sh
# Runs DCGM's short diagnostic, if the image has it. The diagnostic needs DCGM's daemon.
command -v dcgmi >/dev/null || exit 0
dcgmi discovery --list >/dev/null 2>&1 || nv-hostengine >/dev/null 2>&1 || exit 0
report=$(dcgmi diag --run 1 2>&1) && exit
echo "$report" | grep -i 'fail\|error' || echo "$report"
exit 1
