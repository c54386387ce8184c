# shellcheck shell=bash
# A host here is a set of network, mount, PID, UTS, IPC and cgroup namespaces. What runs in it sees no
# other process or cgroup, and has no way out. Its files are in $STATE/HOST.

NET=10.77.0

netns() { echo "${STATE##*/}-$1"; }

# Usage: on HOST COMMAND...
on() {
    local host=$1 group
    shift
    (
        while read -r group; do echo "$BASHPID" >"$group/daemons/cgroup.procs"; done <"$STATE/$host/cgroups"
        exec nsenter -t "$(<"$STATE/$host/pid")" -n -m -p -u -i -C "$@"
    )
}

# Usage: daemon HOST LOG COMMAND...
daemon() { on "$1" setsid -f "${@:3}" </dev/null >>"$STATE/$1/$2.log" 2>&1; }

# Usage: wait_for SECONDS COMMAND...
wait_for() {
    local end=$((SECONDS + $1 * ${MUSTER_TEST_SLOWDOWN:-1}))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < end)) || { echo "timed out waiting for: $*" >&2 && return 1; }
        sleep 0.1
    done
}

is_unified() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Usage: enable_controllers GROUP
enable_controllers() { sed 's/[a-z_]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

mount_cgroup_v1() {
    local name
    mount -t tmpfs cgroup /sys/fs/cgroup
    while read -r name; do
        mkdir "/sys/fs/cgroup/$name"
        case $name in
        unified) mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified ;;
        systemd) mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd ;;
        *) mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name" ;;
        esac
    done < <(cut -d/ -f5 "$1/cgroups")
}

mount_cgroup_v2() {
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo 1 >/sys/fs/cgroup/daemons/cgroup.procs
}

# Prints the host's new cgroups. Usage: make_cgroups NAME
make_cgroups() {
    local controller path group
    if is_unified; then
        # The caller's own group has processes, and so cannot have children with limits.
        enable_controllers /sys/fs/cgroup
        mkdir -p "/sys/fs/cgroup/$1/daemons"
        echo "/sys/fs/cgroup/$1"
        return
    fi
    # Below the caller's own cgroups, whose limits thus still hold.
    while IFS=: read -r _ controller path; do
        controller=${controller#name=}
        path=/sys/fs/cgroup/${controller:-unified}${path%/}/$1
        echo "$path"
        for group in "$path" "$path/daemons"; do
            mkdir "$group"
            [[ $controller == cpuset ]] || continue
            cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
            cat "$group/../cpuset.mems" >"$group/cpuset.mems"
        done
    done </proc/self/cgroup
}

# Becomes the host's first process.
host_init() {
    local folder=$STATE/$1 name setting
    hostname "$1"
    if is_unified; then mount_cgroup_v2; else mount_cgroup_v1 "$folder"; fi
    mount -t tmpfs run /run
    for name in var/lib var/log; do
        mkdir -p "$folder/$name"
        mount --bind "$folder/$name" "/$name"
    done
    # The kubelet would change these for the whole machine, so it is shown files that already suit it.
    for name in vm kernel fs; do mount --bind -o ro "/proc/sys/$name" "/proc/sys/$name"; done
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        name=$(mktemp -p /run)
        echo "${setting#*=}" >"$name"
        mount --bind "$name" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
    touch "$folder/ready"
    exec tini -- sleep infinity
}

# Usage: host_up HOST LAST_OCTET. The first must be `control`, which has the switch.
host_up() {
    local host=$1 folder=$STATE/$1 space group
    space=$(netns "$host")
    mkdir -p "$folder"
    ip netns add "$space"
    ip -n "$space" link set lo up
    if [[ $host == control ]]; then
        ip -n "$space" link add eth0 address 02:00:00:00:00:01 type bridge
    else
        ip -n "$(netns control)" link add "$host" type veth peer name eth0 address "02:00:00:00:00:$2" netns "$space"
        ip -n "$(netns control)" link set "$host" master eth0 up
    fi
    ip -n "$space" address add "$NET.$2/24" dev eth0
    ip -n "$space" link set eth0 up
    make_cgroups "$space" >"$folder/cgroups"
    (
        while read -r group; do echo "$BASHPID" >"$group/cgroup.procs"; done <"$folder/cgroups"
        exec setsid nsenter --net="/run/netns/$space" unshare -m -p -u -i -C --fork --kill-child --mount-proc \
            bash -ec "source \"\$0\"; host_init $host" "${BASH_SOURCE[0]}"
    ) </dev/null >"$folder/init.log" 2>&1 &
    local launcher=$!
    disown
    wait_for 20 test -e "$folder/ready"
    pgrep -P "$launcher" >"$folder/pid"
    if is_unified; then
        echo "$launcher" >"/sys/fs/cgroup/$space/daemons/cgroup.procs"
        enable_controllers "/sys/fs/cgroup/$space"
    fi
}

# Cuts the host's link. Usage: unplug HOST
unplug() { ip -n "$(netns control)" link delete "$1"; }

# Ends all of the host's processes and mounts. Its disk stays. A host with NFS mounts must still have its link.
host_down() {
    local folder=$STATE/$1 group pid
    pid=$(cat "$folder/pid" 2>/dev/null) || true
    if [[ $pid ]] && grep -qsx "$pid" "$(head -n 1 "$folder/cgroups")"{,/daemons}/cgroup.procs; then
        kill -KILL "$pid"
        wait_for 60 test ! -e "/proc/$pid"
    fi
    [[ ! -e $folder/cgroups ]] || while read -r group; do
        [[ ! -d $group ]] || wait_for 20 find "$group" -depth -type d -delete
    done <"$folder/cgroups"
    ip netns delete "$(netns "$1")" 2>/dev/null || true
    rm -f "$folder"/{pid,cgroups,ready}
}
