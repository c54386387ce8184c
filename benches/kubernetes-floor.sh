#!/usr/bin/env bash
# The least that it takes to run `srun` on Kubernetes: a claim, and a controller, a login node and
# compute nodes as pods that are pinned to their hosts and find each other through DNS.
# Usage: kubernetes-floor.sh NAMESPACE NODES, within `tests/kubernetes/cluster with`.
set -euo pipefail
space=$1 nodes=$2
k() { kubectl -n "$space" "$@"; }

k create namespace "$space"
until k get serviceaccount default; do sleep 0.2; done
head -c 128 /dev/urandom | k create secret generic munge --from-file=munge.key=/dev/stdin
k create configmap slurm --from-literal=cgroup.conf=CgroupPlugin=cgroup/v1 --from-literal=slurm.conf="ClusterName=$space
SlurmctldHost=ctl(ctl)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
MpiDefault=none
ReturnToService=2
NodeName=n[1-$nodes] CPUs=1 RealMemory=200
SlurmdParameters=config_overrides
PartitionName=all Nodes=ALL Default=YES" --from-literal=start='set -e
install -o munge -g munge -m 400 /secret/munge.key /etc/munge/munge.key
install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --clear-groups munged
cp /config/*.conf /etc/slurm/
exec "$@"'
k apply -f - <<YAML
---
{apiVersion: v1, kind: Service, metadata: {name: slurm},
 spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: slurm}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $space},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], claimRef: {namespace: $space, name: shared},
        hostPath: {path: $MUSTER_TEST_STORAGE/$space, type: DirectoryOrCreate}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shared},
 spec: {volumeName: $space, storageClassName: "", accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}
YAML
k wait pvc/shared --for=jsonpath='{.status.phase}'=Bound

# Usage: pod NAME HOST COMMAND
pod() {
    cat <<YAML
---
apiVersion: v1
kind: Pod
metadata: {name: $1, labels: {app: slurm}}
spec:
  nodeName: $2
  hostname: $1
  subdomain: slurm
  dnsConfig: {searches: [slurm.$space.svc.cluster.local]}
  automountServiceAccountToken: false
  enableServiceLinks: false
  containers:
    - name: main
      image: $MUSTER_TEST_IMAGE_22_05
      command: [sh, -c, "exec sh /config/start $3"]
      resources: {requests: {cpu: 10m}, limits: {cpu: 500m, memory: 256Mi}}
      volumeMounts: [{name: c, mountPath: /config}, {name: s, mountPath: /secret}, {name: v, mountPath: /shared}]
  volumes:
    - {name: c, configMap: {name: slurm}}
    - {name: s, secret: {secretName: munge, defaultMode: 0400}}
    - {name: v, persistentVolumeClaim: {claimName: shared}}
YAML
}
pod ctl host1 'slurmctld -D' | k apply -f -
{
    pod login host2 'sleep infinity'
    for ((n = 1; n <= nodes; n++)); do pod "n$n" "host$((2 - n % 2))" 'slurmd -D'; done
} | k apply -f -
k wait pod --all --for=condition=Ready --timeout=120s
until [[ $(k exec login -- timeout 5 sinfo -hN -o %t | grep -cx idle) == "$nodes" ]]; do
    ((SECONDS < 240))
    sleep 0.2
done
k exec login -- timeout 30 srun "-N$nodes" hostname
