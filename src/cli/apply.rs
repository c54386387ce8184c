//! `muster cluster plan` and `apply`, for one spec or a folder of them, and `revert`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::change::{self, OperationOptions};
use super::client::Client;
use super::output::{self, Format, confirm, explain, id, note};
use super::plan;
use super::spec::Spec;
use crate::pb;
use crate::pb::muster::{ApplyClusterRequest, ApplyClusterResponse, Plan, RevertDriftRequest};
use crate::words::{count, some_of};

const MAX_SPECS: usize = 1000;
const HAS_CHANGES: u8 = 2;

#[derive(clap::Args)]
pub struct Specs {
    /// The cluster's id, or its full name [default: the spec's `name`, or else its file's name]
    #[arg(required_unless_present = "file")]
    cluster: Option<String>,
    /// The whole Cluster as JSON or YAML, - for standard input, or a folder of such files [default: the present spec]
    #[arg(short, long, value_name = "SPEC")]
    file: Option<PathBuf>,
    /// Adopt the machine types and profile that the server's configuration has now
    #[arg(long)]
    refresh: bool,
}

impl Specs {
    fn is_folder(&self) -> bool {
        self.file.as_ref().is_some_and(|path| path.is_dir())
    }

    /// Reads every file before anything is planned, and gives each spec its cluster's full name.
    async fn load(&self, client: &Client) -> Result<Vec<Spec>> {
        let files = match (&self.file, &self.cluster) {
            (Some(_), Some(_)) if self.is_folder() => {
                bail!("a folder's specs name their own clusters, so give no CLUSTER")
            }
            (Some(folder), _) if self.is_folder() => files_in(folder)?,
            (Some(file), _) => vec![file.clone()],
            (None, given) => {
                let cluster = change::get(client, given.as_deref().unwrap_or_default()).await?;
                let mut spec = Spec { cluster, ..Spec::default() };
                spec.extras.refresh = self.refresh;
                return Ok(vec![spec]);
            }
        };
        let (mut specs, mut sources) = (Vec::new(), BTreeMap::new());
        for file in &files {
            let mut spec = Spec::read(file)?;
            let stem = file
                .file_stem()
                .filter(|_| file != "-")
                .map(|stem| stem.to_string_lossy().into_owned());
            let own = Some(spec.cluster.name.clone()).filter(|name| !name.is_empty());
            let given = self
                .cluster
                .clone()
                .or(own)
                .or(stem)
                .context("the spec has no `name`, so give a CLUSTER")?;
            let name = change::present_or_new_name(client, &given, &spec).await;
            (spec.cluster.name, spec.extras.refresh) =
                (name.with_context(|| file.display().to_string())?, self.refresh);
            if let Some(other) = sources.insert(spec.cluster.name.clone(), file) {
                bail!(
                    "{} and {} are both for {}",
                    other.display(),
                    file.display(),
                    spec.cluster.name
                );
            }
            specs.push(spec);
        }
        Ok(specs)
    }

    /// Plans every spec, so that one run shows all that is wrong.
    async fn plan_all(&self, client: &Client, specs: &[Spec]) -> Result<Vec<Plan>> {
        let (mut plans, mut failed) = (Vec::new(), Vec::new());
        for spec in specs {
            match plan::fetch(client, spec).await {
                Ok(plan) => plans.push(plan),
                Err(error) if !self.is_folder() => return Err(error),
                Err(error) => {
                    note(format!("{}: {}", spec.cluster.name, explain(&error)));
                    failed.push(id(&spec.cluster.name));
                }
            }
        }
        ensure!(
            failed.is_empty(),
            "{} cannot be planned: {}",
            count(failed.len(), "spec"),
            some_of(failed)
        );
        Ok(plans)
    }

    fn show(&self, plans: &[Plan]) -> String {
        let with_heading = |plan: &Plan| match self.is_folder() || self.cluster.is_none() {
            true => format!(
                "@@ {} {} @@\n{}",
                if plan::changes(plan) { &plan.verb } else { "keep" },
                plan.name,
                plan::show(plan)
            ),
            false => plan::show(plan),
        };
        Vec::from_iter(plans.iter().map(with_heading)).join("\n")
    }

    /// Prints one message as it is, and a folder's as a list under `key`.
    fn print<M: prost::Name>(
        &self,
        format: Format,
        key: &str,
        messages: &[M],
        text: String,
    ) -> Result<()> {
        if !self.is_folder() || format == Format::Text {
            return messages.first().map_or(Ok(()), |first| format.print(first, |_| Ok(text)));
        }
        let each =
            messages.iter().map(|message| pb::to_json(&pb::reflect(message), &Default::default()));
        output::write(
            format!("{:#}\n", json!({key: each.collect::<Result<Value, _>>()?})).as_bytes(),
        );
        Ok(())
    }

    pub async fn plan(self, client: &Client, detailed_exitcode: bool) -> Result<ExitCode> {
        let plans = self.plan_all(client, &self.load(client).await?).await?;
        self.print(client.global.output, "plans", &plans, self.show(&plans))?;
        plans.iter().try_for_each(plan::require_room)?;
        if !detailed_exitcode {
            return Ok(ExitCode::SUCCESS);
        }
        if plans.iter().any(|plan| plan::changes(plan) || !plan.drift.is_empty()) {
            return Ok(HAS_CHANGES.into());
        }
        match plans.iter().find(|plan| !plan.drift_error.is_empty()) {
            Some(plan) => {
                bail!("the drift of `{}` is not known, since {}", id(&plan.name), plan.drift_error)
            }
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

/// The folder's own files of JSON or YAML, without hidden ones, in the order of their names.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|all| all.collect::<Result<Vec<_>, _>>());
    let is_spec = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
    };
    let entries = entries.with_context(|| folder.display().to_string())?;
    let mut files = Vec::from_iter(entries.iter().map(|entry| entry.path()).filter(is_spec));
    files.sort();
    ensure!(
        !files.is_empty(),
        "{} has no file that ends in .yaml, .yml or .json",
        folder.display()
    );
    ensure!(files.len() <= MAX_SPECS, "{} has more than {MAX_SPECS} specs", folder.display());
    Ok(files)
}

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.required(true).help("The whole Cluster as JSON or YAML, - for standard input, or a folder of such files")))]
pub struct Apply {
    #[command(flatten)]
    specs: Specs,
    /// Change nothing unless the cluster still has this etag of a plan's; for a folder, give each plan's
    #[arg(long, value_name = "ETAG", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    if_match: Vec<String>,
    /// Also take back what was changed without Muster
    #[arg(long, conflicts_with = "no_wait")]
    revert_drift: bool,
    #[command(flatten)]
    options: OperationOptions,
}

impl Apply {
    pub async fn run(self, client: &Client) -> Result<()> {
        let specs = self.specs.load(client).await?;
        let plans = match self.specs.plan_all(client, &specs).await {
            // The cluster may be busy with this same request. If it is not, the call fails in the same way.
            Err(error) if self.options.request_id.is_some() && change::is_busy(&error) => {
                vec![Plan::default()]
            }
            plans => plans?,
        };
        let stale = plans
            .iter()
            .position(|plan| !self.if_match.is_empty() && !self.if_match.contains(&plan.etag));
        if let Some(at) = stale {
            // The server refuses it, unless it repeats a request that has been carried out.
            let repeated = self.send(client, &specs[at], &self.if_match[0]).await?;
            ensure!(!self.specs.is_folder(), "the etag of `{}` is stale", id(&repeated.name));
            await_applied(client, &repeated, self.options.no_wait).await?;
            return self.print(client, &[repeated]);
        }
        if plans.iter().all(|plan| !plan.name.is_empty()) {
            note(self.specs.show(&plans).trim_end());
        }
        plans.iter().try_for_each(plan::require_room)?;
        let reverts = |plan: &Plan| self.revert_drift && !plan.drift.is_empty();
        if plans.iter().any(|plan| plan::destroys(plan) || reverts(plan)) && !client.global.yes {
            confirm("Go ahead?")?;
        }
        let mut applied = Vec::new();
        for (spec, plan) in specs.iter().zip(&plans) {
            if reverts(plan) {
                revert(client, plan.name.clone()).await?;
            }
            // The plan's own etag makes sure that what is applied is what was shown.
            let outcome = async {
                let response = self.send(client, spec, &plan.etag).await?;
                await_applied(client, &response, self.options.no_wait).await.map(|()| response)
            };
            let response = outcome.await.inspect_err(|_| {
                if self.specs.is_folder() {
                    note(format!(
                        "Stopped at `{}`, after {}.",
                        id(&plan.name),
                        count(applied.len(), "other spec")
                    ));
                }
            })?;
            applied.push(response);
        }
        self.print(client, &applied)
    }

    async fn send(&self, client: &Client, spec: &Spec, etag: &str) -> Result<ApplyClusterResponse> {
        let cluster = spec.cluster.clone();
        let request_id = match &self.options.request_id {
            Some(given) if self.specs.is_folder() => format!("{given}/{}", id(&cluster.name)),
            given => given.clone().unwrap_or_default(),
        };
        let request = ApplyClusterRequest { cluster: Some(cluster), etag: etag.into(), request_id };
        Ok(client.changes().apply_cluster(spec.request(request)).await?.into_inner())
    }

    fn print(&self, client: &Client, applied: &[ApplyClusterResponse]) -> Result<()> {
        let text =
            Vec::from_iter(applied.iter().map(|it| result_of(it, self.options.no_wait))).join("\n");
        self.specs.print(client.global.output, "results", applied, text)
    }
}

/// What scripts read: the operation's name if it is not waited for, and else the cluster's.
pub fn result_of(applied: &ApplyClusterResponse, no_wait: bool) -> String {
    if no_wait { &applied.operation } else { &applied.name }.clone()
}

pub async fn await_applied(
    client: &Client,
    applied: &ApplyClusterResponse,
    no_wait: bool,
) -> Result<()> {
    match &*applied.operation {
        _ if no_wait => Ok(()),
        "" => super::care::note_health(client, &applied.name).await,
        operation => change::follow_to_end(client, operation, false).await.map(drop),
    }
}

async fn revert(client: &Client, name: String) -> Result<pb::muster::RevertDriftResponse> {
    let request = RevertDriftRequest { name: name.clone() };
    let response = client.changes().revert_drift(request).await?.into_inner();
    note(match response.reverted.len() {
        0 => format!("Cluster `{}` has no drift.", id(&name)),
        reverted => format!("Reverted {} in `{}`.", count(reverted, "change"), id(&name)),
    });
    Ok(response)
}

pub async fn revert_after_asking(client: &Client, cluster: &str) -> Result<()> {
    let name = client.existing_cluster(cluster).await?;
    if !client.global.yes {
        let drift = super::care::fetch_health(client, &name).await?.drift;
        drift.iter().for_each(note);
        if !drift.is_empty() {
            confirm("Revert these?")?;
        }
    }
    client.global.output.print(&revert(client, name).await?, |_| Ok(String::new()))
}
