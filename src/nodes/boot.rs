//! From a placed node to one whose daemons run. Every part may be repeated.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::render::Rendering;
use super::{Site, on, ssh};
use crate::agent::Agent;
use crate::cluster::{NodeTemplate, ResourceKind, ResourceName, Startup};
use crate::error::{Kind, Result};
use crate::faults;
use crate::pb::agent::{ApplyRequest, File};
use crate::placement::Hold;
use crate::provider::{Addresses, Launch, ResourceLimits, VolumeMount};
use crate::slurm::{Daemons, STATE_FOLDER};
use crate::store::nodes::{self, Model as Node, NodeRole, Phase};
use crate::store::resources::Model as Resource;
use crate::store::{from_json, holds};
use crate::words::{count, last_lines};

const STARTUP_SCRIPT: &str = "/var/lib/muster/startup";

impl Site {
    /// Boots the nodes at once. A transient fault of one is reported after the others have got as far.
    pub(super) async fn boot(
        &self,
        nodes: &[Node],
        template: &NodeTemplate,
        say: super::ProgressReporter<'_>,
    ) -> Result<()> {
        let addresses = self.addresses(&self.desired().await?, &self.nodes().await?).await?;
        let resources = crate::store::resources::of_cluster(self.db(), self.uid()).await?;
        say(format!("waiting for {} to start", count(nodes.len(), "node")));
        let start = async |node| {
            self.start_one(node, template, &resources, &addresses, say).await.map_err(on(node))
        };
        finish(nodes.iter().map(start).collect(), |_| {}).await?;
        if self.fleet.provider.capabilities.is_remote {
            self.announce(nodes).await?;
        }
        let rendering = &Arc::new(self.render(&self.nodes().await?, false).await?);
        let booting = FuturesUnordered::new();
        for node in nodes {
            booting.push(async move {
                self.boot_one(node, template, rendering).await.map_err(on(node))
            });
        }
        let doing =
            if template.startup.is_some() { "boot and run the startup script" } else { "boot" };
        let tell = |left| {
            if left == nodes.len() || template.startup.is_some() {
                say(format!("waiting for {} to {doing}", count(left, "node")));
            }
        };
        finish(booting, tell).await
    }

    /// Until its agent answers.
    async fn start_one(
        &self,
        node: &Node,
        template: &NodeTemplate,
        resources: &[Resource],
        addresses: &Addresses,
        say: super::ProgressReporter<'_>,
    ) -> Result<()> {
        faults::point(&node.name, "launch").await?;
        let hold = holds::get(self.db(), &node.id).await?;
        let hold: Hold = from_json(&hold.map(|row| row.hold).unwrap_or_default(), "hold")?;
        let launch = self.launch(node, template, resources, addresses, hold)?;
        let launching = self.memory.launches.read().await;
        if !nodes::exists(self.db(), &node.id, &[Phase::Stopping, Phase::Evicted]).await? {
            return Err(Kind::Aborted.because("it is being removed"));
        }
        let endpoint = self.fleet.provider.compute.start_node(launch).await?;
        drop(launching);
        if let Some(endpoint) = endpoint {
            let tx = self.begin().await?;
            nodes::set_ssh_endpoint(&tx, &node.id, &endpoint).await?;
            tx.commit().await?;
        }
        self.fleet.provider.compute.await_node(&node.id, say).await
    }

    async fn boot_one(
        &self,
        node: &Node,
        template: &NodeTemplate,
        rendering: &Arc<Rendering>,
    ) -> Result<()> {
        // The agent may be a new one, which has been told nothing.
        self.memory.written.forget(&node.id);
        self.write(node, rendering).await?;

        let agent = self.agent(node)?;
        agent.start_daemon(Daemons::munged()).await?;
        if let Some(startup) = &template.startup {
            run_startup(&agent, startup).await?;
            // It may have installed users' shells.
            agent.apply(rendering.users(node.role)).await?;
        }
        let daemon = match node.role {
            NodeRole::Controller => return start_slurmctld(&agent, rendering).await,
            NodeRole::Login => ssh::daemon(),
            NodeRole::Compute => Daemons::slurmd(node.dynamic),
        };
        if node.dynamic {
            self.await_request_to_boot(node).await?;
        }
        agent.start_daemon(daemon).await
    }

    fn launch(
        &self,
        node: &Node,
        template: &NodeTemplate,
        resources: &[Resource],
        addresses: &Addresses,
        hold: Hold,
    ) -> Result<Launch> {
        let lacks =
            |what: String| Kind::Damaged.because(format!("the cluster has no record of {what}"));
        let mount = |at: &str, name: &ResourceName| {
            let resource = resources.iter().find(|resource| resource.resource_name() == *name);
            let volume =
                self.fleet.storage.volume(resource.ok_or_else(|| lacks(name.to_string()))?)?;
            Ok(VolumeMount { volume, is_share: name.kind.is_share(), at: at.into() })
        };
        let mut volumes: Vec<_> =
            template.mounts.iter().map(|(at, name)| mount(at, name)).collect::<Result<_>>()?;
        if node.role == NodeRole::Controller {
            volumes.push(mount(STATE_FOLDER, &self.controller_state())?);
        }
        let network = resources
            .iter()
            .find(|resource| resource.resource_name().kind == ResourceKind::Network);
        Ok(Launch {
            id: node.id.clone(),
            cluster: self.uid().into(),
            hostname: node.name.clone(),
            network: network.ok_or_else(|| lacks("its network".into()))?.id.clone(),
            address: *addresses.get(&node.name).ok_or_else(|| lacks("this address".into()))?,
            host: node.host.clone(),
            machine: template.machine.clone(),
            image: template.image.clone(),
            patches: template
                .pod
                .iter()
                .map(|it| &it.template)
                .chain(&template.machine.pod)
                .cloned()
                .collect(),
            volumes,
            host_folders: template.host_folders.clone(),
            publish_ssh: template.publish_ssh,
            limits: ResourceLimits {
                disk_mib: hold.claim.amounts().disk_mib,
                cpu_ids: hold.claim.cpu_ids,
                memory_mib: hold.claim.memory_mib,
                gpu_ids: hold
                    .claim
                    .devices
                    .into_iter()
                    .filter(|it| it.is_gpu)
                    .map(|it| it.id)
                    .collect(),
                declared_gpus: template.machine.gpu_count(),
            },
            secret: self.secrets()?.agent.clone(),
        })
    }
}

/// Stops at the first lasting fault. `tell` is given the number that are left.
async fn finish(
    mut work: FuturesUnordered<impl Future<Output = Result<()>>>,
    tell: impl Fn(usize),
) -> Result<()> {
    let mut outcome = Ok(());
    while !work.is_empty() {
        tell(work.len());
        match work.next().await {
            Some(Err(error)) if error.is_transient() => outcome = Err(error),
            other => other.unwrap_or(Ok(()))?,
        }
    }
    outcome
}

/// After what it keeps its accounts in.
pub(super) async fn start_slurmctld(agent: &Agent, rendering: &Rendering) -> Result<()> {
    for daemon in rendering.accounting.iter().cloned().chain([Daemons::slurmctld()]) {
        agent.start_daemon(daemon).await?;
    }
    Ok(())
}

async fn run_startup(agent: &Agent, startup: &Startup) -> Result<()> {
    let files = vec![File::text(STARTUP_SCRIPT, 0o700, startup.script.text())];
    agent.apply(ApplyRequest { files, ..ApplyRequest::default() }).await?;
    let outcome = agent.run_startup(STARTUP_SCRIPT, startup.timeout).await?;
    let said = last_lines("its output ends", &outcome.stdout_text())
        + &last_lines("its errors end", &outcome.stderr_text());
    if outcome.timed_out {
        let limit = humantime::format_duration(startup.timeout);
        let message =
            format!("the startup script timed out after {limit} (`startupScriptTimeout`){said}");
        return Err(Kind::Deadline.because(message));
    }
    match outcome.exit_code {
        0 => Ok(()),
        code => {
            Err(Kind::Precondition
                .because(format!("the startup script exited with code {code}{said}")))
        }
    }
}
