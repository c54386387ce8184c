//! The `Cluster` that clients get back: what they sent, with the output fields filled in.

use super::ClusterName;
use crate::pb::director::{self as pb, network_resource_config, storage_resource_config};

/// Removes what only the server may set. What is left is the spec as the user sent it.
pub fn without_outputs(mut cluster: pb::Cluster) -> pb::Cluster {
    cluster.name.clear();
    cluster.create_time = None;
    cluster.update_time = None;
    cluster.reconciling = false;
    cluster.network_resources.values_mut().for_each(|network| network.reference = None);
    cluster.storage_resources.values_mut().for_each(|storage| storage.reference = None);
    if let Some(login) = login_nodes(&mut cluster) {
        login.instances.clear();
    }
    cluster
}

pub fn with_outputs(
    mut cluster: pb::Cluster,
    name: &ClusterName,
    logins: &[String],
) -> pb::Cluster {
    cluster.name = name.to_string();
    for network in cluster.network_resources.values_mut() {
        let config = network.config.as_ref().and_then(|config| config.config.as_ref());
        network.reference = config.map(|config| network_reference(config, name));
    }
    for storage in cluster.storage_resources.values_mut() {
        let config = storage.config.as_ref().and_then(|config| config.config.as_ref());
        storage.reference = config.map(storage_reference);
    }
    if let Some(login) = login_nodes(&mut cluster) {
        let instances = format!("projects/{}/zones/{}/instances", name.project, login.zone);
        let instance = |node| pb::ComputeInstance { instance: format!("{instances}/{node}") };
        login.instances = logins.iter().map(instance).collect();
    }
    cluster
}

pub fn slurm_of(cluster: &pb::Cluster) -> Option<&pb::SlurmOrchestrator> {
    let pb::orchestrator::Option::Slurm(slurm) = cluster.orchestrator.as_ref()?.option.as_ref()?;
    Some(slurm)
}

pub fn slurm_of_mut(cluster: &mut pb::Cluster) -> Option<&mut pb::SlurmOrchestrator> {
    let pb::orchestrator::Option::Slurm(slurm) = cluster.orchestrator.as_mut()?.option.as_mut()?;
    Some(slurm)
}

fn login_nodes(cluster: &mut pb::Cluster) -> Option<&mut pb::SlurmLoginNodes> {
    slurm_of_mut(cluster)?.login_nodes.as_mut()
}

fn network_reference(
    config: &network_resource_config::Config,
    cluster: &ClusterName,
) -> pb::network_resource::Reference {
    use network_resource_config::Config;
    let (network, subnetwork) = match config {
        Config::ExistingNetwork(old) => (old.network.clone(), old.subnetwork.clone()),
        Config::NewNetwork(new) => {
            let regional = format!("/regions/{}/subnetworks/", cluster.location);
            (new.network.clone(), new.network.replace("/global/networks/", &regional))
        }
    };
    pb::network_resource::Reference::Network(pb::NetworkReference { network, subnetwork })
}

fn storage_reference(config: &storage_resource_config::Config) -> pb::storage_resource::Reference {
    use pb::storage_resource::Reference;
    use storage_resource_config::Config;
    match config.clone() {
        Config::NewFilestore(pb::NewFilestoreConfig { filestore, .. })
        | Config::ExistingFilestore(pb::ExistingFilestoreConfig { filestore }) => {
            Reference::Filestore(pb::FilestoreReference { filestore })
        }
        Config::NewBucket(pb::NewBucketConfig { bucket, .. })
        | Config::ExistingBucket(pb::ExistingBucketConfig { bucket }) => {
            Reference::Bucket(pb::BucketReference { bucket })
        }
        Config::NewLustre(pb::NewLustreConfig { lustre, .. })
        | Config::ExistingLustre(pb::ExistingLustreConfig { lustre }) => {
            Reference::Lustre(pb::LustreReference { lustre })
        }
    }
}
