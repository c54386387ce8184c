#!/bin/sh
# The ProxyCommand for compute nodes. It runs an sshd as a step of the user's job on node $1, so the
# session has the job's CPUs and GPUs, and ends with it.
set -eu
PATH=/usr/local/bin:/usr/bin:/bin
if [ "$1" = --serve ]; then
    gpus=${CUDA_VISIBLE_DEVICES+CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES}
    # sshd exits with 255 after every session, which Slurm would report as a failed step.
    /usr/sbin/sshd -i -f /etc/ssh/muster_job_sshd_config -o "SetEnv=SLURM_JOB_ID=$SLURM_JOB_ID $gpus" || true
    exit
fi

# The variables of a surrounding job would become options of squeue and srun.
alone() { env -i PATH="$PATH" "$@"; }
jobs=$(alone squeue --noheader --all --me --states=RUNNING --nodelist="$1" --sort=-i --format=%A)
job=$(echo "$jobs" | grep -xF "${SLURM_JOB_ID:-none}" || echo "$jobs" | head -n 1)
if [ -z "$job" ]; then
    echo "You have no job running on $1. Start one with salloc or sbatch, and ssh will join it." >&2
    exit 1
fi
alone srun --jobid="$job" --overlap --whole --nodes=1 --ntasks=1 --nodelist="$1" --job-name=ssh \
    --mpi=none --chdir=/ --quiet --unbuffered "$0" --serve
