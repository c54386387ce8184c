# shellcheck shell=bash
# Container images, made without a registry or Docker, as archives that containerd imports.

# Usage: pack_image TAG FILE LAYER...
pack_image() {
    local tag=$1 file=$2 folder layer digest digests=() names=()
    folder=$(mktemp -d)
    for layer in "${@:3}"; do
        digest=$(sha256sum <"$layer" | cut -c 1-64)
        ln -s "$(realpath "$layer")" "$folder/$digest.tar"
        digests+=("\"sha256:$digest\"") names+=("\"$digest.tar\"")
    done
    local IFS=,
    cat >"$folder/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], ${IMAGE_CONFIG:-\"Cmd\": [\"bash\"]}},
 "rootfs": {"type": "layers", "diff_ids": [${digests[*]}]}}
JSON
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$tag\"], \"Layers\": [${names[*]}]}]" >"$folder/manifest.json"
    (cd "$folder" && tar --dereference -cf - ./*) >"$file"
    rm -r "$folder"
}

# Usage: debian_layer SUITE PACKAGES FILE
debian_layer() {
    local mirrors
    # This machine's own, if it has one of Debian's.
    # shellcheck disable=SC2016
    mapfile -t mirrors < <(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian')
    # shellcheck disable=SC2016
    as_root env TMPDIR=/var/tmp unshare --mount mmdebstrap --quiet --mode=root --variant=apt --format=tar --include="$2" \
        --aptopt='Acquire::Check-Valid-Until "false"' \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='rm -f "$1/etc/munge/munge.key" "$1"/etc/ssh/ssh_host_*; : >"$1/etc/resolv.conf"' \
        "$1" - "${mirrors[@]:0:1}" >"$3"
}

# Usage: make_node_image SUITE PACKAGES FOLDER
make_node_image() {
    mkdir "$3"
    debian_layer "$1" "$2" "$3/layer.tar"
    pack_image "local.invalid/slurm:$1" "$3/image.tar" "$3/layer.tar"
}

# Usage: make_server_base PACKAGES FOLDER
make_server_base() {
    mkdir "$2"
    debian_layer trixie "$1" "$2/layer.tar"
}

make_pause_image() {
    mkdir "$1"
    gcc -Os -static -s -o "$1/pause" -x c - <<'C'
#include <signal.h>
#include <unistd.h>
static void quit(int signal) { (void)signal; _exit(0); }
int main(void) {
    signal(SIGTERM, quit);
    for (;;) pause();
}
C
    tar -C "$1" -cf "$1/layer.tar" pause
    IMAGE_CONFIG='"Cmd": ["/pause"]' pack_image local.invalid/pause:1 "$1/image.tar" "$1/layer.tar"
}

# What deploy/server.Dockerfile makes, around this PROGRAM. Usage: make_server_image PROGRAM FOLDER TAG
make_server_image() {
    install -D --strip "$1" "$2/root/usr/local/bin/muster"
    tar -C "$2/root" --owner=0 --group=0 -cf "$2/layer.tar" usr
    IMAGE_CONFIG='"User": "65532:65532", "Entrypoint": ["muster"]' \
        pack_image "local.invalid/muster:$3" "$2/$3.image" "$TOOLS/server-base/layer.tar" "$2/layer.tar"
}

# The images that the tests on this machine use too.
prepare_images() {
    install_packages debian-archive-keyring mmdebstrap
    provide server-base make_server_base "$(paste -sd, deploy/server.packages)" &
    local base=$!
    provide trixie-image make_node_image trixie "$(paste -sd, deploy/node.packages)"
    wait "$base"
}

# Installs and builds all that tests/kubernetes/cluster needs but the server's image.
prepare_kubernetes() {
    install_packages containerd containernetworking-plugins etcd-server iproute2 iptables \
        openssl procps runc tini
    provide kubernetes from_conda "${KUBERNETES[@]}"
    provide pause-image make_pause_image
    prepare_images
    provide bookworm-image make_node_image bookworm "$(paste -sd, deploy/node.packages)" &
    local bookworm=$!
    provide forky-image make_node_image forky "$(paste -sd, deploy/node.packages)"
    wait "$bookworm"
}

# Runs a command as root on the network of a new Kubernetes. Usage: in_test_kubernetes PROGRAM COMMAND...
in_test_kubernetes() (
    prepare_kubernetes
    folder=$(mktemp -d /var/tmp/muster-image.XXXXXX)
    trap 'rm -rf "$folder"' EXIT
    make_server_image "$1" "$folder" test
    [[ ! -e $TOOLS/release-1.done ]] || make_server_image "$TOOLS/release-1/muster" "$folder" release-1
    as_root env "PATH=$PATH" "MUSTER_TEST_TOOLS=$TOOLS" ${CI:+"CI=$CI"} tests/kubernetes/cluster with "$folder" "${@:2}"
)
