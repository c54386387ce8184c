# muster up lab -f examples/cluster.yaml
# It works in a rehearsal, and on a server with examples/config.yaml.
description: A CPU partition, a GPU partition and a shared /home
labels:
  team: research

networkResources:
  net:
    config:
      newNetwork: {network: projects/default/global/networks/lab}

storageResources:
  home:
    config:
      newFilestore:
        filestore: projects/default/locations/lab-a/instances/lab-home
        tier: ZONAL
        fileShares: [{fileShare: home, capacityGb: 1024}]

computeResources:
  cpu:
    config:
      newOnDemandInstances: {zone: lab-a, machineType: n2-standard-2}
  gpu:
    config:
      newOnDemandInstances: {zone: lab-a, machineType: a3-highgpu-2g}

orchestrator:
  slurm:
    loginNodes:
      count: 1
      zone: lab-a
      machineType: n2-standard-2
      storageConfigs: &mounts
        - {id: home, localMount: /home}
    nodeSets:
      - {id: cpu, computeId: cpu, staticNodeCount: 2, storageConfigs: *mounts}
      - id: gpu
        computeId: gpu
        staticNodeCount: 2
        storageConfigs: *mounts
        computeInstance:
          startupScriptTimeout: 60s
          startupScript: |
            #!/bin/bash
            install -d -m 1777 /scratch
    partitions:
      - {id: batch, nodeSetIds: [cpu]}
      - {id: train, nodeSetIds: [gpu]}
    defaultPartition: batch
