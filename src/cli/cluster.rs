//! `muster cluster`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::client::Client;
use super::global::Global;
use super::output::{self, confirm, id, local_time, note, table};
use super::plan;
use super::progress::{duration, follow};
use super::spec::Spec;
use crate::cluster::present::slurm_of;
use crate::cluster::{ClusterName, names};
use crate::pb::director::{self as pb, Cluster};
use crate::pb::longrunning::Operation;
use crate::pb::muster::Server;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, and wait until it can run jobs
    Create {
        /// An id, or a full resource name
        cluster: String,
        /// A Cluster as JSON or YAML, or - for standard input
        #[arg(short, long, value_name = "SPEC")]
        file: PathBuf,
        #[command(flatten)]
        options: OperationOptions,
    },
    /// Change a cluster to match a spec, without ending a job; asks before it destroys anything
    Update {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        options: OperationOptions,
    },
    /// Show what creating or updating a cluster would do, and fail if its nodes would not fit
    Plan(Change),
    /// Show a cluster's spec
    Get { cluster: String },
    /// Show what is wrong with a cluster, and fail if anything is
    Health { cluster: String },
    /// Show who did what to a cluster, and why
    Events {
        cluster: String,
        /// Such as 'actor = keeper'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(i32).range(1..=1000))]
        limit: i32,
    },
    /// List clusters
    List {
        /// Such as 'labels.env = prod'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
        /// name or create_time, with or without " desc"
        #[arg(long, default_value = "name")]
        order_by: String,
    },
    /// Delete a cluster and end its jobs; its storage goes to the trash
    Delete {
        cluster: String,
        #[command(flatten)]
        options: OperationOptions,
    },
}

#[derive(clap::Args)]
pub struct Change {
    cluster: String,
    /// The whole Cluster as it should be, as JSON or YAML, or - for standard input
    #[arg(short, long, value_name = "SPEC", required_unless_present = "refresh")]
    file: Option<PathBuf>,
    /// Adopt the machine types and profile that the server's configuration has now
    #[arg(long)]
    refresh: bool,
}

impl Change {
    async fn spec(self, client: &Client, may_be_new: bool) -> Result<Spec> {
        let given = self.file.as_deref().map(Spec::read).transpose()?;
        let mut spec = match given {
            Some(mut spec) if may_be_new => {
                spec.cluster.name = match client.existing_cluster(&self.cluster).await {
                    Ok(name) => name,
                    Err(_) => name_for(client, &self.cluster, &spec).await?.to_string(),
                };
                spec
            }
            Some(mut spec) => {
                spec.cluster.name = get(client, &self.cluster).await?.name;
                spec
            }
            None => Spec { cluster: get(client, &self.cluster).await?, ..Spec::default() },
        };
        spec.extras.refresh = self.refresh;
        Ok(spec)
    }
}

#[derive(clap::Args, Default)]
pub struct OperationOptions {
    /// Print the operation's name and return at once
    #[arg(long)]
    no_wait: bool,
    /// Makes the command safe to repeat: the same id gets the same operation
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let format = client.global.output;
        match self {
            Self::Create { cluster, file, options } => {
                let spec = Spec::read(&file)?;
                create(client, &name_for(client, &cluster, &spec).await?, spec, options).await
            }
            Self::Update { change, options } => {
                update(client, change.spec(client, false).await?, options).await
            }
            Self::Plan(change) => {
                let plan = plan::fetch(client, &change.spec(client, true).await?).await?;
                format.print(&plan, |plan| Ok(plan::show(plan)))?;
                plan::require_room(&plan)
            }
            Self::Get { cluster } => format.print(&get(client, &cluster).await?, output::yaml),
            Self::Health { cluster } => super::care::health(client, &cluster).await,
            Self::Events { cluster, filter, limit } => {
                super::care::events(client, &cluster, filter, limit).await
            }
            Self::List { filter, order_by } => {
                let request = pb::ListClustersRequest {
                    parent: client.global.scope(),
                    filter,
                    order_by,
                    ..Default::default()
                };
                let list = pb::ListClustersResponse {
                    clusters: client.list_clusters(request).await?,
                    ..Default::default()
                };
                let heading = ["CLUSTER", "PROJECT", "LOCATION", "NODES", "RECONCILING", "CREATED"];
                format.print(&list, |list| Ok(table(heading, list.clusters.iter().map(row))))
            }
            Self::Delete { cluster, options } => {
                let name = client.existing_cluster(&cluster).await?;
                if !client.global.yes && std::io::stdin().is_terminal() {
                    confirm(&format!("Delete {name} and end its jobs?"))?;
                }
                delete(client, name, options).await
            }
        }
    }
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

async fn name_for(client: &Client, given: &str, spec: &Spec) -> Result<ClusterName> {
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

pub async fn update(client: &Client, spec: Spec, options: OperationOptions) -> Result<()> {
    let is_busy = |error: &anyhow::Error| {
        error.downcast_ref::<tonic::Status>().is_some_and(|it| it.code() == tonic::Code::Aborted)
    };
    let plan = match plan::fetch(client, &spec).await {
        // The cluster may be busy with this same request. If it is not, the update fails with the
        // same error.
        Err(error) if options.request_id.is_some() && is_busy(&error) => {
            return send_update(client, spec, Default::default(), options).await;
        }
        plan => plan?,
    };
    note(plan::show(&plan).trim_end());
    plan::require_room(&plan)?;
    if plan::destroys(&plan) && !client.global.yes {
        confirm("Go ahead?")?;
    }
    send_update(client, spec, plan.update_mask.unwrap_or_default(), options).await
}

async fn send_update(
    client: &Client,
    spec: Spec,
    mut mask: prost_types::FieldMask,
    options: OperationOptions,
) -> Result<()> {
    // Send the update even if nothing differs, since it may have a degraded cluster to repair.
    if mask.paths.is_empty() {
        mask.paths.push("description".into());
    }
    let request = spec.request(pb::UpdateClusterRequest {
        cluster: Some(spec.cluster.clone()),
        update_mask: Some(mask),
        request_id: options.request_id.unwrap_or_default(),
    });
    let operation = client.clusters().update_cluster(request).await?.into_inner();
    wait_until_ready(client, &operation, options.no_wait).await
}

async fn wait_until_ready(client: &Client, operation: &Operation, no_wait: bool) -> Result<()> {
    if no_wait {
        return print_operation(client, operation);
    }
    let detail = follow(client, &operation.name).await?;
    let (cluster, time) = (id(&detail.target), duration(detail.create_time, detail.end_time));
    let checks_nothing = operation.done || detail.steps.is_empty();
    if checks_nothing {
        if operation.done && !detail.steps.is_empty() {
            note("That request had been carried out before, so nothing was changed now.");
        }
        super::care::note_health(client, &detail.target).await?;
    } else if detail.verb == "create" {
        note(format!("Cluster `{cluster}` is ready, after {time}."));
    } else {
        note(format!("Cluster `{cluster}` is updated, after {time}."));
    }
    let cluster =
        client.clusters().get_cluster(pb::GetClusterRequest { name: detail.target }).await?;
    client.global.output.print(cluster.get_ref(), |cluster| Ok(cluster.name.clone()))
}

pub async fn delete(client: &Client, name: String, options: OperationOptions) -> Result<()> {
    let request =
        pb::DeleteClusterRequest { name, request_id: options.request_id.unwrap_or_default() };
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

fn row(cluster: &Cluster) -> [String; 6] {
    let name = ClusterName::parse(&cluster.name).unwrap_or_default();
    let nodesets = slurm_of(cluster).map_or(&[][..], |slurm| &slurm.node_sets);
    let fixed: i64 = nodesets.iter().map(|nodeset| nodeset.static_node_count).sum();
    let nodes = match nodesets.iter().map(|nodeset| nodeset.max_dynamic_node_count).sum::<i64>() {
        0 => fixed.to_string(),
        dynamic => format!("{fixed}+{dynamic}"),
    };
    [
        name.id,
        name.project,
        name.location,
        nodes,
        output::yes_or_no(cluster.reconciling),
        local_time(cluster.create_time),
    ]
}
