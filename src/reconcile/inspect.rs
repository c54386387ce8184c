//! Looking at what a user's job needs besides live daemons: storage, a home, and room in the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::observe::SURVEY_TIMEOUT;
use super::observed::{AgentFact, Observed};
use super::ports::{AgentPort, Ports};
use super::records::Records;
use super::render::Part;
use crate::cluster::ClusterSpec;
use crate::cluster::accounts::Accounts;
use crate::cluster::user::ADMIN;
use crate::error::{Kind, Result};
use crate::pb::agent::{Command, InspectRequest, Inspection};
use crate::slurm::{STATE_FOLDER, ShownSettings};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::{last_lines, quoted, some_of};

/// A queue that one user has filled with long arguments takes this long to read.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Exits with 3 and says why if the user could not submit a job, or have its output written.
const AS_USER: &str = r#"complain() { printf '%s\n' "$1"; exit 3; }
[ -d "$HOME" ] || complain "the home of $USER, $HOME, is missing; on NFS with root_squash, make homes on the server"
[ -w "$HOME" ] || complain "$USER cannot write to their home, $HOME"
said=$(SLURM_CONF=/etc/slurm/slurm.conf scontrol show hostnames n 2>&1) || complain "Slurm's commands fail: $said""#;

/// What was found. Whatever could not be looked at is a problem too.
#[derive(Debug, Default)]
pub struct Findings {
    /// Each with its subject.
    pub problems: Vec<(String, String)>,
    /// The ids of the login nodes on which a user can do nothing.
    pub unusable_logins: Vec<String>,
    /// The hostnames of the nodes on which each of Slurm's files has been changed or removed, by path.
    pub changed_files: BTreeMap<String, Vec<String>>,
    /// Absent if it could not be read.
    pub slurm: Option<SlurmFindings>,
}

#[derive(Debug)]
pub struct SlurmFindings {
    pub job_count: usize,
    pub settings: ShownSettings,
    /// The QOS that partitions name, and that accounting does not have.
    pub missing_qos: BTreeSet<String>,
    /// Absent if the cluster declares none.
    pub accounts: Option<Accounts>,
}

/// Inspects the nodes that `observed` shows as answering, the queue and the volumes.
pub async fn inspect(ports: &Ports, records: &Records, observed: &Observed) -> Findings {
    let nodes = records.nodes.iter().filter_map(|node| match &observed.of(node).agent {
        AgentFact::Answers { status, .. } if node.phase.is_open() => Some((node, status)),
        _ => None,
    });
    let of_nodes = nodes.map(async |(node, status)| {
        // A node that has yet to get the present files cannot be compared with them.
        let files = Some(observed.rendering.part(Part::Slurm, node))
            .filter(|files| status.digests.get(Part::Slurm.key()) == Some(&files.digest));
        let digests = files.map(|files| files.digests_in_conf_folder()).unwrap_or_default();
        let look = inspect_node(ports, records, node, status.can_inspect(), digests);
        let late = |_| Err(Kind::Deadline.because("it does not answer"));
        (node, timeout(INSPECTION_TIMEOUT, look).await.unwrap_or_else(late))
    });
    let of_slurm = async {
        observed.slurm.view.as_ref()?;
        timeout(INSPECTION_TIMEOUT, inspect_slurm(ports, records)).await.ok()?.ok()
    };
    let (of_nodes, slurm, problems) =
        tokio::join!(join_all(Vec::from_iter(of_nodes)), of_slurm, inspect_volumes(ports, records));
    let mut findings = Findings { problems, slurm, ..Findings::default() };
    for (node, found) in of_nodes {
        let Inspection { problems, changed_files, .. } = found.unwrap_or_else(|error| {
            findings.unusable_logins.push(node.id.clone());
            // A draining node may have been removed just now.
            let is_expected = error.is_transient() && node.phase == Phase::Draining;
            let problems = Vec::from_iter(Some(error.message).filter(|_| !is_expected));
            Inspection { problems, ..Inspection::default() }
        });
        findings.problems.extend(problems.into_iter().map(|it| (node.name.clone(), it)));
        for path in changed_files {
            findings.changed_files.entry(path).or_default().push(node.name.clone());
        }
    }
    findings
}

async fn inspect_slurm(ports: &Ports, records: &Records) -> Result<SlurmFindings> {
    let slurm = ports.slurm(records)?;
    let (job_count, settings) = tokio::try_join!(slurm.job_count(), slurm.settings())?;
    let mut missing_qos = records
        .spec
        .as_ref()
        .filter(|it| it.accounting)
        .map(ClusterSpec::partitions_qos)
        .unwrap_or_default();
    if !missing_qos.is_empty() {
        let known = slurm.qos_names().await?;
        missing_qos.retain(|name| !known.contains(name));
    }
    let has_accounts = records.state.slurm.accounting && !records.state.accounts.given.is_empty();
    let accounts = if has_accounts { Some(slurm.accounts().await?) } else { None };
    Ok(SlurmFindings { job_count, settings, missing_qos, accounts })
}

async fn inspect_node(
    ports: &Ports,
    records: &Records,
    node: &Node,
    can_inspect: bool,
    file_digests: BTreeMap<String, String>,
) -> Result<Inspection> {
    let agent = ports.agent(records, node)?;
    let mut request =
        InspectRequest { mount_points: vec!["/".into()], folders: Vec::new(), file_digests };
    request
        .mount_points
        .extend(records.state.template_of(node).iter().flat_map(|it| it.mount_points()));
    let mut homes = BTreeMap::new();
    match node.role {
        NodeRole::Controller => request.mount_points.push(STATE_FOLDER.into()),
        NodeRole::Login => {
            try_as_user(&*agent).await?;
            homes.extend(records.users.iter().map(|user| (&user.home, &user.name)));
            request.folders.extend(homes.keys().map(|home| home.to_string()));
        }
        NodeRole::Compute => {}
    }
    if !can_inspect {
        return Ok(Inspection::default());
    }
    let mut found = agent.inspect(request).await?;
    if !found.missing_folders.is_empty() {
        let users = some_of(found.missing_folders.iter().filter_map(|home| homes.get(home)));
        found.problems.push(format!(
            "these users have no home to write to, so their batch jobs fail: {users}"
        ));
    }
    Ok(found)
}

/// Fails with the reason if an ordinary user could not work on this login node.
pub async fn try_as_user(agent: &dyn AgentPort) -> Result<()> {
    let command = Command { user: ADMIN.into(), ..Command::new(["/bin/sh", "-c", AS_USER]) };
    let outcome = agent.run(command, INSPECTION_TIMEOUT).await?;
    match outcome.exit_code {
        0 => Ok(()),
        3 => Err(Kind::Precondition.because(outcome.stdout_text().trim_end())),
        code => {
            let said = last_lines("it said", &outcome.stderr_text());
            Err(Kind::Unavailable.because(format!("a user's shell exits with code {code}{said}")))
        }
    }
}

/// Running nodes keep their mounts, so only the provider can tell that the next one could not start.
async fn inspect_volumes(ports: &Ports, records: &Records) -> Vec<(String, String)> {
    let mut problems = Vec::new();
    for resource in records
        .resources
        .iter()
        .filter(|it| it.mounted || it.resource_name() == records.row.controller_state())
    {
        let check =
            async { ports.provider.volumes.check_volume(ports.storage.volume(resource)?).await };
        let why = match timeout(SURVEY_TIMEOUT, check).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.message,
            Err(_) => "it does not answer".into(),
        };
        problems.push(("cluster".into(), format!("{}: {why}", resource.resource_name())));
    }
    for folder in records.spec.iter().flat_map(|spec| &spec.login.template.host_folders) {
        let (compute, path) = (ports.provider.compute.clone(), folder.path.clone());
        let check = tokio::task::spawn_blocking(move || compute.check_host_folder(&path));
        let shown = quoted(&folder.path.to_string_lossy());
        let why = match timeout(SURVEY_TIMEOUT, check).await {
            Ok(Ok(Ok(inode))) if folder.inode.is_none_or(|it| it == inode) => continue,
            Ok(Ok(Ok(_))) => format!(
                "{shown} has been made again since it was mounted; `muster up {}` gives nodes the new one",
                records.name.id
            ),
            Ok(Ok(Err(why))) => why,
            _ => format!("{shown} does not answer"),
        };
        problems.push(("cluster".into(), why));
    }
    problems
}
