# The image of Slurm nodes: 22.05 on bookworm, 24.11 on trixie, 26.05 on forky. Build it from the checkout's root.
ARG SUITE=trixie
FROM debian:${SUITE}-slim
COPY deploy/node.packages /tmp/packages
# The packages make keys, which every cluster would otherwise share.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs -a /tmp/packages apt-get install -y --no-install-recommends \
    && rm -rf /tmp/packages /var/lib/apt/lists/* /etc/munge/munge.key /etc/ssh/ssh_host_*
# GKE mounts NVIDIA's driver here.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
