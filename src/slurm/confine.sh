#!/bin/bash
# Holds each job to its CPUs, memory and GPUs, in the clusters that Muster's first release made on a
# strict host. Their slurmd cannot change to the cgroup plugins that newer clusters have.
# The prolog runs `confine start`, each task `confine`, and the epilog `confine end`.
set -euo pipefail
shopt -s nullglob
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

root=/run/muster/cgroup job=job-$SLURM_JOB_ID
gpu_list=/run/muster/$job.gpus
hierarchies=("$root"/*)

# 0-2,5 gives 0 1 2 5.
expand() {
    local run
    for run in ${1//,/ }; do seq "${run%-*}" "${run#*-}"; done
}

# Prints this node's "CPU_IDS MIB". A job's name could forge a second line, so there must be one.
allocation() {
    local line found=() pattern='^ +Nodes=([^ ]+) CPU_IDs=([0-9,-]+) Mem=([0-9]+) '
    while IFS= read -r line; do
        [[ $line =~ $pattern ]] || continue
        [[ $'\n'$(scontrol show hostnames "${BASH_REMATCH[1]}")$'\n' != *$'\n'$HOSTNAME$'\n'* ]] ||
            found+=("${BASH_REMATCH[2]} ${BASH_REMATCH[3]}")
    done < <(scontrol --details show job "$SLURM_JOB_ID")
    ((${#found[@]} == 1)) && echo "${found[0]}"
}

set_if_there() { [[ ! -e $1 ]] || echo "$2" >"$1"; }

start() {
    local share ids mib id own cpus=() folder device
    # The job's tasks then fail to join, which fails the job and spares the node.
    share=$(allocation) || return 0
    read -r ids mib <<<"$share"
    mapfile -t own < <(expand "$(cat "$root"/*/cpuset.cpus)")
    for id in $(expand "$ids"); do cpus+=("${own[id % ${#own[@]}]}"); done

    for folder in "${hierarchies[@]/%//$job}"; do
        mkdir -p "$folder"
        set_if_there "$folder/cpuset.cpus" "$(IFS=, && echo "${cpus[*]}")"
        if ((mib > 0)); then
            set_if_there "$folder/memory.limit_in_bytes" "${mib}M"
            set_if_there "$folder/memory.memsw.limit_in_bytes" "${mib}M"
            set_if_there "$folder/memory.max" "${mib}M"
            set_if_there "$folder/memory.swap.max" 0
        fi
        if [[ -e $folder/devices.deny ]]; then
            echo "${SLURM_JOB_GPUS:-}" >"$gpu_list"
            for device in /dev/muster/gpu*; do
                [[ ,${SLURM_JOB_GPUS:-}, == *,${device##*gpu},* || $device -ef /dev/null ]] ||
                    printf 'c %d:%d rwm' "0x$(stat -Lc %t "$device")" "0x$(stat -Lc %T "$device")" >"$folder/devices.deny"
            done
        fi
        chown "$SLURM_JOB_UID" "$folder/cgroup.procs"
    done
}

join() {
    local folder id own visible=()
    for folder in "${hierarchies[@]/%//$job}"; do echo "$SLURM_TASK_PID" >"$folder/cgroup.procs"; done
    # CUDA numbers only the GPUs that it can open.
    if [[ -s $gpu_list && ${CUDA_VISIBLE_DEVICES:-} =~ ^[0-9,]+$ ]]; then
        IFS=, read -ra own <"$gpu_list"
        for id in "${!own[@]}"; do
            [[ ,$CUDA_VISIBLE_DEVICES, != *,${own[id]},* ]] || visible+=("$id")
        done
        (IFS=, && echo "export CUDA_VISIBLE_DEVICES=${visible[*]}")
    fi
}

# Also ends what the job left running.
end() {
    local folder tries
    rm -f "$gpu_list"
    for folder in "${hierarchies[@]/%//$job}"; do
        for ((tries = 0; tries < 100; tries++)); do
            [[ -d $folder ]] || break
            rmdir "$folder" 2>/dev/null && break
            xargs --no-run-if-empty kill -KILL <"$folder/cgroup.procs" 2>/dev/null || true
            sleep 0.05
        done
    done
}

if ((${#hierarchies[@]})); then
    case ${1:-join} in
    start) start ;;
    join) join ;;
    end) end ;;
    esac
fi
