#!/bin/bash
# slurmctld runs this when it wants nodes started or stopped, and as `await-nodes` before each job.
# It only tells the agent that there is something for the server to look at.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

if [[ ${0##*/} != await-nodes ]]; then
    kill -USR1 1
    exit 0
fi

# slurmctld launches the job when this ends. Otherwise it would look only every 30 seconds.
is_waiting() {
    [[ $(sinfo --noheader --all --nodes="$SLURM_JOB_NODELIST" --format=%t) == *[#~]* ]] &&
        [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == *CONFIGURING* ]]
}
is_waiting || exit 0
kill -USR1 1
while is_waiting; do
    if ((SECONDS < 10)); then sleep 0.03; else sleep 1; fi
done
exit 0
