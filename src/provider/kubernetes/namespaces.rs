//! A cluster's Namespace, with its network policies and its disruption budget.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::json;

use super::inside::AGENT_PORT;
use super::names::{self, CLUSTER, GUARDED, NETWORK, OWNER, PUBLISHED};
use super::state::Kubernetes;
use crate::agent::SSH_PORT;
use crate::error::Result;

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

impl Kubernetes {
    pub(super) async fn create_namespace(&self, cluster: &str) -> Result<()> {
        let labels = json!({OWNER: self.owner, CLUSTER: cluster, POD_SECURITY: "baseline"});
        let manifest = json!({"metadata": {"name": names::of(cluster), "labels": labels}});
        self.api.unscoped::<Namespace>().ensure(manifest).await.map(drop)
    }

    /// Allows privileged pods in the Namespace, for those with FUSE, cgroups or an operator's patch.
    pub(super) async fn allow_privileges(&self, cluster: &str) -> Result<()> {
        self.api
            .unscoped::<Namespace>()
            .set_label(&names::of(cluster), POD_SECURITY, "privileged")
            .await
    }

    pub(super) async fn join_network(&self, cluster: &str, network: &str) -> Result<()> {
        self.create_namespace(cluster).await?;
        let namespace = &names::of(cluster);
        // The agent's port is open to all, since the server may be anywhere and authenticates
        // there.
        let within = json!({"metadata": {"name": "network"}, "spec": {"podSelector": {}, "ingress": [
            {"from": [{"namespaceSelector": {"matchLabels": {NETWORK: network}}}]},
            {"ports": [{"port": AGENT_PORT}]},
        ]}});
        let published = json!({"metadata": {"name": "ssh"}, "spec": {
            "podSelector": {"matchLabels": {PUBLISHED: "true"}},
            "ingress": [{"ports": [{"port": SSH_PORT}]}],
        }});
        // For pods without a controller, a budget can only be an absolute `minAvailable`. This one
        // is never reached, so it blocks every eviction.
        let budget = json!({"metadata": {"name": "nodes"}, "spec": {
            "selector": {"matchLabels": {GUARDED: "true"}},
            "minAvailable": 1_000_000,
        }});
        let (namespaces, policies) =
            (self.api.unscoped::<Namespace>(), self.api.within::<NetworkPolicy>(namespace));
        let (budgets, accounts) = (
            self.api.within::<PodDisruptionBudget>(namespace),
            self.api.within::<ServiceAccount>(namespace),
        );
        tokio::try_join!(
            namespaces.set_label(namespace, NETWORK, network),
            policies.create_if_absent(within),
            policies.create_if_absent(published),
            budgets.create_if_absent(budget),
            // Kubernetes creates this account a moment later, and refuses pods until then.
            accounts.create_if_absent(json!({"metadata": {"name": "default"}})),
        )
        .map(drop)
    }

    /// Deletes the Namespace of a cluster that has no more nodes. Kubernetes empties it in the
    /// background.
    pub(super) async fn remove_namespace(&self, cluster: &str) -> Result<()> {
        let volumes = self.api.unscoped::<PersistentVolume>();
        for volume in volumes.labelled(CLUSTER, cluster).await? {
            self.detach(cluster, names::label(&volume.metadata, names::VOLUME).unwrap_or_default())
                .await?;
        }
        self.api.unscoped::<Namespace>().delete(&names::of(cluster)).await
    }
}
