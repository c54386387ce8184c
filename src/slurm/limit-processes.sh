#!/bin/bash -p
# Limits how many processes a job may have, which Slurm's cgroup plugins do not.
# `serve LIMIT` runs as root. Each task first runs `ask`, which waits until it has been limited.
# The limit leaves out slurmstepd, which could otherwise not even end a job that has reached it.
set -u
PATH=/usr/sbin:/usr/bin:/sbin:/bin
top=/sys/fs/cgroup requests=/run/muster/limit-processes

# Sets `group` to the cgroup that process $1 has for controller $2, or for version 2 if that is empty.
find_group() {
    local controllers
    while IFS=: read -r _ controllers group; do
        [[ ,$controllers, != *,$2,* ]] || return 0
    done <"/proc/$1/cgroup"
    return 1
}

# slurmstepd shares the job's memory limit, and only with CAP_SYS_RESOURCE can it keep the kernel from
# killing it there. The job would then seem to run for ever. So it moves to the cgroup in file $2.
spare_slurmstepd() {
    local key value parent='' owner='' name='' score=''
    # Each file is read in one piece, for the reason that run-slurmd.sh gives.
    while read -r key value _; do [[ $key != PPid: ]] || parent=$value; done <<<"$(<"/proc/$1/status")"
    while read -r key value _; do
        case $key in Name:) name=$value ;; Uid:) owner=$value ;; esac
    done <<<"$(<"/proc/$parent/status")"
    read -r score <"/proc/$parent/oom_score_adj"
    [[ $name != slurmstepd || $owner != 0 || $score == -1000 ]] || echo "$parent" >"$2"
}

# Anyone may ask about any process, so the job is taken from where Slurm has put that process.
apply() {
    if [[ -e $top/cgroup.controllers ]]; then
        find_group "$1" '' && [[ $group =~ ^(/system.slice/[^/]+)(/[^/]+)(/step_[^/]+)/user/ ]] || return
        local folder=$top part
        spare_slurmstepd "$1" "$top${BASH_REMATCH[1]}/system/cgroup.procs"
        for part in "${BASH_REMATCH[@]:1}"; do
            folder+=$part
            echo +pids >"$folder/cgroup.subtree_control"
        done
        echo "$limit" >"$folder/user/pids.max"
    else
        find_group "$1" freezer && [[ $group =~ /(job_[0-9]+)/ ]] || return
        local job=$top/pids/${BASH_REMATCH[1]}
        spare_slurmstepd "$1" "$top/memory/cgroup.procs"
        # Only the groups of ended jobs are empty.
        [[ -d $job ]] || { rmdir "$top"/pids/job_* 2>/dev/null || true && mkdir "$job"; }
        echo "$limit" >"$job/pids.max" && echo "$1" >"$job/tasks"
    fi
}

is_limited() {
    local most=max
    if [[ -e $top/cgroup.controllers ]]; then
        find_group "$1" '' && { read -r most <"$top${group%/user/*}/user/pids.max"; } 2>/dev/null
        [[ $most != max ]]
    else
        find_group "$1" pids && [[ $group == /job_* ]]
    fi
}

case $1 in
serve)
    limit=$2
    mkdir -p "${requests%/*}"
    [[ -p $requests ]] || mkfifo -m 622 "$requests"
    while read -r -n 20 pid; do [[ ! $pid =~ ^[0-9]+$ ]] || apply "$pid"; done <>"$requests"
    ;;
ask)
    # Another writer may have garbled a request, so it is repeated.
    for ((tries = 0; SECONDS < 60; tries++)); do
        ((tries % 200)) || printf '\n%s\n' "$SLURM_TASK_PID" >"$requests"
        sleep 0.002
        if is_limited "$SLURM_TASK_PID"; then exit; fi
    done
    echo "print the node could not limit this job's processes" && exit 1
    ;;
esac
