//! Naming, creating, updating and deleting one cluster, and following the operation to its end.

use anyhow::{Result, anyhow};

use super::client::{Client, NoSuchCluster};
use super::global::Global;
use super::output::{id, note};
use super::plan;
use super::progress::{duration, follow};
use super::spec::Spec;
use crate::cluster::json::{IF_MATCH_KEY, OVERRIDE_PROTECTION_KEY};
use crate::cluster::present::slurm_of;
use crate::cluster::{ClusterName, names};
use crate::pb::director::{self as pb, Cluster};
use crate::pb::longrunning::Operation;
use crate::pb::muster::{Plan, Server};

#[derive(clap::Args, Default)]
pub struct OperationOptions {
    /// Print the operation's name and return at once
    #[arg(long)]
    pub no_wait: bool,
    /// Makes the command safe to repeat: the same id gets the same operation
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
}

/// The name for a new cluster. Without `--location`, the location is that of the spec's zone.
pub fn new_name(
    global: &Global,
    server: &Server,
    given: &str,
    spec: Option<&Cluster>,
) -> Result<ClusterName> {
    if given.contains('/') {
        return ClusterName::parse(given).map_err(|why| anyhow!(why));
    }
    let login = spec.and_then(slurm_of).and_then(|slurm| slurm.login_nodes.as_ref());
    let zone =
        login.map(|login| login.zone.as_str()).filter(|zone| names::check_label(zone).is_ok());
    let location = global
        .location
        .as_deref()
        .or(zone.map(names::location_of))
        .unwrap_or(&server.default_location);
    Ok(ClusterName::new(global.project(), location, given))
}

/// The name of the cluster that has this id, or else the one that a new cluster would get.
pub async fn present_or_new_name(client: &Client, given: &str, spec: &Spec) -> Result<String> {
    match client.existing_cluster(given).await {
        Err(error) if error.is::<NoSuchCluster>() => {
            Ok(name_for(client, given, spec).await?.to_string())
        }
        found => found,
    }
}

pub async fn name_for(client: &Client, given: &str, spec: &Spec) -> Result<ClusterName> {
    new_name(&client.global, &client.server().await?, given, Some(&spec.cluster))
}

pub async fn create(
    client: &Client,
    name: &ClusterName,
    spec: Spec,
    options: OperationOptions,
) -> Result<()> {
    let request = spec.request(pb::CreateClusterRequest {
        parent: name.parent(),
        cluster_id: name.id.clone(),
        cluster: Some(spec.cluster.clone()),
        request_id: options.request_id.unwrap_or_default(),
    });
    let operation = client.clusters().create_cluster(request).await?.into_inner();
    wait_until_ready(client, &operation, options.no_wait).await
}

pub async fn get(client: &Client, given: &str) -> Result<Cluster> {
    let request = pb::GetClusterRequest { name: client.existing_cluster(given).await? };
    Ok(client.clusters().get_cluster(request).await?.into_inner())
}

pub fn is_busy(error: &anyhow::Error) -> bool {
    error.downcast_ref::<tonic::Status>().is_some_and(|it| it.code() == tonic::Code::Aborted)
}

pub async fn update(client: &Client, spec: Spec, options: OperationOptions) -> Result<()> {
    let plan = match plan::fetch(client, &spec).await {
        // The cluster may be busy with this same request. If it is not, the update fails with the
        // same error.
        Err(error) if options.request_id.is_some() && is_busy(&error) => {
            return send_update(client, spec, Default::default(), options).await;
        }
        plan => plan?,
    };
    plan::approve(client, &plan)?;
    send_update(client, spec, plan, options).await
}

async fn send_update(
    client: &Client,
    spec: Spec,
    plan: Plan,
    options: OperationOptions,
) -> Result<()> {
    let mut mask = plan.update_mask.unwrap_or_default();
    // Send the update even if nothing differs, since it may have a degraded cluster to repair.
    if mask.paths.is_empty() {
        mask.paths.push("description".into());
    }
    let mut request = spec.request(pb::UpdateClusterRequest {
        cluster: Some(spec.cluster.clone()),
        update_mask: Some(mask),
        request_id: options.request_id.unwrap_or_default(),
    });
    if !plan.etag.is_empty() {
        request.metadata_mut().insert(IF_MATCH_KEY, plan.etag.parse()?);
    }
    let operation = client.clusters().update_cluster(request).await?.into_inner();
    wait_until_ready(client, &operation, options.no_wait).await
}

pub async fn wait_until_ready(client: &Client, operation: &Operation, no_wait: bool) -> Result<()> {
    if no_wait {
        return print_operation(client, operation);
    }
    let name = follow_to_end(client, &operation.name, operation.done).await?;
    let cluster = client.clusters().get_cluster(pb::GetClusterRequest { name }).await?;
    client.global.output.print(cluster.get_ref(), |cluster| Ok(cluster.name.clone()))
}

/// Says how a create or an update ended, and returns its cluster's name.
pub async fn follow_to_end(client: &Client, operation: &str, had_ended: bool) -> Result<String> {
    let detail = follow(client, operation).await?;
    let (cluster, time) = (id(&detail.target), duration(detail.create_time, detail.end_time));
    let checks_nothing = had_ended || detail.steps.is_empty();
    if checks_nothing {
        if had_ended && !detail.steps.is_empty() {
            note("That request had been carried out before, so nothing was changed now.");
        }
        super::care::note_health(client, &detail.target).await?;
    } else if detail.verb == "create" {
        note(format!("Cluster `{cluster}` is ready, after {time}."));
    } else {
        note(format!("Cluster `{cluster}` is updated, after {time}."));
    }
    Ok(detail.target)
}

pub async fn delete(
    client: &Client,
    name: String,
    options: OperationOptions,
    overrides_protection: bool,
) -> Result<()> {
    let request =
        pb::DeleteClusterRequest { name, request_id: options.request_id.unwrap_or_default() };
    let mut request = tonic::Request::new(request);
    if overrides_protection {
        request.metadata_mut().insert(OVERRIDE_PROTECTION_KEY, "true".parse()?);
    }
    let operation = client.clusters().delete_cluster(request).await?.into_inner();
    if options.no_wait {
        return print_operation(client, &operation);
    }
    let detail = follow(client, &operation.name).await?;
    note(format!(
        "Cluster `{}` is deleted, after {}.",
        id(&detail.target),
        duration(detail.create_time, detail.end_time)
    ));
    Ok(())
}

fn print_operation(client: &Client, operation: &Operation) -> Result<()> {
    client.global.output.print(operation, |operation| Ok(operation.name.clone()))
}
