# shellcheck shell=bash
# Container images, which buildah makes from the project's Dockerfiles. Their bases are made here too,
# so no outside registry is needed. Each image is a folder in OCI's layout.

# The releases of Debian, and so of Slurm, that nodes on Kubernetes are tested with.
read -ra SUITES <<<"${MUSTER_TEST_SUITES:-bookworm trixie forky}"

in_buildah() { as_root env TMPDIR=/var/tmp buildah --root "$TOOLS/buildah" --runroot /run/muster-buildah "$@"; }

# Usage: bootstrap_debian SUITE TARGET OPTION...
bootstrap_debian() {
    local mirrors
    # This machine's own, if it has one of Debian's.
    # shellcheck disable=SC2016
    mapfile -t mirrors < <(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian')
    as_root env TMPDIR=/var/tmp unshare --mount mmdebstrap --quiet --mode=root --aptopt='Acquire::Check-Valid-Until "false"' \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        "${@:3}" "$1" "$2" "${mirrors[@]:0:1}"
}

# Stands in for Docker Hub's debian:SUITE-slim. Usage: make_base SUITE FOLDER
make_base() {
    local container
    mkdir "$2"
    # shellcheck disable=SC2016
    bootstrap_debian "$1" - --variant=apt --format=tar \
        --customize-hook='printf "#!/bin/sh\nexit 101\n" | install /dev/stdin "$1/usr/sbin/policy-rc.d"; : >"$1/etc/resolv.conf"' >"$2/root.tar"
    container=$(in_buildah from scratch)
    in_buildah add --quiet "$container" "$2/root.tar" /
    in_buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    in_buildah commit --quiet --rm "$container" "docker.io/library/debian:$1-slim"
}

# Usage: build_image FOLDER OPTION...
build_image() {
    local id processes
    id=$(mktemp -u)
    # Left alone, buildah raises these limits, which root may not do in a container.
    # Buildah 1.28 also lowers its own limit of processes to pid_max, and may not raise that again.
    processes=$({ ulimit -Hu && cat /proc/sys/kernel/pid_max; } | grep -v unlimited | sort -n | sed -n 1p)
    in_buildah build --quiet --isolation=chroot --pull-never --ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$processes" \
        --iidfile "$id" "${@:2}" >"$id.log" 2>&1 || { cat "$id.log" && return 1; }
    in_buildah push --quiet --disable-compression "$(as_root cat "$id")" "oci:$1"
    as_root chown -R "$EUID" "$1"
    as_root rm "$id" "$id.log"
}

# The digest is there so that `provide` sees a change. Usage: make_node_image SUITE DIGEST FOLDER
make_node_image() {
    build_image "$3" --file deploy/node.Dockerfile --build-arg "SUITE=$1" --tag "node:$1" .
}

make_pause_image() {
    local context
    context=$(mktemp -d)
    gcc -Os -static -s -o "$context/pause" -x c - <<'C'
#include <signal.h>
#include <unistd.h>
static void quit(int signal) { (void)signal; _exit(0); }
int main(void) {
    signal(SIGTERM, quit);
    for (;;) pause();
}
C
    printf '%s\n' 'FROM scratch' 'COPY pause /' 'CMD ["/pause"]' >"$context/Dockerfile"
    build_image "$1" "$context"
    rm -r "$context"
}

# PROGRAM takes the place of the Dockerfile's first stage, which is a release build.
# Usage: make_server_image PROGRAM FOLDER
make_server_image() {
    local stage
    stage=$(mktemp -d /var/tmp/muster-stage.XXXXXX)
    install -D --strip "$1" "$stage/source/target/release/muster"
    build_image "$2" --file deploy/server.Dockerfile --layers --rm --build-context "build=$stage" .
    rm -r "$stage"
}

# Usage: prepare_node_image SUITE
prepare_node_image() {
    provide "$1-base" make_base "$1"
    provide "$1-image" make_node_image "$1" "$(cat deploy/node.* | sha256sum)"
}

install_image_tools() {
    install_packages buildah debian-archive-keyring docker-registry mmdebstrap skopeo
    # Debian 13's buildah does not start without it. Ubuntu 22.04 neither has it nor needs it.
    ! apt-cache show netavark &>/dev/null || install_packages netavark
}

# The images that the tests on this machine use too.
prepare_images() {
    install_image_tools
    prepare_node_image trixie
}

# Installs and builds all that tests/kubernetes/cluster needs but the server's image.
prepare_kubernetes() {
    local suite making=()
    install_image_tools
    install_packages containerd containernetworking-plugins etcd-server iproute2 iptables openssl procps runc tini
    for suite in "${SUITES[@]}"; do
        prepare_node_image "$suite" &
        making+=($!)
    done
    provide kubernetes from_conda "${KUBERNETES[@]}"
    provide pause-image make_pause_image
    for suite in "${making[@]}"; do wait "$suite"; done
}

# Fills a folder with the images that the hosts will pull, each as NAME_TAG. Usage: gather_images PROGRAM FOLDER
gather_images() {
    local suite
    prepare_kubernetes
    make_server_image "$1" "$2/muster_test"
    [[ ! -e $TOOLS/release-1.done ]] || make_server_image "$TOOLS/release-1/muster" "$2/muster_release-1"
    ln -s "$TOOLS/pause-image" "$2/pause_1"
    for suite in "${SUITES[@]}"; do ln -s "$TOOLS/$suite-image" "$2/slurm_$suite"; done
}

# Runs a command as root on the network of a new Kubernetes. Usage: in_test_kubernetes PROGRAM COMMAND...
in_test_kubernetes() (
    folder=$(mktemp -d /var/tmp/muster-image.XXXXXX)
    trap 'rm -rf "$folder"' EXIT
    gather_images "$1" "$folder"
    as_root env "PATH=$PATH" "MUSTER_TEST_TOOLS=$TOOLS" ${CI:+"CI=$CI"} ${MUSTER_TEST_IPV6:+MUSTER_TEST_IPV6=1} \
        tests/kubernetes/cluster with "$folder" "${@:2}"
)
