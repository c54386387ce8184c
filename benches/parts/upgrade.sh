# shellcheck shell=bash disable=SC2154
# How long a submission waits while Slurm is upgraded. It stops if a submission or a job fails.

install_packages mariadb-server-core
# shellcheck disable=SC2016
arrivals='until [[ -e enough ]]; do
    began=${EPOCHREALTIME/./}
    sbatch --quiet --output /dev/null --wrap true
    echo $(((${EPOCHREALTIME/./} - began) / 1000))
    sleep 0.2
done'
for ((run = 0; run < runs; run++)); do
    timed set-up "$muster" up "c$run" --nodes 2 --slurm 24.11 --accounting
    "$muster" exec "c$run" -- bash -ec "$arrivals" </dev/null >>"$work/waits" &
    timed set-up "$muster" up "c$run" --slurm 26.05 --yes
    "$muster" exec "c$run" -- touch enough </dev/null
    wait $!
    failures=$("$muster" exec "c$run" -- sacct --noheader --allusers --starttime now-1hour --endtime now --state FAILED,CANCELLED,NODE_FAIL </dev/null)
    [[ ! $failures ]] || { echo "$failures" >&2 && exit 1; }
    timed set-up "$muster" cluster delete "c$run" --yes
done
printf '| %s | %.2f s | | | %s |\n' "The longest wait of \`sbatch\` in an upgrade from 24.11 to 26.05" \
    "$(sort -n "$work/waits" | awk 'END { print $1 / 1000 }')" "at most 10 s"
