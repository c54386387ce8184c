//! Users make random requests while faults land. Then the faults stop, and everything must converge.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::calls::kill_server;
use super::server::{Environment, Server, Simulation, Summary, admin, name};
use super::slurmctld::SlurmJob;
use super::specs::{RESERVED, Spec};
use super::state_volume::BAD_NODES;
use super::world::with;
use super::{faults, invariants, setting, slurm, upkeep};
use crate::clock;
use crate::cluster::accounts::Entity;
use crate::cluster::user::User;
use crate::pb::muster::cluster_health::{Problem, State};
use crate::reconcile::Records;
use crate::slurm::{PartitionState, SlurmChange};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const CLUSTERS: [&str; 2] = ["a", "b"];
/// How many requests and faults one scenario has.
const TURNS: u32 = 120;

/// What the users of one cluster have asked for, and what they may therefore expect.
#[derive(Default)]
struct Expectation {
    /// Whether images, accounts, fences and windows come into it. Nodes then move without an order.
    has_upkeep: bool,
    uid: String,
    /// The specs that were asked for. One of them is in force.
    specs: Vec<Spec>,
    /// The static nodes' names when the cluster was last settled, unless an order has come since.
    names: Option<BTreeSet<String>>,
    drained: BTreeSet<String>,
    /// A partition that an operator closed, and how often slurmctld had crashed by then.
    closed_partition: Option<u32>,
}

impl Expectation {
    fn edit(&self, spec: &mut Spec, rng: &mut fastrand::Rng) {
        if self.has_upkeep && rng.bool() { spec.edit_for_upkeep(rng) } else { spec.edit(rng) }
    }

    fn spec_in_force(&self, id: &str, records: &Records) -> Option<Spec> {
        let is_it = |spec: &&Spec| {
            let (wanted, sent) = (spec.message(id).0, records.row.sent());
            (wanted.orchestrator, wanted.labels) == (sent.orchestrator, sent.labels)
        };
        self.specs.iter().rfind(is_it).cloned()
    }
}

fn scenario(seed: u64) -> Summary {
    let mut rng = fastrand::Rng::with_seed(seed);
    let environment = Environment {
        hosts: rng.u32(2..5),
        cpus_per_host: rng.u32(6..20),
        is_remote: rng.bool(),
        has_replicas: rng.bool(),
    };
    let has_upkeep = rng.bool();
    let reservation =
        json!({"project": "p", "zone": "lab-a", "machine_type": "n2-standard-2", "count": 2});
    let more =
        if has_upkeep { json!({"reservations": {RESERVED: reservation}}) } else { json!({}) };
    let mut simulation = Simulation::configured(seed, &environment, more);
    with(|world| world.fault_odds = rng.choice([6, 12, 30, 120]).unwrap());
    let (mut expected, mut turns) = (
        BTreeMap::from(CLUSTERS.map(|id| (id, Expectation { has_upkeep, ..Default::default() }))),
        0..TURNS,
    );
    let mut play = async |server: &mut Server| {
        while turns.next().is_some() && with(|world| world.violation.is_none()) {
            let longest = rng.choice([30, 300, 3000, 20_000]).unwrap();
            sleep(Duration::from_millis(rng.u64(..longest))).await;
            let id = CLUSTERS[usize::from(rng.u8(..4) == 0)];
            take_turn(server, &mut rng, id, expected.get_mut(id).unwrap()).await;
        }
        with(faults::stop);
        if has_upkeep {
            upkeep::end(server).await;
        }
        server.await_operations().await;
        for (id, expected) in &expected {
            converge(server, id, expected).await;
        }
        delete_all(server).await;
    };
    while simulation.live(&mut play).is_none() {}
    simulation.finish()
}

async fn take_turn(
    server: &mut Server,
    rng: &mut fastrand::Rng,
    id: &str,
    expected: &mut Expectation,
) {
    let Some(records) = server.records(id).await else {
        let mut spec = Spec::with_nodes(rng.u32(1..4));
        (0..rng.u8(..3)).for_each(|_| expected.edit(&mut spec, rng));
        with(|world| world.trace(format_args!("USER creates {id}: {spec:?}")));
        *expected = Expectation {
            specs: vec![spec.clone()],
            has_upkeep: expected.has_upkeep,
            ..Default::default()
        };
        return drop(server.create(id, &spec).await);
    };
    expected.uid.clone_from(&records.row.uid);
    check_names(&records, expected);
    let node = rng.choice(&records.nodes).cloned().unwrap_or_default();
    let (control, cluster, turn) = (server.control.clone(), name(id), rng.u8(..100));
    let say = |what: &str| {
        with(|world| world.trace(format_args!("USER {what} (cluster {id}, node {})", node.name)))
    };
    match turn {
        0..12 if expected.has_upkeep => upkeep::take_turn(server, rng).await,
        0..32 => with(faults::strike),
        32..34 => {
            with(|world| world.count_fault("server killed", ""));
            kill_server::<()>().await;
        }
        34..37 if server.has_replicas => {
            with(|world| world.count_fault("leader deposed", ""));
            server.be_deposed().await;
        }
        // The undoing of a create destroys the cluster, with whatever runs there.
        34..55 if !records.row.kept => {}
        34..55 => submit_job(rng, &records),
        55..70 if records.row.operation.is_none() => {
            let mut spec = expected.spec_in_force(id, &records).unwrap();
            (0..rng.u8(1..4)).for_each(|_| expected.edit(&mut spec, rng));
            say(&format!("updates to {spec:?}"));
            expected.specs.push(spec.clone());
            (expected.names, expected.drained) = Default::default();
            let _ = server.update(id, &spec).await;
        }
        55..59 => {
            say("cancels");
            tokio::spawn(
                async move { control.engine.cancel(&records.row.operation.unwrap()).await },
            );
        }
        70..71 => {
            say("deletes");
            let _ = server.delete(id).await;
        }
        71..77 => {
            let user = format!("user{}", rng.u8(..3));
            say(&format!("adds or deletes {user}"));
            tokio::spawn(async move {
                if control.delete_user(&user).await.is_err() {
                    let _ = control.edit_user(&user, |_| Ok(User::named(&user))).await;
                }
            });
        }
        77..82 => {
            let at_once = rng.bool();
            say(&format!("replaces the node, at once: {at_once}"));
            expected.names = None;
            expected.drained.remove(&node.name);
            with(|world| world.life(&node.id).map(|life| life.is_doomed |= at_once));
            let replace =
                async move { control.replace_node(&admin(), &cluster, &node.name, at_once).await };
            let _ = tokio::time::timeout(Duration::from_secs(1), replace).await;
        }
        82..88
            if node.role == NodeRole::Compute && node.phase == Phase::Serving && !node.retired =>
        {
            let resumes = expected.drained.remove(&node.name);
            say(if resumes { "resumes the node" } else { "drains the node" });
            if resumes {
                let _ = control.resume_node(&admin(), &cluster, &node.name).await;
            } else if control.drain_node(&admin(), &cluster, &node.name, "operator's").await.is_ok()
                && is_settled(&records)
                && !node.dynamic
                && !expected.has_upkeep
            {
                expected.drained.insert(node.name);
            }
        }
        88..90 => with(|world| {
            let settings = [("State".into(), "DOWN".into())].into();
            let close = SlurmChange::SetPartition { id: "n".into(), settings, exists: true };
            let crashes = world
                .slurms
                .get(&expected.uid)
                .filter(|it| it.machine.is_some())
                .map(|it| it.crashes);
            let is_musters = !records.state.closed_partitions.is_empty()
                || records.row.operation.is_some()
                || !is_settled(&records);
            if crashes.is_some()
                && !is_musters
                && slurm::change(world, &expected.uid, &close).is_ok()
            {
                world.trace(format_args!("USER closes partition n of {id}"));
                expected.closed_partition = crashes;
            }
        }),
        90..95 => check_health(server, id, &records.nodes).await,
        _ => check_obstacles(server, id, &records).await,
    }
}

fn submit_job(rng: &mut fastrand::Rng, records: &Records) {
    with(|world| {
        let Some(slurm) = world.slurms.get_mut(&records.row.uid).filter(|it| it.machine.is_some())
        else {
            return;
        };
        let open = slurm.partitions.iter().filter(|(_, it)| it.state.takes_jobs());
        let Some(partition) = rng.choice(Vec::from_iter(open.map(|it| it.0.clone()))) else {
            return;
        };
        let duration = Duration::from_secs(rng.u64(1..90));
        let accounts = slurm.volume.database.accounts.keys().filter_map(|it| match it {
            Entity::Account(name) => Some(name.clone()),
            _ => None,
        });
        slurm.submit(SlurmJob {
            account: rng.choice(Vec::from_iter(accounts)).unwrap_or_default(),
            partition,
            width: rng.usize(1..3),
            duration,
            ..Default::default()
        });
    });
}

fn is_settled(records: &Records) -> bool {
    let row = &records.row;
    row.kept && row.operation.is_none() && row.degraded.is_none() && !row.unsettled
}

/// A dead node comes back under its name.
fn check_names(records: &Records, expected: &mut Expectation) {
    if !is_settled(records)
        || expected.has_upkeep
        || records.nodes.iter().any(|node| node.retired || !node.phase.has_served())
    {
        return;
    }
    let names = BTreeSet::from_iter(
        records.nodes.iter().filter(|it| !it.dynamic).map(|it| it.name.clone()),
    );
    let before = expected.names.get_or_insert(names.clone());
    with(|world| {
        world.require(*before == names, || format!("the nodes were {before:?}, and are {names:?}"))
    });
}

/// Nothing is reported healthy that was broken all through the call.
async fn check_health(server: &Server, id: &str, nodes: &[Node]) {
    let began = clock::now();
    let look = || {
        with(|world| {
            Vec::from_iter(
                nodes
                    .iter()
                    .map(|node| world.life(&node.id).map(|it| (it.number, it.silent_until))),
            )
        })
    };
    let before = look();
    let is_healthy = server.health(id).await.is_ok_and(|health| health.state() == State::Healthy);
    let is_still_there =
        async |node: &Node| server.records(id).await.is_some_and(|it| it.nodes.contains(node));
    for ((node, before), after) in nodes.iter().zip(before).zip(look()) {
        let is_broken =
            before == after && after.is_none_or(|(_, until)| until > clock::now().max(began));
        if is_healthy && is_broken && node.phase.has_served() && is_still_there(node).await {
            with(|world| {
                world.require(false, || {
                    format!("{id} is reported healthy, and {} is not", node.name)
                })
            });
        }
    }
}

/// If something kept every new job from running all through the call, health names a cause.
async fn check_obstacles(server: &Server, id: &str, records: &Records) {
    let look = || with(|world| invariants::obstacle(world, records));
    let (before, Ok(health)) = (look(), server.health(id).await) else { return };
    let is_unchanged = server.records(id).await.is_some_and(|it| it.row == records.row);
    if let Some(cause) = before.filter(|_| is_settled(records) && is_unchanged && look() == before)
    {
        let is_named = |it: &Problem| {
            it.description.contains(cause)
                || it.description.contains("answer")
                || it.description.contains("cannot be read")
        };
        let holds = health.state() == State::Unavailable || health.problems.iter().any(is_named);
        with(|world| {
            world.require(holds, || format!("health hides that in {id} {cause}: {health:?}"))
        });
    }
}

/// Whatever happened, the cluster comes back to its spec, and operators' changes have stayed.
async fn converge(server: &Server, id: &str, expected: &Expectation) {
    let Some(records) = server.records(id).await.filter(|it| it.row.kept) else { return };
    let uid = &records.row.uid;
    // Jobs that can never start would hold an update up until its timeout.
    with(|world| {
        world.slurms.get_mut(uid).map(|slurm| slurm.jobs.retain(|_, job| job.run.is_some()))
    });
    if records.row.degraded.is_some() {
        with(|world| world.trace(format_args!("USER mends {id}")));
        let _ = server.update(id, &expected.spec_in_force(id, &records).unwrap()).await;
        server.await_operations().await;
    }
    let spec = expected.spec_in_force(id, &records).unwrap();
    // A script that always fails can be in force if no node had to run it at the time.
    let can_work = spec.nodesets.values().all(|nodeset| nodeset.script != "exit 1")
        && spec.image != Some(BAD_NODES);
    let divergence = async || {
        let (records, health) = (server.records(id).await?, server.health(id).await.unwrap());
        let lacks_room = health.problems.iter().any(|it| it.description.contains("would fit"));
        if !can_work
            || (lacks_room && records.controller().is_none())
            || records.row.degraded.is_some()
        {
            return None;
        }
        let is_operators = |problem: &str| problem.contains("operator's");
        // Whatever is wrong with the nodes themselves is a problem of its own.
        let is_expected = |it: &str| is_operators(it) || it.contains(invariants::NO_NODE);
        let problem =
            health.problems.iter().find(|it| !is_expected(&it.description) && !lacks_room);
        let is_spared = health.problems.iter().any(|it| {
            it.subject != "cluster"
                && !it.subject.starts_with("partition")
                && is_operators(&it.description)
        });
        let unsettled = (records.row.unsettled && !lacks_room && !is_spared)
            .then(|| "it is not settled".into());
        let found = with(|world| invariants::divergence(world, &records));
        found
            .or(problem.map(|it| format!("{}: {}", it.subject, it.description)))
            .or(unsettled)
            .map(|it| format!("in {id}, {it}"))
    };
    server.await_no(divergence).await;

    with(|world| {
        let Some(slurm) = world.slurms.get(uid).filter(|it| it.machine.is_some()) else { return };
        let is_open = |name: &&String| {
            slurm
                .nodes
                .get(*name)
                .is_some_and(|node| slurm.state_of(name, node).is_some() && !node.is_drained)
        };
        let undrained = expected.drained.iter().find(is_open).cloned();
        // Slurm forgets a closed partition in a crash, and Muster may not have seen it by then.
        let is_reopened = expected.closed_partition == Some(slurm.crashes)
            && slurm.partitions.get("n").is_some_and(|it| it.state == PartitionState::Up);
        world.require(undrained.is_none(), || {
            format!("the operator's drain of {undrained:?} is gone")
        });
        world.require(!is_reopened, || {
            format!("the partition that an operator closed in {id} is open")
        });
    });
}

async fn delete_all(server: &Server) {
    for id in CLUSTERS {
        let _ = server.delete(id).await;
    }
    server.await_operations().await;
    with(invariants::nothing_is_left);
}

#[derive(Default)]
struct Tally {
    scenarios: u64,
    faults: BTreeMap<&'static str, u64>,
    digest: DefaultHasher,
}

/// Runs the scenarios of seeds `first`, `first + 1` and so on, until so many faults have landed.
fn campaign(faults: u64, first: u64, threads: usize) -> Result<Tally, String> {
    // Summaries are added up in the order of their seeds, so threads do not change the digest.
    let (next, shared) = (Mutex::new(first..), Mutex::new((Ok(Tally::default()), BTreeMap::new())));
    let is_open = |tally: &Tally| tally.faults.values().sum::<u64>() < faults;
    let work = || {
        while shared.lock().unwrap().0.as_ref().is_ok_and(is_open) {
            let seed = next.lock().unwrap().next().unwrap();
            let panicked = |_| Summary {
                violation: Some("the simulation panicked".into()),
                ..Summary::default()
            };
            let summary = std::panic::catch_unwind(|| scenario(seed)).unwrap_or_else(panicked);
            let (outcome, summaries) = &mut *shared.lock().unwrap();
            summaries.insert(seed, summary);
            while let Some(tally) = outcome.as_mut().ok().filter(|tally| is_open(tally))
                && let Some(summary) = summaries.remove(&(first + tally.scenarios))
            {
                summary
                    .faults
                    .iter()
                    .for_each(|(kind, count)| *tally.faults.entry(kind).or_default() += count);
                if let Some(violation) = summary.violation {
                    let (seed, landed) =
                        (first + tally.scenarios, tally.faults.values().sum::<u64>());
                    *outcome = Err(format!(
                        "{violation}\nThat was after {landed} faults. To replay it: scripts/simulate 1 {seed}"
                    ));
                    break;
                }
                tally.scenarios += 1;
                tally.digest.write_u64(summary.digest);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| {
            drop(std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work))
        })
    });
    shared.into_inner().unwrap().0
}

/// `scripts/simulate` runs this with more faults.
#[test]
fn every_invariant_holds_through_random_faults() {
    let (faults, seed) =
        (setting("MUSTER_SIMULATION_FAULTS", 1500), setting("MUSTER_SIMULATION_SEED", 1));
    if std::env::var_os("MUSTER_SIMULATION_TRACE").is_some() {
        tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false).init();
    }
    println!("seed {seed}");
    let threads =
        if faults == 1 { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
    let tally = campaign(faults, seed, threads).unwrap_or_else(|failure| panic!("{failure}"));
    tally.faults.iter().for_each(|(kind, count)| println!("{count:>9} {kind}"));
    println!("{:>9} faults in {} scenarios", tally.faults.values().sum::<u64>(), tally.scenarios);
    println!("digest {:016x}", tally.digest.finish());
}

#[test]
fn the_same_seed_gives_the_same_trace_and_another_seed_another() {
    let digest = |seed, threads| campaign(150, seed, threads).unwrap().digest.finish();
    let first = digest(1, 1);
    assert_eq!(digest(1, 2), first);
    assert_ne!(digest(2, 1), first);
}
