# shellcheck shell=bash
# The virtual machine's disk, and the files that the tests need in it.

# Debian 13 as it installs itself, with systemd, cgroup v2, AppArmor and the kernel's own limits.
make_vm() {
    local root=$1/root
    mkdir "$1"
    ssh-keygen -q -t ed25519 -N '' -C guest -f "$1/key"
    bootstrap_debian trixie "$root" --variant=important \
        --include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,polkitd,apparmor,sudo \
        --include=curl,nfs-kernel-server,openssh-client,openssh-server,openssl,slirp4netns,sqlite3,uidmap \
        --include=crun,mariadb-server-core,munge,slurm-client,slurmctld,slurmd,slurmdbd \
        --include=containerd,containernetworking-plugins,docker-registry,etcd-server,iptables,runc,skopeo,tini
    as_root chroot "$root" bash -es "$(<"$1/key.pub")" <<'GUEST'
echo guest >/etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 guest\n' >/etc/hosts
: >/etc/resolv.conf
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
printf 'auto lo eth0\niface lo inet loopback\niface eth0 inet static\n address 10.0.2.15/24\n' >/etc/network/interfaces
useradd --create-home --shell /bin/bash ann
echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
for user in root ann; do
    install -d -o $user "$(getent passwd $user | cut -d: -f6)/.ssh"
    echo "$1" >"$(getent passwd $user | cut -d: -f6)/.ssh/authorized_keys"
done
systemctl --quiet disable slurmd slurmctld slurmdbd munge containerd docker-registry etcd cron apt-daily.timer apt-daily-upgrade.timer
GUEST
    as_root install -m 644 "$root"/boot/vmlinuz-* "$1/kernel"
    as_root install -m 644 "$root"/boot/initrd.img-* "$1/initrd"
    as_root mke2fs -q -t ext4 -d "$root" "$1/disk" 16G
    as_root rm -r --one-file-system "$root"
}

# Runs a command as root beside a new virtual machine, which has this PROGRAM and these TESTS.
# Usage: in_test_vm PROGRAM TESTS COMMAND...
in_test_vm() (
    install_packages e2fsprogs qemu-system-x86
    folder=$(mktemp -d /var/tmp/muster-parcel.XXXXXX)
    trap 'as_root rm -rf "$folder"' EXIT
    parcel_tools=$folder/opt/tools
    mkdir -p "$parcel_tools" "$folder/images"
    gather_images "$1" "$folder/images"
    provide vm make_vm
    # The guest cannot download, so it gets the releases of Slurm from this machine's cache.
    for release in 22.05 26.05; do
        MUSTER_DATA_DIR=$folder/data MUSTER_CACHE_DIR=$TOOLS/downloads "$1" up "c${release/./}" --slurm $release --nodes 0 >/dev/null 2>&1
    done
    "$1" down --data-dir "$folder/data" --purge --yes 2>/dev/null
    # The tests look for these where they were built.
    install -D --strip "$1" "$folder$1"
    install -D --strip "$2" "$parcel_tools/tests"
    mkdir -p "$folder$PWD"
    cp -r deploy tests "$folder$PWD"
    cp -rL "$folder/images" "$parcel_tools"
    rm -rf "$folder/images" "$parcel_tools/images/muster_release-1"
    cp -a "$TOOLS"/{containers,downloads,kubernetes} "$parcel_tools"
    ln -s / "$parcel_tools/debian13"
    chmod -R a+rX "$folder"
    as_root env "PATH=$PATH" "MUSTER_TEST_TOOLS=$TOOLS" ${CI:+"CI=$CI"} unshare --net tests/vm/guest "$folder" "${@:3}"
)
