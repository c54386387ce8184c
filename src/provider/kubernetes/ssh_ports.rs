//! Publishing sshd through NodePort Services. They belong to the cluster and go with its Namespace,
//! so a port outlives its login node.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{Pod, Service};
use serde_json::json;

use super::names::{self, CLUSTER, OWNER, SSH_CLAIM, SSH_PORT_NUMBER, label};
use super::pod;
use super::state::Kubernetes;
use crate::agent::SSH_PORT;
use crate::error::{Kind, Result};
use crate::provider::Launch;

impl Kubernetes {
    /// Gives the node a port, and returns its address.
    pub(super) async fn publish(&self, launch: &Launch) -> Result<Option<String>> {
        let Some(choice) = &launch.publish_ssh else { return Ok(None) };
        let namespace = names::of(&launch.cluster);
        let services = &self.api.within::<Service>(&namespace);
        let nth = |number: usize| async move {
            let service = json!({
                "metadata": {
                    "name": names::of(&format!("ssh-{number}")),
                    "labels": {OWNER: self.owner, CLUSTER: launch.cluster},
                },
                "spec": {
                    "type": "NodePort",
                    "selector": {SSH_PORT_NUMBER: number.to_string()},
                    "ports": [{"port": SSH_PORT}],
                },
            });
            node_port(services.ensure(service).await?)
        };
        // An earlier release of Muster gave each node a Service, which lasts as long as the node.
        let port = match services.get(&names::of(&launch.id)).await? {
            Some(own) => node_port(own)?,
            None => {
                let known = services.labelled(CLUSTER, &launch.cluster).await?.len();
                let (number, port) = choice.choose(known, nth).await?;
                let pods = self.api.within::<Pod>(&namespace);
                pods.set_label(&pod::name(launch), SSH_CLAIM, &number.to_string()).await?;
                port
            }
        };
        Ok(self.public_address(&launch.host).map(|host| SocketAddr::new(host, port).to_string()))
    }

    pub(super) async fn join_ssh_service(&self, id: &str) -> Result<()> {
        let Some(pod) = self.find_pod(id).await? else { return Ok(()) };
        let Some(number) = label(&pod.metadata, SSH_CLAIM) else { return Ok(()) };
        let (namespace, name) = names::address(&pod.metadata);
        self.api.within::<Pod>(namespace).set_label(name, SSH_PORT_NUMBER, number).await
    }
}

fn node_port(service: Service) -> Result<u16> {
    let port = service.spec.and_then(|spec| spec.ports?.first()?.node_port?.try_into().ok());
    port.ok_or_else(|| Kind::Unavailable.because("Kubernetes gave the Service no node port"))
}
