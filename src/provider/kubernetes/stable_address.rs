//! An address that passes from one pod of a node to the next. It is that of a Service, which goes
//! with the cluster's Namespace.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, Service};
use serde_json::json;

use super::names::{self, HOSTNAME, OWNER, label};
use super::state::Kubernetes;
use crate::error::Result;

impl Kubernetes {
    pub(super) async fn service_address(
        &self,
        cluster: &str,
        hostname: &str,
        ports: &[u16],
    ) -> Result<Option<IpAddr>> {
        let namespace = names::of(cluster);
        for name in self.unlabelled_pods(cluster, hostname) {
            self.api.within::<Pod>(&namespace).set_label(&name, HOSTNAME, hostname).await?;
        }
        let ports = ports.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port}));
        let service = json!({
            "metadata": {"name": names::of("controller"), "labels": {OWNER: self.owner}},
            "spec": {
                "selector": {HOSTNAME: hostname},
                "ports": Vec::from_iter(ports),
                // The daemons refuse connections until they are ready, and Slurm then tries again.
                "publishNotReadyAddresses": true,
            },
        });
        let service = self.api.within::<Service>(&namespace).ensure(service).await?;
        Ok(service.spec.and_then(|spec| spec.cluster_ip?.parse().ok()))
    }

    /// The names of the node's pods that an earlier release of Muster started.
    fn unlabelled_pods(&self, cluster: &str, hostname: &str) -> Vec<String> {
        let pods = self.cache.pods.borrow();
        let unlabelled = pods.of_cluster(cluster).filter(|pod| {
            label(&pod.metadata, HOSTNAME).is_none()
                && pod.spec.as_ref().and_then(|spec| spec.hostname.as_deref()) == Some(hostname)
        });
        unlabelled.filter_map(|pod| pod.metadata.name.clone()).collect()
    }
}
