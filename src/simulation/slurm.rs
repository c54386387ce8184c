//! Slurm's commands, as they act on the model of slurmctld.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::agent::{FakeAgent, probe};
use super::calls::lost;
use super::invariants;
use super::slurmctld::{
    self, Base, MISSPELT_SETTING, Power, SlurmJob, Slurmctld, advance, set_partition,
};
use super::state_volume::{self, release_in};
use super::world::{self, Outage, World, with};
use crate::clock;
use crate::cluster::accounts::{Accounts, DEFAULT_ACCOUNT, Entity};
use crate::error::{Kind, Result};
use crate::pb::agent::Outcome;
use crate::reconcile::{AgentPort, Connector, SlurmPort};
use crate::slurm::{
    AccountChange, IS_DEFAULT, Overview, QueuedJob, Reservation, ShownSettings, SlurmChange,
    SlurmdStarts, Version,
};

pub struct FakeConnector;

impl Connector for FakeConnector {
    fn agent(&self, node: &str, _: &str, epoch: i64) -> Arc<dyn AgentPort> {
        Arc::new(FakeAgent { node: node.into(), epoch })
    }

    fn slurm(&self, node: &str, _: &str, epoch: i64) -> Arc<dyn SlurmPort> {
        Arc::new(FakeSlurm(FakeAgent { node: node.into(), epoch }))
    }

    fn forget(&self, _: &str) {}
}

struct FakeSlurm(FakeAgent);

impl FakeSlurm {
    async fn command<T>(
        &self,
        what: &str,
        effect: impl Fn(&mut World, &str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let run = move |world: &mut World, id: &str| {
            let cluster = world.machines[id].cluster.clone();
            if world.slurms.get(&cluster).is_none_or(|slurm| slurm.machine.is_none()) {
                return Err(Kind::Unavailable.because("Unable to contact slurm controller"));
            }
            advance(world, &cluster);
            effect(world, &cluster).inspect(|_| advance(world, &cluster))
        };
        self.0.call(what, true, run).await
    }

    /// This needs slurmdbd, and no slurmctld.
    async fn sacctmgr<T>(
        &self,
        what: &str,
        effect: impl Fn(&mut Slurmctld) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let run = move |world: &mut World, id: &str| match world.life(id).unwrap().runs("slurmdbd")
        {
            true => effect(world.slurms.get_mut(&world.machines[id].cluster).unwrap()),
            false => Err(Kind::Unavailable.because("Connection refused")),
        };
        self.0.call(&format!("sacctmgr {what}"), true, run).await
    }

    async fn read<T>(
        &self,
        what: &str,
        look: impl Fn(&Slurmctld) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        self.command(what, move |world, cluster| Ok(look(&world.slurms[cluster]))).await
    }
}

pub fn change(world: &mut World, cluster: &str, change: &SlurmChange) -> Result<()> {
    use SlurmChange::*;
    if let Fail { nodes, .. } | PutToSleep(nodes) | Vacate(nodes) = change {
        invariants::before_failing(world, cluster, nodes);
        world
            .slurms
            .get_mut(cluster)
            .unwrap()
            .requeue(|_, job| job.nodes.iter().any(|it| nodes.contains(it)));
    }
    let conf = slurmctld::conf_on(world, world.slurms[cluster].machine.as_ref().unwrap());
    let slurm = world.slurms.get_mut(cluster).unwrap();
    let refuse = |why: &str| Err(Kind::Precondition.because(why));
    match change {
        Drain { nodes, .. }
        | Fail { nodes, .. }
        | Undrain(nodes)
        | Reopen(nodes)
        | PutToSleep(nodes)
        | Vacate(nodes) => {
            let mut outcome = Ok(());
            for name in nodes {
                let Some(node) = slurm.nodes.get_mut(name) else {
                    return refuse("Invalid node name specified");
                };
                match change {
                    Drain { reason, .. } => (node.is_drained, node.reason) = (true, reason.clone()),
                    Fail { reason, .. } if node.base != Base::Future => {
                        (node.base, node.reason) = (Base::Down, reason.clone())
                    }
                    Undrain(_) | Reopen(_)
                        if node.is_drained
                            && (node.base != Base::Down || matches!(change, Undrain(_))) =>
                    {
                        node.is_drained = false;
                        if node.base != Base::Down {
                            node.reason.clear();
                        }
                    }
                    Reopen(_) if node.base == Base::Down => {
                        (node.base, node.is_drained, node.reason) = (Base::Up, false, String::new())
                    }
                    Reopen(_) => outcome = refuse("Invalid node state specified"),
                    PutToSleep(_) => {
                        (node.base, node.power, node.is_drained, node.reason) =
                            (Base::Up, Power::Off, false, String::new())
                    }
                    Vacate(_) => {
                        (node.base, node.is_drained, node.reason) =
                            (Base::Future, false, String::new())
                    }
                    _ => {}
                }
            }
            return outcome;
        }
        SetPartition { id, exists, .. } if slurm.partitions.contains_key(id) != *exists => {
            return if *exists { refuse("Invalid partition name specified") } else { Ok(()) };
        }
        SetPartition { id, settings, .. } => {
            let settings = settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            set_partition(slurm.partitions.entry(id.clone()).or_default(), settings);
        }
        DeletePartition(id) if slurm.jobs.values().any(|job| job.partition == *id) => {
            return refuse("Partition is in use");
        }
        DeletePartition(id) => drop(slurm.partitions.remove(id)),
        MoveReservation { name, nodes } => {
            slurm
                .reservations
                .iter_mut()
                .filter(|(it, _)| it.name == *name)
                .for_each(|(it, _)| it.nodes.clone_from(nodes));
        }
        ReserveForMaintenance { name, .. }
            if slurm.reservations.iter().any(|(it, _)| it.name == *name) =>
        {
            return refuse("Duplicate reservation name");
        }
        ReserveForMaintenance { name, nodes, start_time, end_time } => {
            let reservation = Reservation { name: name.clone(), nodes: nodes.clone() };
            slurm.reservations.push((reservation, *start_time..*end_time));
        }
        DeleteReservation(name) => slurm.reservations.retain(|(it, _)| it.name != *name),
        Terminate(_) => {}
        Reconfigure => slurm.read_conf(&conf),
        Requeue(ids) => slurm.requeue(|id, _| ids.contains(&id.to_string())),
        ClearRequeueDelay(id) => slurm
            .jobs
            .get_mut(&id.parse().unwrap())
            .into_iter()
            .for_each(|job| job.eligible_time = 0),
        CancelJobs(ids) => slurm.jobs.retain(|id, _| !ids.contains(&id.to_string())),
        CancelJobsIn { nodes, .. } if nodes.is_empty() => {
            slurm.jobs.retain(|_, job| !job.is_users())
        }
        CancelJobsIn { nodes, .. } => slurm
            .jobs
            .retain(|_, job| job.is_users() || !job.nodes.iter().any(|it| nodes.contains(it))),
        SetAddress { .. } | ReleaseHeld(_) => {}
    }
    Ok(())
}

/// Cancels a job when its `srun` is hung up on.
struct Srun(String, u32);

impl Drop for Srun {
    fn drop(&mut self) {
        if world::exists() {
            with(|world| world.slurms.get_mut(&self.0).map(|slurm| slurm.jobs.remove(&self.1)));
        }
    }
}

#[async_trait::async_trait]
impl SlurmPort for FakeSlurm {
    async fn overview(&self) -> Result<Overview> {
        self.read("sinfo", |slurm| {
            let state =
                |(name, node): (&String, _)| Some((name.clone(), slurm.state_of(name, node)?));
            let mut overview = Overview {
                nodes: slurm.nodes.iter().filter_map(state).collect(),
                partitions: slurm.partitions.clone(),
            };
            overview
                .partitions
                .values_mut()
                .for_each(|it| it.nodes.retain(|name| overview.nodes.contains_key(name)));
            overview
        })
        .await
    }

    async fn jobs(&self) -> Result<Vec<QueuedJob>> {
        let describe = |(id, job): (&u32, &SlurmJob)| QueuedJob {
            id: id.to_string(),
            state: match (&job.run, job.nodes.is_empty()) {
                (Some(_), _) => "RUNNING".into(),
                (None, false) => "CONFIGURING".into(),
                (None, true) => "PENDING".into(),
            },
            partitions: vec![job.partition.clone()],
            nodes: job.nodes.clone(),
            required_nodes: job.required.clone(),
            fewest_nodes: job.width as u32,
            anchor: (!job.is_users()).then(|| "controller".into()),
            account: job.account.clone(),
            end_time: (!job.nodes.is_empty()).then(|| {
                clock::after(job.run.as_ref().map_or(clock::now(), |it| it.0), job.duration)
            }),
            ..QueuedJob::default()
        };
        self.read("squeue", move |slurm| slurm.jobs.iter().map(describe).collect()).await
    }

    async fn reservations(&self) -> Result<Vec<Reservation>> {
        self.read("show reservations", |slurm| {
            slurm.reservations.iter().map(|it| it.0.clone()).collect()
        })
        .await
    }

    async fn slurmd_starts_of_sleepers(&self, nodes: &[String]) -> Result<SlurmdStarts> {
        let names = nodes.to_vec();
        self.read("show nodes", move |slurm| {
            let sleepers = slurm
                .nodes
                .iter()
                .filter(|(name, node)| names.contains(name) && node.power != Power::On);
            sleepers
                .filter_map(|(name, node)| {
                    Some((name.clone(), (node.slurmd_start? / 1_000_000).to_string()))
                })
                .collect()
        })
        .await
    }

    async fn version(&self, _: &str) -> Result<Version> {
        self.0.call("version", true, |world, id| Ok(release_in(&world.machines[id].image))).await
    }

    async fn copy_state(&self) -> Result<()> {
        self.0.call("copy state", true, state_volume::copy).await
    }

    async fn try_slurmctld(&self) -> Result<()> {
        self.0.call("try slurmctld", true, state_volume::try_slurmctld).await
    }

    async fn accounts(&self) -> Result<Accounts> {
        self.sacctmgr("show", |slurm| Ok(slurm.volume.database.accounts.clone())).await
    }

    async fn change_account(&self, change: &AccountChange) -> Result<()> {
        let (what, change) = (format!("{change:?}"), change.clone());
        let apply = move |slurm: &mut Slurmctld| match &change {
            AccountChange::Remove(Entity::Account(name))
                if slurm.jobs.values().any(|it| it.account == *name && it.run.is_some()) =>
            {
                Err(Kind::Precondition.because("Job(s) active, cancel job(s) before remove"))
            }
            change => slurm.volume.database.change(change),
        };
        self.sacctmgr(&what, apply).await
    }

    async fn change(&self, wanted: &SlurmChange) -> Result<()> {
        let (what, wanted) = (format!("{wanted:?}"), wanted.clone());
        self.command(&what, move |world, cluster| change(world, cluster, &wanted)).await
    }

    async fn check_syntax(&self, conf: &str) -> Result<Vec<String>> {
        let refusal = conf
            .contains(MISSPELT_SETTING)
            .then(|| Kind::Precondition.because("Slurm refuses the new settings"));
        self.0
            .call("check settings", true, move |_, _| refusal.clone().map_or(Ok(vec![]), Err))
            .await
    }

    async fn settings(&self) -> Result<ShownSettings> {
        let show = |slurm: &Slurmctld| {
            let defaults = slurm.partitions.iter().filter(|(_, partition)| partition.is_default);
            let partitions =
                defaults.map(|(id, _)| (id.clone(), [("Default".into(), "YES".into())].into()));
            ShownSettings { partitions: partitions.collect(), ..ShownSettings::default() }
        };
        self.read("show config", show).await
    }

    async fn qos_names(&self) -> Result<Vec<String>> {
        self.sacctmgr("show qos", |slurm| Ok(Vec::from_iter(slurm.volume.database.qos_names())))
            .await
    }

    async fn job_count(&self) -> Result<usize> {
        let count = |world: &mut World, cluster: &str| {
            let backlog = if world.suffers(Outage::FullQueue) { 10_000 } else { 0 };
            Ok(world.slurms[cluster].jobs.len() + backlog)
        };
        self.command("squeue --array", count).await
    }

    async fn run_on_each(
        &self,
        nodes: &[String],
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Outcome> {
        if with(|world| world.suffers(Outage::FullQueue)) {
            let stderr = "srun: error: Slurm job queue full, sleeping and retrying.".into();
            return Ok(Outcome { exit_code: 137, stderr, ..Outcome::default() });
        }
        let job = SlurmJob {
            width: nodes.len(),
            required: nodes.to_vec(),
            duration: Duration::from_millis(100),
            ..Default::default()
        };
        let submit = move |world: &mut World, cluster: &str| {
            let slurm = world.slurms.get_mut(cluster).unwrap();
            // A request that is repeated is still one `srun`.
            let same = slurm
                .jobs
                .iter()
                .find(|(_, it)| !it.is_users() && it.required == job.required)
                .map(|it| *it.0);
            Ok((cluster.to_owned(), same.unwrap_or_else(|| slurm.submit(job.clone()))))
        };
        let (cluster, id) = self.command("srun", submit).await?;
        let (srun, began) = (Srun(cluster, id), Instant::now());
        let lives =
            |world: &mut World| {
                Vec::from_iter(nodes.iter().map(|it| {
                    world.life_of(&srun.0, it).map(|life| (life.number, probe(it, life)))
                }))
            };
        let before = with(lives);
        loop {
            sleep((began.elapsed() / 4).max(Duration::from_millis(100))).await;
            let job: Result<_> = with(|world| {
                advance(world, &srun.0);
                world.life(&self.0.node).ok_or_else(|| lost("the connection to the node"))?;
                Ok(world.slurms[&srun.0].jobs.get(&id).cloned())
            });
            let failure =
                |said: &str| Outcome { exit_code: 1, stderr: said.into(), ..Outcome::default() };
            return Ok(match job? {
                None if with(lives) != before || before.contains(&None) => failure("Node failure"),
                None => Outcome {
                    stdout: String::from_iter(before.into_iter().flatten().map(|it| it.1)).into(),
                    ..Outcome::default()
                },
                Some(job) if job.nodes.is_empty() && task[0].starts_with("--immediate") => {
                    failure("Unable to allocate resources")
                }
                Some(_) if began.elapsed() > limit => Outcome { timed_out: true, ..failure("") },
                Some(_) => continue,
            });
        }
    }

    async fn test_submission(&self) -> Result<()> {
        self.read("sbatch --test-only", |_| ()).await
    }

    async fn enrol(&self, _: &str, users: &[String]) -> Result<()> {
        let users = users.to_vec();
        let enrol = move |slurm: &mut Slurmctld| {
            let accounts = &mut slurm.volume.database.accounts;
            for user in &users {
                if !accounts
                    .keys()
                    .any(|it| matches!(it, Entity::Member { user: name, .. } if name == user))
                {
                    let member =
                        Entity::Member { account: DEFAULT_ACCOUNT.into(), user: user.clone() };
                    accounts.insert(member, [(IS_DEFAULT.into(), "yes".into())].into());
                }
            }
            Ok(())
        };
        self.sacctmgr("add users", enrol).await
    }

    async fn set_administrator(&self, _: &str, _: bool) -> Result<()> {
        self.read("sacctmgr modify", |_| ()).await
    }
}
