//! The kinds of step.

use serde::{Deserialize, Serialize};

use crate::cluster::{ResourceKind, ResourceName};

/// What a step does. It is stored, so variants are only ever added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    CreateNetwork(ResourceName),
    CreatePrivateServiceAccess,
    CreateStorage(ResourceName),
    CreateOrchestrator,
    CreateNodeset(String),
    CreatePartitions(Vec<String>),
    CreateLoginNodes,
    CheckHealth,
    UpdateOrchestrator {
        restart: bool,
    },
    UpdateNodeset(String),
    UpdatePartitions(Vec<String>),
    UpdateLoginNodes,
    DrainPartitions(Vec<String>),
    /// `all` says whether the nodeset itself goes.
    DrainNodes {
        nodeset: String,
        all: bool,
    },
    RemovePartitions(Vec<String>),
    RemoveNodes {
        nodeset: String,
        all: bool,
    },
    RemoveLoginNodes,
    // Unlike the three removals above, the next three end jobs.
    DeletePartitions(Vec<String>),
    DeleteLoginNodes,
    DeleteNodeset(String),
    DeleteOrchestrator,
    DeleteStorage(ResourceName),
    DeletePrivateServiceAccess,
    DeleteNetwork(ResourceName),
    // These change images, and with them perhaps the release of Slurm.
    TryImage,
    TryCanary(String),
    CopyState,
    UpgradeSlurmdbd,
    UpgradeSlurmctld,
    OpenController,
    UpdateAccounts,
    RemoveAccounts,
}

impl Action {
    /// The name that Cluster Director gives this kind of step.
    pub fn kind(&self) -> &'static str {
        let by_storage =
            |name: &ResourceName, [filestore, lustre, bucket]: [&'static str; 3]| match name.kind {
                ResourceKind::Filestore => filestore,
                ResourceKind::Lustre => lustre,
                _ => bucket,
            };
        match self {
            Self::CreateNetwork(_) => "create_network",
            Self::CreatePrivateServiceAccess => "create_private_service_access",
            Self::CreateStorage(name) => by_storage(
                name,
                ["create_filestore_instance", "create_lustre_instance", "create_storage_bucket"],
            ),
            Self::CreateOrchestrator => "create_orchestrator",
            Self::CreateNodeset(_) => "create_nodeset",
            Self::CreatePartitions(_) => "create_partition",
            Self::CreateLoginNodes => "create_login_node",
            Self::CheckHealth => "check_cluster_health",
            Self::UpdateOrchestrator { .. }
            | Self::TryImage
            | Self::CopyState
            | Self::UpgradeSlurmdbd
            | Self::UpgradeSlurmctld
            | Self::OpenController
            | Self::UpdateAccounts
            | Self::RemoveAccounts => "update_orchestrator",
            Self::UpdatePartitions(_) => "update_partition",
            Self::UpdateLoginNodes => "update_login_node",
            Self::UpdateNodeset(_)
            | Self::TryCanary(_)
            | Self::DrainNodes { all: false, .. }
            | Self::RemoveNodes { all: false, .. } => "update_nodeset",
            Self::DeletePartitions(_) | Self::DrainPartitions(_) | Self::RemovePartitions(_) => {
                "delete_partition"
            }
            Self::DeleteLoginNodes | Self::RemoveLoginNodes => "delete_login_node",
            Self::DeleteNodeset(_) | Self::DrainNodes { .. } | Self::RemoveNodes { .. } => {
                "delete_nodeset"
            }
            Self::DeleteOrchestrator => "delete_orchestrator",
            Self::DeleteStorage(name) => by_storage(
                name,
                ["delete_filestore_instance", "delete_lustre_instance", "delete_storage_bucket"],
            ),
            Self::DeletePrivateServiceAccess => "delete_private_service_access",
            Self::DeleteNetwork(_) => "delete_network",
        }
    }

    pub(super) fn id(&self) -> String {
        let kind = self.kind().replace('_', "-");
        match self {
            Self::CreateStorage(name) | Self::DeleteStorage(name) => {
                format!("{kind}/{}", name.id())
            }
            Self::CreateNodeset(id) | Self::UpdateNodeset(id) | Self::DeleteNodeset(id) => {
                format!("{kind}/{id}")
            }
            Self::DrainNodes { nodeset, .. } => format!("drain-nodes/{nodeset}"),
            Self::RemoveNodes { nodeset, .. } => format!("remove-nodes/{nodeset}"),
            Self::DrainPartitions(_) => "drain-partition".into(),
            Self::TryImage => "try-image".into(),
            Self::TryCanary(id) => format!("try-canary/{id}"),
            Self::CopyState => "copy-state".into(),
            Self::UpgradeSlurmdbd => "upgrade-slurmdbd".into(),
            Self::UpgradeSlurmctld => "upgrade-slurmctld".into(),
            Self::OpenController => "open-controller".into(),
            Self::UpdateAccounts => "update-accounts".into(),
            Self::RemoveAccounts => "remove-accounts".into(),
            _ => kind,
        }
    }
}
