//! The fake agent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::calls::{call, lost};
use super::provider::name_of;
use super::world::{Life, Outage, World, with};
use super::{slurmctld, state_volume};
use crate::agent::CALL_TIMEOUT;
use crate::clock;
use crate::error::{Kind, Result};
use crate::pb::agent::{
    ApplyRequest, Command, Daemon, DaemonStatus, InspectRequest, Inspection, Outcome,
    StatusResponse, file,
};
use crate::pb::muster::NodeLog;
use crate::reconcile::AgentPort;

#[derive(Clone)]
pub struct FakeAgent {
    pub node: String,
    pub epoch: i64,
}

impl FakeAgent {
    /// Has the agent carry out `effect`. A change is refused if its epoch is over.
    pub async fn call<T>(
        &self,
        what: &str,
        is_change: bool,
        effect: impl Fn(&mut World, &str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (Self { node, epoch }, asked) = (self.clone(), Instant::now());
        let number = with(|world| world.life(&node).map(|life| life.number));
        let effect = Arc::new(move |world: &mut World| {
            let life = world.life(&node).filter(|life| Some(life.number) == number);
            let life = life.ok_or_else(|| lost("the connection to the node"))?;
            if is_change && life.highest_epoch > epoch {
                return Err(
                    Kind::Aborted.because("the node has heard from a server at a newer epoch")
                );
            }
            if is_change {
                life.highest_epoch = epoch;
            }
            effect(world, &node)
        });
        // A frozen agent still finds the request in its socket when it thaws.
        let is_silent = |world: &mut World| {
            world.life(&self.node).is_some_and(|it| it.silent_until > clock::now())
        };
        while with(is_silent) {
            if asked.elapsed() > CALL_TIMEOUT {
                with(|world| {
                    if is_change && world.rng.bool() {
                        world
                            .life(&self.node)
                            .unwrap()
                            .backlog
                            .push(Box::new(move |world| drop(effect(world))));
                    }
                });
                return Err(Kind::Unavailable.because("the node's agent does not answer"));
            }
            sleep(Duration::from_secs(1)).await;
        }
        with(|world| thaw(world, &self.node));
        call(format!("{} {what}", name_of(&self.node)), false, |world| effect(world)).await
    }
}

pub fn thaw(world: &mut World, id: &str) {
    let life = world.life(id).filter(|life| life.silent_until <= clock::now());
    life.map(|life| std::mem::take(&mut life.backlog))
        .into_iter()
        .flatten()
        .for_each(|late| late(world));
}

fn life<'a>(world: &'a mut World, id: &str) -> &'a mut Life {
    world.life(id).expect("a living machine")
}

fn status(world: &mut World, id: &str) -> Result<StatusResponse> {
    let Life { daemons, events, digests, .. } = life(world, id);
    let daemons = daemons.values().cloned().collect();
    Ok(StatusResponse {
        protocol: crate::agent::PROTOCOL,
        daemons,
        sessions: 0,
        events: *events,
        digests: digests.clone(),
    })
}

/// What the probe prints on this machine.
pub fn probe(hostname: &str, life: &Life) -> String {
    format!("{hostname} {}\n", if life.has_mounts { "ok" } else { "nothing is mounted at `/home`" })
}

pub fn text_of<'a>(world: &'a World, id: &str, path: &str) -> Option<&'a str> {
    match world.machines.get(id)?.files.get(path)?.kind.as_ref()? {
        file::Kind::Content(bytes) => str::from_utf8(bytes).ok(),
        file::Kind::Block(text) => Some(text),
        file::Kind::Folder(_) => None,
    }
}

/// Brings up a daemon's process, as its first start and the agent's restarts both do.
pub fn run_daemon(world: &mut World, id: &str, name: &str, has_booted: bool) -> Result<()> {
    let mut started = state_volume::before_starting(world, id, name);
    if name == "slurmctld" && started.is_ok() {
        started = slurmctld::start(world, id);
    }
    let life = life(world, id);
    let daemon = life
        .daemons
        .entry(name.into())
        .or_insert(DaemonStatus { name: name.into(), ..Default::default() });
    daemon.running = started.is_ok();
    if started.is_err() {
        (daemon.last_exit_code, daemon.given_up) = (Some(1), true);
        life.raise_event();
    } else if name == "slurmd" {
        life.unreported_slurmd = Some((clock::now(), has_booted));
    }
    started
}

#[async_trait::async_trait]
impl AgentPort for FakeAgent {
    async fn status(&self) -> Result<StatusResponse> {
        self.call("status", false, status).await
    }

    async fn await_event(&self, seen: u64) -> Result<StatusResponse> {
        let unchanged = with(|world| {
            world.life(&self.node).filter(|it| it.events == seen).map(|it| it.changed.clone())
        });
        if let Some(changed) = unchanged {
            changed.notified().await;
        }
        self.call("event", false, status).await
    }

    async fn apply(&self, request: ApplyRequest) -> Result<()> {
        let what = format!("apply {:?}", Vec::from_iter(request.digests.keys()));
        let apply = move |world: &mut World, id: &str| {
            let machine = world.machines.get_mut(id).unwrap();
            let life = machine.life.as_mut().unwrap();
            if request.base_digests.iter().any(|(part, base)| life.digests.get(part) != Some(base))
            {
                return Err(
                    Kind::Unavailable.because("the node has other files than the server thinks")
                );
            }
            machine
                .files
                .extend(request.files.iter().map(|file| (file.path.clone(), file.clone())));
            for folder in &request.exclusive_folders {
                let is_unnamed = |name: &str| !folder.names.iter().any(|it| it == name);
                let prefix = format!("{}/", folder.path);
                machine.files.retain(|path, _| !path.strip_prefix(&prefix).is_some_and(is_unnamed));
            }
            if !request.manifest.is_empty() {
                machine.files.retain(|path, _| {
                    request.manifest.contains(path) || !life.manifest.contains(path)
                });
                life.manifest.clone_from(&request.manifest);
            }
            request.accounts.iter().for_each(|accounts| machine.accounts.clone_from(accounts));
            if let Some(service) = request.name_service.clone() {
                life.directories = service.directories;
                service.table.into_iter().for_each(|table| life.address_table.apply(table));
            }
            life.applied_bytes += prost::Message::encoded_len(&request);
            life.digests.extend(request.digests.clone());
            Ok(())
        };
        self.call(&what, true, apply).await
    }

    async fn start_daemon(&self, daemon: Daemon) -> Result<()> {
        let what = format!("start {}", daemon.name);
        let start =
            move |world: &mut World, id: &str| match life(world, id).daemons.get(&daemon.name) {
                Some(known) if known.given_up && daemon.ready.is_some() => {
                    Err(Kind::Precondition.because(format!("{} exited with code 1", daemon.name)))
                }
                Some(_) => Ok(()),
                None => run_daemon(world, id, &daemon.name, !daemon.first_arguments.is_empty()),
            };
        self.call(&what, true, start).await
    }

    async fn stop_daemon(&self, name: &str) -> Result<()> {
        let (what, name) = (format!("stop {name}"), name.to_owned());
        let stop = move |world: &mut World, id: &str| {
            if life(world, id).daemons.remove(&name).is_some_and(|it| it.running)
                && name == "slurmctld"
            {
                world.slurms.get_mut(&world.machines[id].cluster).unwrap().stop();
            }
            Ok(())
        };
        self.call(&what, true, stop).await
    }

    async fn run_startup(&self, path: &str, _: Duration) -> Result<Outcome> {
        let path = path.to_owned();
        let run = move |world: &mut World, id: &str| {
            let fails = world.suffers(Outage::StartupScripts)
                || text_of(world, id, &path).is_none_or(|it| it.contains("exit 1"));
            Ok(Outcome {
                exit_code: *life(world, id).startup_code.get_or_insert(fails.into()),
                ..Outcome::default()
            })
        };
        let outcome = self.call("startup", true, run).await;
        sleep(Duration::from_millis(with(|world| world.rng.u64(..3000)))).await;
        outcome
    }

    /// The only commands that the reconciler runs are probes, health checks and trials of scripts.
    async fn run(&self, command: Command, _: Duration) -> Result<Outcome> {
        let is_check = command.command.iter().any(|word| word.starts_with("MUSTER_CHECK="));
        let run = move |world: &mut World, id: &str| {
            if is_check && world.broken_hosts.contains(&world.machines[id].host) {
                return Ok(Outcome {
                    exit_code: 1,
                    stdout: "a GPU is lost".into(),
                    ..Outcome::default()
                });
            }
            let hostname = world.machines[id].hostname.clone();
            Ok(Outcome { stdout: probe(&hostname, life(world, id)).into(), ..Outcome::default() })
        };
        self.call("run", true, run).await
    }

    async fn inspect(&self, _: InspectRequest) -> Result<Inspection> {
        let inspect = |world: &mut World, _: &str| {
            let full = world.suffers(Outage::FullDisks).then(|| "the disk at `/` is full".into());
            Ok(Inspection { problems: Vec::from_iter(full), ..Inspection::default() })
        };
        self.call("inspect", false, inspect).await
    }

    async fn read_logs(&self, _: &str, _: u32) -> Result<Vec<NodeLog>> {
        self.call("logs", false, |_, _| Ok(Vec::new())).await
    }
}
