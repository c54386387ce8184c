# shellcheck shell=bash
# Set-up that the other scripts share. It expects Debian or Ubuntu, and the checkout as its folder.

export PATH=$PATH:/usr/sbin:/sbin
TOOLS=${MUSTER_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-tests}

# shellcheck disable=SC2034
KUBERNETES=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 coredns=1.8.4)

say() { echo "==> $*" >&2; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
    local missing=() package
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    as_root apt-get update -qq || say "some package lists could not be updated"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null

    # Nodes run their own daemons, so the host need not start the ones that were just added.
    [[ -d /run/systemd/system ]] || return 0
    local units unit
    for package in "${missing[@]}"; do
        case $package in
        containerd | docker-registry | munge | nginx | slurmctld | slurmd | slurmdbd | slurmrestd | postgresql | pgbouncer | prometheus) units=("$package") ;;
        etcd-server) units=(etcd) ;;
        openssh-server) units=(ssh.socket ssh.service) ;;
        *) continue ;;
        esac
        for unit in "${units[@]}"; do
            as_root systemctl disable --now --quiet "$unit" || true
        done
    done
}

# What it takes to build Muster and to run clusters.
prepare_machine() {
    install_packages build-essential munge slurmctld slurmd slurm-client \
        openssh-server openssh-client s3fs slirp4netns uidmap
    local limit=kernel.apparmor_restrict_unprivileged_userns
    if ((EUID != 0)) && [[ $(cat "/proc/sys/${limit/.//}" 2>/dev/null) == 1 ]]; then
        say "allowing ordinary users to make user namespaces, until the next reboot"
        as_root sysctl -w "$limit=0"
    fi
}

# Runs a command that makes the folder $TOOLS/NAME, unless the same command has finished making it.
provide() {
    local name=$1 recipe
    shift
    recipe=$(declare -f "$1" && echo "$*")
    [[ -e $TOOLS/$name.done && $(<"$TOOLS/$name.done") == "$recipe" ]] && return
    say "preparing $TOOLS/$name"
    mkdir -p "$TOOLS"
    [[ ! -e $TOOLS/$name ]] || as_root rm -rf --one-file-system "${TOOLS:?}/$name"
    "$@" "$TOOLS/$name" >&2
    echo "$recipe" >"$TOOLS/$name.done"
}

make_python() {
    install_packages python3-venv
    /usr/bin/python3 -m venv "$1"
    "$1/bin/pip" install --quiet google-cloud-hypercomputecluster==0.4.2 mypy py-rattler ruff
}

# What checks the console. Building Muster needs none of it.
make_javascript() {
    from_conda nodejs=24 "$1"
    PATH=$1/bin:$PATH npm install --silent --global @biomejs/biome@2.6.12 axe-core@4.14.1 typescript@7.1.2
}

# Usage: from_conda PACKAGE... PREFIX
from_conda() {
    local prefix=${*: -1} packages=("${@:1:$#-1}")
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${packages[@]}"
    else
        provide python make_python
        "$TOOLS/python/bin/python" tests/clients/conda_install.py "$prefix" "${packages[@]}"
    fi
}

# Usage: built NAME CARGO_COMMAND OPTION...    Runs Cargo, and prints where that program, test or benchmark is.
built() {
    cargo "$2" --locked --message-format=json-render-diagnostics "${@:3}" |
        sed -nE 's|.*"executable":"([^"]*/'"$1"'(-[0-9a-f]+)?)".*|\1|p'
}

# Runs a benchmark that starts a Kubernetes control plane, in namespaces of its own.
# It gets the folder of Kubernetes' programs as its last argument.
beside_control_plane() {
    install_packages etcd-server iproute2 openssl
    provide kubernetes from_conda "${KUBERNETES[@]}"
    # shellcheck disable=SC2016
    as_root unshare --net --pid --fork --kill-child --mount-proc bash -ec 'ulimit -n "$(ulimit -Hn)"
        ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip route add local 10.128.0.0/9 dev lo
        exec "$@"' bash "$@" "$TOOLS/kubernetes/bin"
}
