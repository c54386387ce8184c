#!/bin/bash -p
# A task prolog that gives a job the variables of its node's container. The job's own win, except
# that a search path, such as PATH or LD_LIBRARY_PATH, gains the node's folders.
[[ -r /run/muster/environment ]] || exit 0

# Prints the job's path $1 with the folders that only the node's path $2 has. They go before the
# first folder that both have, so the job's own stay in front.
merged() {
    local IFS=: folder added=() all=()
    set -f
    for folder in $2; do [[ :$1: == *:"$folder":* ]] || added+=("$folder"); done
    for folder in $1; do
        if [[ :$2: == *:"$folder":* ]]; then all+=("${added[@]}") && added=(); fi
        all+=("$folder")
    done
    all+=("${added[@]}")
    printf '%s\n' "${all[*]}"
}

# Slurm reads lines of up to 4,096 bytes, so a very long path stays as it is.
while IFS= read -r _line; do
    _name=${_line%%=*} _value=${_line#*=}
    if [[ ! -v $_name ]]; then
        printf 'export %s\n' "$_line"
    elif [[ $_name == *PATH && ${!_name} != "$_value" && ${#_value} -lt 2000 && ${!_name:2000} == "" ]]; then
        printf 'export %s=' "$_name" && merged "${!_name}" "$_value"
    fi
done </run/muster/environment
