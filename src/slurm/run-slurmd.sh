#!/bin/bash
# Tells Slurm what this node can contain its jobs with, and runs slurmd.
# Usage: run-slurmd CPU_COUNT HAS_CGROUPS HAS_OWN_CPUS COMMAND...
set -eu
shopt -s nullglob
declared=$1 has_cgroups=$2 has_own_cpus=$3
shift 3

# The file is read in one piece. Bash seeks after each line, and the kernel then writes it anew.
while read -r key allowed; do [[ $key != Cpus_allowed_list: ]] || break; done <<<"$(</proc/1/status)"
cpus=()
for run in ${allowed//,/ }; do
    for ((cpu = ${run%-*}; cpu <= ${run#*-}; cpu++)); do cpus+=("$cpu"); done
done
# A pod has CPUs of its own if the kubelet has pinned it.
read -r online </sys/devices/system/cpu/online
owned=${#cpus[@]}
[[ $owned != "$declared" || $allowed == "$online" ]] || has_own_cpus=true

# Slurm takes a node's CPUs for the first ones of the machine, so it is shown a machine that begins
# with this node's. It ignores a CPU whose number is not below the count, so unused ones follow.
if $has_own_cpus; then
    count=$((cpus[-1] + 1))
    while ((${#cpus[@]} < count)); do cpus+=($((cpus[-1] + 1))); done
    list=${cpus[*]}
    export HWLOC_SYNTHETIC="pack:1 core:$count pu:1(indexes=${list// /,})"
fi

if $has_cgroups; then
    top=/sys/fs/cgroup
    if [[ -e $top/cgroup.controllers ]]; then
        version=2 memory=$top/memory.max swap=$top/memory.swap.max cpuset=$top/cpuset.cpus
    else
        version=1 memory=$top/memory swap=$top/memory/memory.memsw.limit_in_bytes cpuset=$top/cpuset
    fi
    [[ -w $memory ]] || { echo "the node has no cgroups of its own; is its agent as new as the server?" && exit 1; }

    cores=no swap_space=no devices=no
    if $has_own_cpus && [[ -e $cpuset && $owned -ge $declared ]]; then cores=yes; fi
    [[ ! -e $swap ]] || swap_space=yes
    # A GPU that is only declared is /dev/null, and only the host's own root may restrict devices.
    read -r _ _ mapped </proc/self/uid_map
    for gpu in /dev/muster/gpu*; do
        if [[ $gpu -ef /dev/null || $mapped != 4294967295 ]]; then devices=no && break; fi
        devices=yes
    done
    printf '%s\n' "CgroupPlugin=cgroup/v$version" IgnoreSystemd=yes ConstrainRAMSpace=yes \
        "ConstrainSwapSpace=$swap_space" "ConstrainCores=$cores" "ConstrainDevices=$devices" >/etc/slurm/cgroup.conf
fi
exec "$@"
