# shellcheck shell=bash disable=SC2154
# Submitting beside a bare sbatch loop, and listing beside slurmrestd, on one cluster.

install_packages curl slurmrestd

on() { "$muster" exec c -- bash -ec "$1" </dev/null; }
timed set-up "$muster" up c --nodes 2
api=$(<"$MUSTER_DATA_DIR/server.url")/v1/$("$muster" cluster get c | sed -n 's/^name: //p')/slurm/v0.0.39
echo "authorization: Bearer $(<"$MUSTER_DATA_DIR/admin.token")" >"$work/header"
ours() { curl --silent --fail --header "@$work/header" "$@"; }
job='{"job": {"script": "#!/bin/sh\ntrue", "environment": ["A=1"], "hold": true}}'

# Ten turns of fifty each make the thousand that are listed. Neither side's time has the start of its client.
for ((turn = 0; turn < 10; turn++)); do
    ours --data "$job" --output /dev/null --write-out '%{time_total}\n' "$api/job/submit?[1-50]" |
        awk '{ sum += $1 } END { print sum }' >>"$work/submit"
    # shellcheck disable=SC2016
    on 'start=$EPOCHREALTIME; for _ in {1..50}; do sbatch -QH --wrap true; done
        awk "BEGIN { print $EPOCHREALTIME - $start }"' >>"$work/sbatch"
done

on 'SLURMRESTD_SECURITY=disable_unshare_files,disable_unshare_sysv,disable_user_check \
        setsid slurmrestd -a rest_auth/local -s v0.0.38 unix:/tmp/rest &>/tmp/log &
    for _ in {1..100}; do [[ -S /tmp/rest ]] && exit; sleep .1; done; cat /tmp/log; exit 1'
theirs='curl -sf --unix-socket /tmp/rest http://localhost/slurm/v0.0.38/jobs'
for count in "$(ours "$api/jobs" | grep -o '"job_id"' | wc -l)" "$(on "$theirs | grep -c '\"user_name\"'")"; do
    ((count >= 1000)) || { echo "a listing has only $count jobs" >&2 && exit 1; }
done
for ((turn = 0; turn < 21; turn++)); do
    # So that no listing finds the queue as the last one left it.
    on "scontrol update job=$((10 + turn)) comment=changed"
    ours --output /dev/null --write-out '%{time_total}\n' "$api/jobs" >>"$work/list"
    on "$theirs -o /dev/null -w '%{time_total}\n'" >>"$work/slurmrestd"
done
for ((turn = 0; turn < 5; turn++)); do
    on "seq -f 'update job=%g comment=$turn' 3 1002 | scontrol >/dev/null"
    ours --output /dev/null --write-out '%{time_total}\n' "$api/jobs" >>"$work/list-changed"
done

# Both sides are timed from outside, and so include starting one curl. slurmrestd's also includes one `exec`.
at_once=(--parallel --parallel-max 16 --output /dev/null)
old_job='{"script": "#!/bin/sh\ntrue", "job": {"environment": {"A": "1"}, "hold": true}}'
for ((turn = 0; turn < 3; turn++)); do
    timed burst ours "${at_once[@]}" --data "$job" "$api/job/submit?[1-500]"
    timed their-burst on "curl -sf ${at_once[*]} --unix-socket /tmp/rest --json '$old_job' 'http://localhost/slurm/v0.0.38/job/submit?a=[1-500]'"
done
(($(on "squeue --noheader | wc -l") == 4000)) || { echo "some of the submissions were lost" >&2 && exit 1; }

in_ms() { median "$1" | awk '{ print $1 * 1000 }'; }
row "Submit 50 jobs in turn; a loop of \`sbatch\`" ms "$(in_ms submit)" "$(in_ms sbatch)" "at most 1.25"
row "Submit 500 jobs from 16 callers; to slurmrestd" s "$(median burst)" "$(median their-burst)" "at most 1.5"
row "List 1,000 jobs, of which one has changed; slurmrestd" ms "$(in_ms list)" "$(in_ms slurmrestd)" "at most 0.2"
row "The same when all have changed" ms "$(in_ms list-changed)" "$(in_ms slurmrestd)" ""
