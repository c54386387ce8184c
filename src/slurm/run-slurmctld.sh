#!/bin/bash
# Runs slurmctld. It saves its queue up to five seconds late, so after a crash this first sees to it
# that no job id is given out twice, and that no job runs again which Muster has reported as ended.
# A full disk must not keep slurmctld from starting, so a failed write stops nothing.
#
# These files lie beside the queue, in $own:
#   running        exists until slurmctld has ended cleanly, and holds the id that it skipped to
#   crashes        has a line "TIME FIRST_UNSAVED_ID NEXT_ID" for each crash
#   ended/*        have a line "JOB RESTARTS END_TIME STATE" for each end that Muster has reported
#   has-accounting exists once slurmctld has started with slurmdbd
#   unsaved-since  holds the time of the last save before a crash, until its ended jobs are cancelled
shopt -s nullglob
state=/var/spool/slurmctld conf=$SLURM_CONF
own=$state/muster
# More ids than slurmctld gives out between two saves.
margin=10000
private_port=6816

# slurmctld is in this process group, and so gets the signal too.
is_stopping=
trap is_stopping=yes TERM

# The saved queue begins with 23 bytes of version, the time of the save, and the next job id.
header() { echo $(($(od -An --endian=big "-j$1" "-N$2" "-tu$2" "$state/job_state" 2>/dev/null))); }
saved_time() { header 23 8; }
saved_next_id() { header 31 4; }

# Usage: setting KEY DEFAULT
setting() { sed -nE "s/^$1=([0-9]+)\$/\1/Ip" "$SLURM_CONF" | grep . || echo "$2"; }

skip_ids() {
    local unsaved folder id
    unsaved=$(saved_next_id)
    next_id=$(<"$own/running")
    # A batch job's folder is written at once, even if the job is then not saved.
    for folder in "$state"/hash.*/job.* ".$unsaved" ".$(setting FirstJobId 1)"; do
        id=${folder##*.}
        ((id <= next_id)) || next_id=$id
    done
    ((next_id += margin))
    # Slurm needs room for a whole queue above FirstJobId. Near the end of the range ids repeat anyway.
    if ((next_id + $(setting MaxJobCount 10000) >= $(setting MaxJobId 67043328))); then
        next_id=$unsaved
    elif printf 'Include %s\nFirstJobId=%s\n' "$SLURM_CONF" "$next_id" >"$SLURM_CONF.skipping"; then
        conf=$SLURM_CONF.skipping
    fi
    echo "$EPOCHSECONDS $unsaved $next_id" >>"$own/crashes"
}

# To the jobs that wait for them, the cancelled jobs with these ids must still have succeeded.
keep_dependencies() {
    local job before after id
    while read -r job before; do
        before=${before//(unfulfilled)/} after=$before
        for id; do
            [[ $after != *ok:$id* ]] ||
                after=$(sed -E "s/afterok:$id\b/afterany:$id/g; s/afternotok:$id\b/afterok:$id/g" <<<"$after")
        done
        [[ $after == "$before" ]] || scontrol update "JobId=$job" "Dependency=$after"
    done < <(squeue --noheader --all --states=pending --format='%i %E')
}

# Cancels the jobs that are in the queue again although they are among the caller's $ended.
cancel_ended_jobs() {
    local queue job restarts again=() succeeded=()
    queue=$(squeue --noheader --all --array --Format='JobArrayID: ,RestartCnt: ') || return
    while read -r job restarts; do
        [[ $job && ${ended[$job]:--1} -ge $restarts ]] || continue
        again+=("$job")
        [[ ${outcomes[$job]} != COMPLETED ]] || succeeded+=("$job")
    done <<<"$queue"
    ((${#again[@]})) || return 0
    echo "Muster cancels the jobs that had ended before the crash: ${again[*]}"
    keep_dependencies "${succeeded[@]}"
    scancel --quiet "${again[@]}"
}

# The jobs are cancelled on a slurmctld that starts none, and that nobody else can reach.
restore_ends() {
    local since job restarts time outcome daemon private=$SLURM_CONF.private
    local -A ended=() outcomes=()
    [[ -s $own/unsaved-since ]] || saved_time >"$own/unsaved-since"
    since=$(<"$own/unsaved-since")
    while read -r job restarts time outcome; do
        ((time < since - 1)) || ended[$job]=$restarts outcomes[$job]=$outcome
    done < <(cat /dev/null "$own"/ended/*)
    [[ ${#ended[@]} != 0 && -e $state/job_state ]] || return 0

    sed -E "s/^SlurmctldPort=.*/SlurmctldPort=$private_port/; /^PartitionName=/s/ State=(UP|DRAIN)/ State=DOWN/" \
        "$SLURM_CONF" >"$private" || return
    slurmctld -D -f "$private" &
    daemon=$!
    until (: <"/dev/tcp/127.0.0.1/$private_port") 2>/dev/null; do
        kill -0 "$daemon" 2>/dev/null || return
        sleep 0.02
    done
    SLURM_CONF=$private cancel_ended_jobs
    local cancelled=$?
    kill "$daemon"
    wait "$daemon" && return "$cancelled"
}

# A job that ended after the last save seems to be running again. slurmctld misses it only when its
# node registers, and not in the first BatchStartTimeout + 10 seconds. By itself the node would next
# register up to half an hour later, but UNDRAIN asks it to at once, also if it is not drained.
find_missing_jobs() {
    local restart_time=$EPOCHSECONDS start node condition nodes=()
    local -A is_suspect=()
    until sinfo; do sleep 1; done
    sleep $(($(setting BatchStartTimeout 10) + 11))
    while read -r start node; do
        ((start > restart_time)) || is_suspect[$node]=yes
    done < <(SLURM_TIME_FORMAT=%s squeue --noheader --all --states=running --format='%S %B')
    while read -r node condition; do
        [[ ${is_suspect[$node]} && $condition =~ ^(allocated|mixed|completing) ]] && nodes+=("$node")
    done < <(sinfo --noheader --all --Node --format='%N %T' | sort --unique)
    ((${#nodes[@]} == 0)) || scontrol update "NodeName=$(IFS=, && echo "${nodes[*]}")" State=UNDRAIN
}

# Turns `scontrol token` on, unless a profile has done so. slurmctld would exit if it lacked the plugin.
allow_tokens() {
    local program plugin settings parameters=jwt_key=/var/lib/muster/jwt.key,max_token_lifespan=604800
    program=$(type -P slurmctld) settings=$(<"$SLURM_CONF")
    [[ ${settings,,} != *$'\n'authalt* ]] || return
    for plugin in "${program%/*}"/../lib{,64,/*-linux-gnu}/slurm{,-wlm}/auth_jwt.so; do
        [[ -e $plugin ]] || continue
        printf 'Include %s\nAuthAltTypes=auth/jwt\nAuthAltParameters=%s\n' "$conf" "$parameters" >"$SLURM_CONF.tokens" &&
            conf=$SLURM_CONF.tokens
        return
    done
}

# From here on the accounting gets records that the copy lacks. See upgrade.sh.
if [[ -e $own/before-upgrade/uncommitted ]]; then
    rm "$own/before-upgrade/uncommitted" && sync "$own/before-upgrade" || exit
fi

[[ -d $own/ended ]] || mkdir -p "$own/ended"
# Since 24.11 a cluster without accounting makes up its own id, and slurmctld exits if slurmdbd then
# has another. Without this file, it takes slurmdbd's.
if [[ ! -e $own/has-accounting ]] && grep -qx AccountingStorageType=accounting_storage/slurmdbd "$SLURM_CONF"; then
    rm -f "$state/clustername"
    : >"$own/has-accounting"
fi
next_id=0
if [[ -e $own/running ]]; then
    skip_ids
    echo "$next_id" >"$own/running"
    restore_ends && rm -f "$own/unsaved-since"
    find_missing_jobs &>/dev/null &
    finder=$!
    trap 'kill "$finder" 2>/dev/null' EXIT
else
    echo 0 >"$own/running"
fi
[[ ! $is_stopping ]] || exit 0

allow_tokens
SECONDS=0
slurmctld -D -f "$conf"
code=$?
# One that refuses its settings gives out no id, but an earlier crash's skip must not be forgotten.
has_refused_settings=$((code == 1 && SECONDS <= 1))
if ((code == 0 || (has_refused_settings && next_id == 0))); then
    rm -f "$own/running"
fi
exit "$code"
