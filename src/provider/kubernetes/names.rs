//! The names and labels of Muster's Kubernetes objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Labels. Each of the first five holds an id.
pub const OWNER: &str = "muster/owner";
pub const CLUSTER: &str = "muster/cluster";
pub const NETWORK: &str = "muster/network";
pub const NODE: &str = "muster/node";
pub const VOLUME: &str = "muster/volume";
/// The name of a pod's node, which its successor has too.
pub const HOSTNAME: &str = "muster/hostname";
/// `true` on the pods that the disruption budget keeps from being evicted.
pub const GUARDED: &str = "muster/guarded";
/// `true` on the pods whose sshd anyone may reach.
pub const PUBLISHED: &str = "muster/published";

/// The number of the cluster's SSH port that a login pod has been given.
pub const SSH_CLAIM: &str = "muster/ssh-claim";
/// The same once its sshd runs. The port's Service selects pods by this.
pub const SSH_PORT_NUMBER: &str = "muster/ssh-port";

/// The name of the container in which the node runs.
pub const CONTAINER: &str = "node";
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";

/// The name of the object for an id. The manifests in `deploy/` let the server write only to
/// objects that are named like this.
pub fn of(id: &str) -> String {
    format!("muster-{id}")
}

pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

/// An object's Namespace and name.
pub fn address(meta: &ObjectMeta) -> (&str, &str) {
    (meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
}
