# Every key that only the `kubernetes` provider takes.
provider: kubernetes
kubernetes:
  namespace: muster
  node_image: registry.example.org/node:1
  agent_image: registry.example.org/muster:1
  node_selector: {team: hpc}
  default_zone: lab-a
  block_label: example.org/block
  rack_label: example.org/rack
  storage: {path: "10.0.0.5:/export/muster"}
  host_timeout: 1m
  start_timeout: 10m
  port_forward: false
machine_types:
  rdma: {cpus: 4, memory: 8GiB, pod: {spec: {runtimeClassName: nvidia}}}
profiles:
  default: {pod: {spec: {tolerations: [{key: team, operator: Exists}]}}}
storage_pools:
  fast: {storage_class: fast, capacity: 1TiB}
