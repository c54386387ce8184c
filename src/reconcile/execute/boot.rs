//! The three stages of a node's boot.

use super::context::{Context, lacks};
use super::{accounts, check};
use crate::cluster::{ResourceKind, ResourceName, SlurmRelease, Startup};
use crate::error::{Kind, Result};
use crate::faults;
use crate::images::ImageSource;
use crate::pb::agent::{ApplyRequest, File};
use crate::placement::Hold;
use crate::provider::{JobCgroups, Launch, ResourceLimits, VolumeMount};
use crate::reconcile::action::Outcome;
use crate::reconcile::ports::AgentPort;
use crate::reconcile::render::{HeldFiles, Part, confines_by_script};
use crate::reconcile::ssh;
use crate::slurm::{Daemons, STATE_FOLDER, SlurmChange, daemons_for_jobs};
use crate::store::nodes::{Model as Node, NodeRole};
use crate::store::{from_json, holds};
use crate::wait::ProgressReporter;
use crate::words::last_lines;

const STARTUP_SCRIPT: &str = "/var/lib/muster/startup";

pub async fn launch(cx: &Context, node: &Node, report: ProgressReporter<'_>) -> Result<Outcome> {
    faults::point(&node.name, "launch").await?;
    let provider = &cx.ports.provider;
    let launch = describe(cx, node).await?;
    if let Some((release, images)) = launch.slurm.zip(provider.images.as_ref()) {
        let source = ImageSource::SlurmLayer { release, mirror: None };
        images.create_image(&release.layer_name(), source, report).await?;
    }
    let ssh_endpoint = provider.compute.start_node(launch).await?;
    if let Err(error) = provider.compute.await_node(&node.id, report).await {
        // A host that refused the node is closed now, which the next pass must already know.
        cx.ports.placement.update_hosts(provider.compute.hosts().await?).await?;
        return Err(error);
    }
    let (controller, own) =
        (cx.records.controller().and_then(|it| cx.template(it).ok()), cx.template(node)?);
    let program = match node.role {
        NodeRole::Controller => Some("slurmctld"),
        _ if controller.is_some_and(|it| it.has_same_image(own)) => None,
        NodeRole::Login => Some("slurmctld"),
        NodeRole::Compute => Some("slurmd"),
    };
    let release = match program {
        Some(program) => Some(cx.ports.slurm_on(&cx.records, node)?.version(program).await?),
        None => None,
    };
    Ok(Outcome::Launched { ssh_endpoint, release })
}

pub async fn prepare(cx: &Context, node: &Node, probes: bool) -> Result<Outcome> {
    let agent = cx.agent(node)?;
    let prepare = async {
        if cx.records.state.has_name_service && !agent.status().await?.can_serve_names() {
            let why = "its agent is too old for a cluster of this size\nhint: set `kubernetes.agent_image` to the server's version";
            return Err(Kind::Precondition.because(why));
        }
        agent.apply(cx.rendering.request(node, &Part::ALL, &HeldFiles::new())).await?;
        agent.start_daemon(Daemons::munged()).await?;
        if let Some(startup) = &cx.template(node)?.startup {
            run_startup(&*agent, startup).await?;
            // The script may have installed users' shells, which their accounts can now name.
            agent.apply(cx.rendering.request(node, &[Part::Users], &HeldFiles::new())).await?;
        }
        if probes { check::probe_directly(cx, node).await } else { Ok(()) }
    };
    let (prepared, slurmd_start) = tokio::join!(prepare, earlier_slurmd_start(cx, node));
    prepared.map(|()| Outcome::Prepared { slurmd_start })
}

/// When the slurmd that last reported under this dynamic node's name had started. It is absent if
/// that may be this node's own slurmd, which an earlier server started.
async fn earlier_slurmd_start(cx: &Context, node: &Node) -> Option<String> {
    if !node.dynamic {
        return None;
    }
    let daemons = cx.agent(node).ok()?.status().await.ok()?.daemons;
    if daemons.iter().any(|daemon| daemon.name == "slurmd") {
        return None;
    }
    let names = std::slice::from_ref(&node.name);
    cx.slurm().ok()?.slurmd_starts_of_sleepers(names).await.ok()?.remove(&node.name)
}

pub async fn start_daemon(cx: &Context, node: &Node) -> Result<()> {
    let agent = cx.agent(node)?;
    match node.role {
        NodeRole::Controller => start_slurmctld(cx, node).await,
        NodeRole::Login => {
            agent.start_daemon(ssh::daemon()).await?;
            match cx.template(node)?.publish_ssh {
                true => cx.ports.provider.compute.open_ssh(&node.id).await,
                false => Ok(()),
            }
        }
        NodeRole::Compute => {
            // slurmctld would go on using the address that the name had before.
            if cx.records.state.address_cache.is_slurmctld_told()
                && !node.dynamic
                && let Some(address) = cx.rendering.addresses.get(&node.name)
            {
                let change = SlurmChange::SetAddress { node: node.name.clone(), address: *address };
                cx.slurm()?.change(&change).await?;
            }
            let (containment, cpus) =
                (cx.records.state.slurm.containment, cx.template(node)?.machine.cpus);
            for daemon in daemons_for_jobs(Daemons::slurmd(node.dynamic), containment, cpus) {
                agent.start_daemon(daemon).await?;
            }
            Ok(())
        }
    }
}

/// Starts slurmctld, after the daemons that it keeps its accounts in.
pub async fn start_slurmctld(cx: &Context, node: &Node) -> Result<()> {
    let agent = cx.agent(node)?;
    for daemon in &cx.rendering.accounting {
        agent.start_daemon(daemon.clone()).await?;
    }
    if !cx.rendering.accounting.is_empty() {
        accounts::add_partitions_qos(cx, node).await?;
    }
    agent.start_daemon(Daemons::slurmctld()).await
}

async fn run_startup(agent: &dyn AgentPort, startup: &Startup) -> Result<()> {
    let files = vec![File::text(STARTUP_SCRIPT, 0o700, startup.script.text())];
    agent.apply(ApplyRequest { files, ..ApplyRequest::default() }).await?;
    let outcome = agent.run_startup(STARTUP_SCRIPT, startup.timeout).await?;
    let said = last_lines("its output ends", &outcome.stdout_text())
        + &last_lines("its errors end", &outcome.stderr_text());
    if outcome.timed_out {
        let limit = humantime::format_duration(startup.timeout);
        let why =
            format!("the startup script timed out after {limit} (`startupScriptTimeout`){said}");
        return Err(Kind::Deadline.because(why));
    }
    match outcome.exit_code {
        0 => Ok(()),
        code => {
            Err(Kind::Precondition
                .because(format!("the startup script exited with code {code}{said}")))
        }
    }
}

/// All that the provider needs to know to start the node.
async fn describe(cx: &Context, node: &Node) -> Result<Launch> {
    let (records, template) = (&cx.records, cx.template(node)?);
    let hold = holds::get(cx.ports.store.read(), &node.id).await?;
    let Hold { claim, .. } = from_json(&hold.map(|row| row.hold).unwrap_or_default(), "hold")?;
    let mount = |at: &str, name: &ResourceName| {
        let resource = records.resources.iter().find(|resource| resource.resource_name() == *name);
        let volume = cx.ports.storage.volume(resource.ok_or_else(|| lacks(name))?)?;
        Ok(VolumeMount { volume, is_share: name.kind.is_share(), at: at.into() })
    };
    let mut volumes: Vec<_> =
        template.mounts.iter().map(|(at, name)| mount(at, name)).collect::<Result<_>>()?;
    if node.role == NodeRole::Controller {
        volumes.push(mount(STATE_FOLDER, &records.row.controller_state())?);
    }
    let network =
        records.resources.iter().find(|it| it.resource_name().kind == ResourceKind::Network);
    let patches = template.pod.iter().map(|it| &it.template).chain(&template.machine.pod);
    let (layout, runs_jobs) = (&records.state.slurm, node.role == NodeRole::Compute);
    let job_cgroups = match layout.containment.cgroups {
        true => Some(JobCgroups::ByDaemon),
        false => confines_by_script(layout, cx.ports.provider.capabilities)
            .then_some(JobCgroups::ByScript),
    };
    Ok(Launch {
        runs_jobs,
        job_cgroups: job_cgroups.filter(|_| runs_jobs),
        shares_environment: runs_jobs && !layout.profile.has_first_defaults(),
        id: node.id.clone(),
        cluster: records.row.uid.clone(),
        hostname: node.name.clone(),
        network: network.ok_or_else(|| lacks("its network"))?.id.clone(),
        address: *cx.rendering.addresses.get(&node.name).ok_or_else(|| lacks("this address"))?,
        host: node.host.clone(),
        machine: template.machine.clone(),
        image: template.image.clone(),
        slurm: template
            .slurm
            .as_deref()
            .map(SlurmRelease::named)
            .transpose()
            .map_err(|why| Kind::Precondition.because(why))?,
        patches: patches.cloned().collect(),
        volumes,
        host_folders: template.host_folders.clone(),
        host_ports: template.host_ports.iter().copied().collect(),
        publish_ssh: template.publish_ssh.then(|| ssh::port_choice(node, &records.nodes)),
        limits: ResourceLimits {
            disk_mib: claim.amounts().disk_mib,
            cpu_ids: claim.cpu_ids,
            memory_mib: claim.memory_mib,
            gpu_ids: claim.devices.into_iter().filter(|it| it.is_gpu).map(|it| it.id).collect(),
            declared_gpus: template.machine.gpu_count(),
        },
        secret: records.secrets()?.agent.clone(),
    })
}
