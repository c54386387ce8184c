# muster serve --config examples/config.yaml
provider: local

# A fleet on paper: placement treats it as real, and every node runs on this machine.
rehearsed_hosts:
  - {name: head, zone: lab-a, cpus: 16, memory: 64GiB}
  - name: h1
    zone: lab-a
    cpus: 64
    memory: 512GiB
    disk: 2TiB
    gpus: {model: h100, count: 8}
    topology: {block: b1, rack: r1}
    tags: [infiniband]
  - {name: h2, zone: lab-a, cpus: 64, memory: 512GiB, gpus: {model: h100, count: 8}}

machine_types:
  small: {cpus: 1, memory: 1GiB}
  gpu-4: {cpus: 32, memory: 256GiB, gpus: {model: h100, count: 4}}

profiles:
  # Chosen with the cluster label `muster-profile: short-jobs`.
  short-jobs:
    slurm:
      MaxArraySize: 5000
    partitions:
      "*": {MaxTime: "01:00:00"}
    nodesets:
      gpu: {Weight: 10}
