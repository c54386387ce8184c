//! Builds the manifests of pods. Nothing here does I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::hosts::STATE_TAINTS;
use super::inside::{self, AGENT_FOLDER, AGENT_SPEC_FILE, AGENT_SPEC_FOLDER, DATA, PodCommand};
use super::names::{self, CLUSTER, CONTAINER, GUARDED, HOSTNAME, NODE, OWNER, PUBLISHED};
use super::privileges::Privileges;
use super::quantity::{self, CPU, DISK, MEMORY};
use super::state::KubernetesState;
use crate::cluster::shape::WHOLE;
use crate::error::{Kind, Result};
use crate::provider::{Launch, Place, Writers};

/// The name prefix of each container that mounts a bucket.
pub const MOUNTER: &str = "bucket-";
/// The annotation that names the host that placement chose.
pub const HOST: &str = "muster/host";
/// Slurm's daemons need this long to save their state when a pod is evicted.
const GRACE_SECONDS: u32 = 10;

/// How a pod finds a volume in the cluster's claim.
pub enum Contents {
    /// An operator's existing storage, which is mounted as it is.
    Declared,
    /// A volume that Muster made, in a folder that may not exist yet.
    Made { folder: String, writers: Writers },
}

/// The name of a node's pod, and of its Secret.
pub fn name(launch: &Launch) -> String {
    format!("{}-{}", launch.hostname, &launch.id[launch.id.len().saturating_sub(8)..])
}

/// The key in the node's Secret of a bucket's password file.
pub fn bucket_key(id: &str) -> String {
    format!("{id}.keys")
}

/// The manifest of a node's pod. `contents` has an entry for each volume that is not a bucket at
/// the S3 endpoint.
pub fn node(
    provider: &KubernetesState,
    launch: &Launch,
    contents: &BTreeMap<String, Contents>,
) -> Result<Value> {
    let mut parts = Parts::new(launch);
    for (index, mount) in launch.volumes.iter().enumerate() {
        // A pod may have a claim only once, however often it mounts it.
        let first =
            launch.volumes.iter().position(|it| it.volume.id == mount.volume.id).unwrap_or(index);
        let (name, is_new, id) = (format!("muster-{first}"), first == index, &mount.volume.id);
        let folder = match (&mount.volume.place, contents.get(id)) {
            (Place::Bucket(bucket), _) => {
                if is_new {
                    parts.add_mounter(provider, &name, id, bucket);
                }
                DATA.into()
            }
            (_, contents) => parts.add_claim(&name, id, contents, is_new),
        };
        parts.mounts.push(json!({"name": name, "mountPath": mount.at, "subPath": folder}));
    }
    let mut template = PodTemplateSpec::default();
    for patch in &launch.patches {
        merge(&mut template, patch.clone())?;
    }
    let mut ours = parts.into_template(provider, launch);
    let resources = template.spec.as_ref().map(quantity::requests).unwrap_or_default().into_keys();
    let gpus = (launch.limits.declared_gpus > 0).then(|| provider.settings.gpu_resource.clone());
    let tolerated = resources
        .filter(|it| quantity::is_extended(it))
        .chain(gpus)
        .chain(STATE_TAINTS[..2].iter().map(|it| it.to_string()));
    // Muster decides when a silent host's nodes are dead, so Kubernetes must not evict them.
    ours["spec"]["tolerations"] =
        tolerated.map(|key| json!({"key": key, "operator": "Exists"})).collect();
    merge(&mut template, ours)?;
    Ok(json!(template))
}

/// Applies a patch as a strategic merge does, except that tolerations and capabilities add up.
fn merge(template: &mut PodTemplateSpec, patch: Value) -> Result<()> {
    let mut patch: PodTemplateSpec = serde_json::from_value(patch).map_err(|error| {
        Kind::Damaged.because(format!("a pod's template cannot be read: {error}"))
    })?;
    if let (Some(old), Some(new)) = (&mut template.spec, &mut patch.spec) {
        new.tolerations
            .get_or_insert_default()
            .extend(old.tolerations.take().into_iter().flatten());
        let [old, new] = [old, new].map(|spec| {
            let node = spec.containers.iter_mut().find(|container| container.name == CONTAINER)?;
            node.security_context.as_mut()?.capabilities.as_mut()?.add.as_mut()
        });
        old.zip(new).into_iter().for_each(|(old, new)| new.append(old));
    }
    template.merge_from(patch);
    Ok(())
}

struct Parts {
    volumes: Vec<Value>,
    /// The mounts of the node's container.
    mounts: Vec<Value>,
    /// The mounts of the init container that prepares the node.
    early_mounts: Vec<Value>,
    new_volumes: Vec<(PathBuf, Writers)>,
    mounters: Vec<Value>,
}

impl Parts {
    fn new(launch: &Launch) -> Self {
        let agent = json!({"name": "muster-agent", "mountPath": AGENT_FOLDER});
        // `/dev/shm` gets half of the node's memory, as on a real machine. NCCL and data loaders
        // outgrow the usual 64 MiB.
        let shared_memory = json!({"medium": "Memory", "sizeLimit": format!("{}Mi", launch.machine.memory_mib.div_ceil(2))});
        let agent_spec = json!({"secretName": name(launch), "defaultMode": 0o400, "items": [{"key": AGENT_SPEC_FILE, "path": AGENT_SPEC_FILE}]});
        Self {
            volumes: vec![
                json!({"name": "muster-agent", "emptyDir": {}}),
                json!({"name": "muster-orders", "secret": agent_spec}),
                json!({"name": "muster-shm", "emptyDir": shared_memory}),
            ],
            mounts: vec![
                agent.clone(),
                json!({"name": "muster-orders", "mountPath": AGENT_SPEC_FOLDER, "readOnly": true}),
                json!({"name": "muster-shm", "mountPath": "/dev/shm"}),
                // Without this mount, the kubelet would rewrite `/etc/hosts` whenever it started a
                // container.
                json!({"name": "muster-agent", "mountPath": "/etc/hosts", "subPath": inside::HOSTS}),
            ],
            early_mounts: vec![agent],
            new_volumes: Vec::new(),
            mounters: Vec::new(),
        }
    }

    /// Adds a claim to the pod, and returns the folder in it that the node sees.
    fn add_claim(
        &mut self,
        name: &str,
        id: &str,
        contents: Option<&Contents>,
        is_new: bool,
    ) -> PathBuf {
        self.volumes.extend(
            is_new.then(|| json!({"name": name, "persistentVolumeClaim": {"claimName": id}})),
        );
        let Some(Contents::Made { folder, writers }) = contents else { return PathBuf::new() };
        if is_new {
            let at = Path::new("/volumes").join(id);
            self.early_mounts.push(json!({"name": name, "mountPath": at, "subPath": folder}));
            self.new_volumes.push((at, *writers));
        }
        Path::new(folder).join(DATA)
    }

    /// Adds the sidecar that mounts a bucket. Only that container is privileged, and only it has
    /// the bucket's keys.
    fn add_mounter(
        &mut self,
        provider: &KubernetesState,
        name: &str,
        id: &str,
        bucket: &crate::provider::BucketAccess,
    ) {
        let keys = format!("{name}-keys");
        let task = PodCommand::Mount {
            at: Path::new("/bucket").join(DATA),
            keys: Path::new("/keys").join(bucket_key(id)),
            endpoint: bucket.endpoint.clone(),
            region: bucket.region.clone(),
            name: bucket.name.clone(),
        };
        let mut secret = self.volumes[1]["secret"].clone();
        secret["items"] = json!([{"key": bucket_key(id), "path": bucket_key(id)}]);
        self.volumes.extend([
            json!({"name": name, "emptyDir": {}}),
            json!({"name": keys, "secret": secret}),
        ]);
        let mut mounter =
            helper(provider, &format!("{MOUNTER}{}", self.mounters.len()), &task, "1Gi");
        mounter["restartPolicy"] = "Always".into();
        mounter["securityContext"]["privileged"] = true.into();
        mounter["volumeMounts"] = json!([
            {"name": name, "mountPath": "/bucket", "mountPropagation": "Bidirectional"},
            {"name": keys, "mountPath": "/keys", "readOnly": true},
        ]);
        mounter["startupProbe"] = json!({
            "exec": {"command": ["mountpoint", "-q", Path::new("/bucket").join(DATA)]},
            "periodSeconds": 1,
            "failureThreshold": 30,
        });
        self.mounters.push(mounter);
    }

    fn into_template(self, provider: &KubernetesState, launch: &Launch) -> Value {
        let mut prepare =
            helper(provider, "muster", &PodCommand::Prepare { volumes: self.new_volumes }, "256Mi");
        prepare["volumeMounts"] = self.early_mounts.into();
        let resources = resources(provider, launch);
        if [CPU, MEMORY].iter().all(|it| resources["requests"][it] == resources["limits"][it]) {
            // The kubelet pins a pod's CPUs only if every container requests its limits. An init
            // container that is no larger than the node costs nothing.
            let size =
                json!({CPU: "1", MEMORY: format!("{}Mi", launch.machine.memory_mib.min(256))});
            prepare["resources"] = json!({"requests": size, "limits": size});
        }
        // CUDA images ask NVIDIA's runtime for all the host's GPUs, unless this is overridden.
        let no_gpus = (launch.limits.declared_gpus == 0 || provider.settings.rehearsal)
            .then(|| json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}));
        let on_its_host = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [launch.host]}]});
        json!({
            "metadata": {
                "name": name(launch),
                "labels": {
                    OWNER: provider.owner,
                    CLUSTER: launch.cluster,
                    NODE: launch.id,
                    HOSTNAME: launch.hostname,
                    GUARDED: "true",
                    PUBLISHED: launch.publish_ssh.is_some().to_string(),
                },
                "annotations": {HOST: launch.host},
            },
            "spec": {
                "hostname": launch.hostname,
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_its_host]}}},
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "initContainers": Vec::from_iter([prepare].into_iter().chain(self.mounters)),
                "containers": [{
                    "name": CONTAINER,
                    "image": launch.image,
                    "command": inside::agent_command(),
                    "env": Vec::from_iter(no_gpus),
                    "resources": resources,
                    "securityContext": Privileges::of(launch, &provider.settings).security_context(),
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": self.mounts,
                }],
                "volumes": self.volumes,
            },
        })
    }
}

/// The resources of the node's container. The limits are the node's size. The requests are that
/// size divided by the overcommit ratios, or almost nothing in a rehearsal.
fn resources(provider: &KubernetesState, launch: &Launch) -> Value {
    let (settings, mut resources) = (&provider.settings, json!({}));
    let sizes = [
        (CPU, i64::from(launch.machine.cpus) * WHOLE, "m"),
        (MEMORY, launch.machine.memory_mib as i64, "Mi"),
        (DISK, launch.limits.disk_mib, "Mi"),
    ];
    for ((name, size, unit), ratio) in
        sizes.into_iter().zip(settings.allowance.ratios).filter(|(it, _)| it.1 > 0)
    {
        let request = if settings.rehearsal { 1 } else { (size * WHOLE / ratio).clamp(1, size) };
        resources["limits"][name] = format!("{size}{unit}").into();
        resources["requests"][name] = format!("{request}{unit}").into();
    }
    if launch.limits.declared_gpus > 0 && !settings.rehearsal {
        resources["limits"][&settings.gpu_resource] =
            launch.limits.declared_gpus.to_string().into();
    }
    resources
}

/// A helper container. It requests no resources, since placement has reserved none for it.
fn helper(provider: &KubernetesState, name: &str, task: &PodCommand, memory: &str) -> Value {
    json!({
        "name": name,
        "image": provider.agent_image,
        "command": task.command(),
        "resources": {"requests": {CPU: "0", MEMORY: "0"}, "limits": {CPU: "2", MEMORY: memory}},
        "securityContext": {"runAsUser": 0, "runAsGroup": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// The manifest of a pod that removes `folder` from a backing claim. The pod and the claim are both
/// called `name`.
pub fn wiper(provider: &KubernetesState, name: &str, folder: &Path) -> Value {
    let mut wipe = helper(
        provider,
        "muster",
        &PodCommand::Wipe { folder: Path::new("/volume").join(folder) },
        "256Mi",
    );
    wipe["volumeMounts"] = json!([{"name": "volume", "mountPath": "/volume"}]);
    json!({
        "metadata": {"name": name, "labels": {names::OWNER: provider.owner}},
        "spec": {
            "nodeSelector": provider.selector_of_any_host(),
            "tolerations": provider.tolerations_of_any_host(),
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "containers": [wipe],
            "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": name}}],
        },
    })
}
