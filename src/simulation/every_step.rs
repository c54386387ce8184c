//! Breaks every step of every plan, in every way, with a job running. The steps come from a run of
//! the plan, so a new step is covered without a change here.

use std::time::Duration;

use super::invariants;
use super::server::{Environment, Server, Simulation};
use super::slurmctld::SlurmJob;
use super::specs::{Nodeset, Spec};
use super::state_volume::{BAD_NODES, BAD_SLURMCTLD};
use super::world::with;
use crate::error::{Kind, Result};
use crate::operation::{Action, Operation, Step, Verb};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Harm {
    Fail,
    Cancel,
    Kill,
    /// The step fails, and the server dies as it begins to undo it.
    KillInUndo,
    Delete,
}

/// Between these two, something of every kind is added, changed and removed.
fn before() -> Spec {
    let mut spec = Spec { has_bucket: true, ..Spec::with_nodes(2) };
    spec.nodesets.insert("old", Nodeset { count: 1, script: "true", ..Default::default() });
    spec
}

fn after() -> Spec {
    let mut spec = Spec { prolog: 1, logins: 2, ..Spec::with_nodes(1) };
    spec.nodesets
        .insert("new", Nodeset { count: 1, dynamic_count: 1, script: "true", is_large: true });
    spec
}

/// A verb, with the spec from before it and the one that an update asks for.
type Change = (Verb, [Spec; 2]);

async fn begin(server: &Server, (verb, [before, after]): &Change) -> Result<Operation> {
    match verb {
        Verb::Create => server.create("c", before).await,
        Verb::Update => server.update("c", after).await,
        Verb::Delete => server.delete("c").await,
    }
}

/// Runs the plan with one harm at one point, and checks how it ends. Returns its steps.
fn trial(change: &Change, harm: Option<(Harm, &Step, &str)>) -> Vec<Step> {
    let environment =
        Environment { hosts: 2, cpus_per_host: 16, is_remote: false, has_replicas: false };
    let (mut simulation, mut name) = (Simulation::new(1, &environment), None);
    let mut play = async |server: &mut Server| {
        if name.is_none() {
            if change.0 != Verb::Create {
                create_with_a_job(server, &change.1[0]).await;
            }
            harm.iter().for_each(|(harm, step, moment)| arm(*harm, step, moment));
            name = Some(begin(server, change).await.unwrap().record.name);
        }
        let name = name.as_ref().unwrap();
        if let Some((harm @ (Harm::Cancel | Harm::Delete), step, _)) = harm
            && with(|world| !world.armed.is_empty())
        {
            server.await_no(async || with(|world| world.armed.keys().next().cloned())).await;
            if harm == Harm::Delete {
                server.delete("c").await.unwrap();
            } else if server.control.engine.cancel(name).await.is_err() {
                assert!(step.irreversible, "only a step past the commit point refuses a cancel");
                super::calls::kill_server::<()>().await;
            }
        }
        server.await_operations().await;
        let operation = server.operation(name).await;
        check_end(server, change, harm.map(|(harm, step, _)| (harm, step)), &operation).await;
        operation.progress.steps
    };
    let steps = std::iter::repeat_with(|| simulation.live(&mut play)).flatten().next().unwrap();
    assert!(with(|world| world.armed.is_empty()), "the harm never landed");
    assert_eq!(simulation.finish().violation, None);
    steps
}

async fn create_with_a_job(server: &Server, spec: &Spec) {
    server.create("c", spec).await.unwrap();
    server.await_operations().await;
    let (required, duration) = (vec!["c-n-0".into()], Duration::from_secs(300));
    let job =
        SlurmJob { partition: "n".into(), width: 1, required, duration, ..Default::default() };
    with(|world| world.slurms.values_mut().next().unwrap().submit(job));
}

fn arm(harm: Harm, step: &Step, moment: &str) {
    let point = |moment: &str| format!("{}.{moment}", step.id.replace('/', "+"));
    with(|world| match harm {
        Harm::Fail => world.armed.extend([(point(moment), "fail")]),
        Harm::Kill => world.armed.extend([(point(moment), "kill")]),
        Harm::KillInUndo => world.armed.extend([(point(moment), "fail"), (point("undo"), "kill")]),
        Harm::Cancel | Harm::Delete => world.armed.extend([(point(moment), "hang")]),
    });
}

async fn check_end(
    server: &Server,
    (verb, [before, after]): &Change,
    harm: Option<(Harm, &Step)>,
    operation: &Operation,
) {
    let (error, is_committed) = match harm {
        Some((Harm::Fail | Harm::KillInUndo, step)) => (Some(Kind::Internal), step.irreversible),
        Some((Harm::Cancel, step)) if !step.irreversible => (Some(Kind::Cancelled), false),
        Some((Harm::Delete, _)) => (Some(Kind::Aborted), false),
        _ => (None, true),
    };
    assert_eq!(
        operation.progress.error.as_ref().map(|it| it.kind),
        error,
        "{:?}",
        operation.progress.error
    );
    let spec = match (verb, error) {
        (_, Some(Kind::Aborted)) | (Verb::Create, Some(_)) | (Verb::Delete, None) => None,
        (Verb::Delete, Some(_)) => server.delete("c").await.map(|_| None).unwrap(),
        (Verb::Update, _) if is_committed => Some(after),
        _ => Some(before),
    };
    if let Some(spec) = spec {
        if error.is_some() && is_committed {
            server.update("c", spec).await.unwrap();
        }
        server.await_no(async || difference(server, spec).await).await;
        server.delete("c").await.unwrap();
    }
    server.await_operations().await;
    with(invariants::nothing_is_left);
}

async fn difference(server: &Server, spec: &Spec) -> Option<String> {
    let records = server.records("c").await.unwrap();
    let nodes = 1 + spec.logins + spec.nodesets.values().map(|it| it.count).sum::<u32>();
    let is_as_asked = records.row.sent().orchestrator == spec.message("c").0.orchestrator
        && (records.row.operation.is_none()
            && records.row.degraded.is_none()
            && !records.row.unsettled)
        && records.nodes.len() == nodes as usize
        && records.resources.len() == 3 + usize::from(spec.has_bucket);
    let otherwise = (!is_as_asked).then(|| "the cluster is not as its spec says".into());
    otherwise.or_else(|| with(|world| invariants::divergence(world, &records)))
}

fn walk(change: Change, fewest_steps: usize, harms: &[Harm]) {
    let steps = trial(&change, None);
    assert!(steps.len() >= fewest_steps, "{steps:#?}");
    // The steps that follow the new controller are those of any update.
    let last = steps.iter().position(|step| step.action == Action::OpenController);
    let is_due = |(index, step): &(usize, &Step)| {
        last.is_none_or(|last| *index <= last + 1 || step.action == Action::RemoveAccounts)
    };
    for (_, step) in steps.iter().enumerate().filter(is_due) {
        let applies = |harm: &&Harm| **harm != Harm::KillInUndo || !step.irreversible;
        for (harm, moment) in
            harms.iter().filter(applies).flat_map(|harm| [(harm, "before"), (harm, "after")])
        {
            println!("{harm:?} {moment} {}", step.id);
            trial(&change, Some((*harm, step, moment)));
        }
    }
}

const ALL: [Harm; 5] = [Harm::Fail, Harm::Cancel, Harm::Kill, Harm::KillInUndo, Harm::Delete];

#[test]
fn a_create_that_is_broken_anywhere_works_or_leaves_nothing() {
    walk((Verb::Create, [before(), after()]), 10, &ALL);
}

#[test]
fn an_update_that_is_broken_anywhere_goes_back_or_can_be_finished_and_ends_no_job() {
    walk((Verb::Update, [before(), after()]), 15, &ALL);
}

#[test]
fn a_delete_that_is_broken_anywhere_can_be_finished() {
    walk((Verb::Delete, [before(), after()]), 9, &[Harm::Fail, Harm::Cancel, Harm::Kill]);
}

#[test]
fn an_upgrade_with_new_accounts_that_is_broken_anywhere_leaves_a_working_cluster() {
    let before = Spec { has_accounting: true, accounts: 1, ..Spec::with_nodes(2) };
    let after = Spec { image: Some("newer"), accounts: 3, ..before.clone() };
    walk((Verb::Update, [before, after]), 13, &ALL);
}

#[test]
fn an_image_that_cannot_work_is_given_up_at_the_first_step_that_shows_it() {
    for (image, step) in [
        ("ancient", "try-image"),
        (BAD_NODES, "try-canary/n"),
        (BAD_SLURMCTLD, "upgrade-slurmctld"),
    ] {
        // On the smaller host, new nodes have room only as old ones go.
        for cpus_per_host in [32, 7] {
            let environment =
                Environment { hosts: 1, cpus_per_host, is_remote: false, has_replicas: false };
            let mut simulation = Simulation::new(1, &environment);
            let before = Spec { has_accounting: true, ..Spec::with_nodes(2) };
            simulation.live(async |server: &mut Server| {
                create_with_a_job(server, &before).await;
                let name = server
                    .update("c", &Spec { image: Some(image), ..before.clone() })
                    .await
                    .unwrap()
                    .record
                    .name;
                server.await_operations().await;
                let progress = server.operation(&name).await.progress;
                let step =
                    if (image, cpus_per_host) == ("ancient", 7) { "try-canary/n" } else { step };
                assert!(
                    progress.is_undone() && progress.error.as_ref().unwrap().message.contains(step),
                    "{progress:#?}"
                );
                server.await_no(async || difference(server, &before).await).await;
            });
            assert_eq!(simulation.finish().violation, None);
        }
    }
}
