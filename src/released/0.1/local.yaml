# Every key that the `local` provider takes.
provider: local
rehearsal: true
rehearsal_node_limit: 100
node_addresses: 10.213.0.0/16
publish_address: 127.0.0.1
trash_retention: 7d
replica_timeout: 10s
limits: {calls_per_second: 500, open_calls: 256}
rehearsed_hosts:
  - {name: head, zone: lab-a, cpus: 16, memory: 64GiB, disk: 1TiB}
  - name: h[1-4]
    zone: lab-a
    pool: big
    cpus: 64
    memory: 512GiB
    disks: [{size: 1TiB, count: 2, backend: local, medium: nvme, adapter: 0}]
    gpus: {model: h100, count: 8}
    devices: [{type: nic, vendor: mellanox, model: cx7, count: 2}, {type: fpga, id: f0}]
    fabrics: [ib0]
    topology: {block: b1, rack: r1}
    tags: [infiniband]
    overcommit: {cpus: 2, memory: 1, disk: 1}
    system_reserve: {cpus: 2, memory: 8GiB, disk: 10GiB}
  - {name: far, zone: lab-a, pool: big, cpus: 1, memory: 1GiB, topology: {block: b1, rack: r2}}
machine_types:
  full:
    cpus: 4
    memory: 32GiB
    gpus: {model: h100, count: 1}
    whole_host: true
    disks: [{size: 10GiB, backend: local, medium: nvme}]
    networks: [{fabric: ib0, addresses: 1}]
    devices: [{type: nic, vendor: mellanox, model: cx7, count: 1}]
    raid: [{level: raid1, count: 2, medium: nvme, adapter: 0}]
    pool: big
    tags: {infiniband: require}
    affinities: [{group: db, strategy: exclude, scope: rack, limit: 2}]
    policy: best_fit
placement:
  policy: least_fragmentation
  overcommit: {cpus: 1}
  system_reserve: {memory: 1MiB}
  gpu_earmark: {cpus: 1, memory: 1GiB}
  tags: {private: exclude}
  fabrics: {ib0: {addresses: 254}}
  shared_disks: {san: {size: 10TiB, fabric: ib0}}
  quotas: {default: {nodes: 100, cpus: 1000, memory: 8TiB, gpus: 64}}
  hold_ttl: 10m
  history_limit: 10000
reservations:
  kept: {project: default, zone: lab-a, machine_type: n2-standard-2, count: 1}
profiles:
  default:
    slurm: {MaxArraySize: 5000}
    partitions: {"*": {MaxTime: "12:00:00"}}
    nodesets: {gpu: {Weight: 10}}
    files: {plugstack.conf: "# none"}
  other: {image: /}
storage_pools:
  fast: {path: /var/tmp, capacity: 10TiB, kinds: [filestore, lustre]}
s3: {endpoint: "http://127.0.0.1:9000", region: lab, access_key_id: muster, secret_access_key_file: /dev/null}
existing_resources:
  - {kind: bucket, name: datasets, path: /usr/share, project: default}
