#!/usr/bin/env bash
# Runs a command in its own mount namespace, on what looks like a machine with three NVIDIA GPUs.
# Their files are in ./dev. With no driver behind them, opening one gives "No such device", unless
# a cgroup refuses it first.
set -euo pipefail

if [[ ! -d dev ]]; then
    mkdir dev
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
    mknod -m 666 dev/fuse c 10 229
    mknod -m 666 dev/nvidiactl c 195 255
    for minor in 0 1 2; do mknod -m 666 "dev/nvidia$minor" c 195 "$minor"; done
fi
mount --bind dev /dev
mount -t tmpfs none /proc/driver
for minor in 0 1 2; do
    folder=/proc/driver/nvidia/gpus/0000:0$minor:00.0
    mkdir -p "$folder"
    printf 'Model: \t\t NVIDIA H100 80GB HBM3\nDevice Minor: \t %d\nGPU Excluded:\t No\n' "$minor" >"$folder/information"
done
exec "$@"
