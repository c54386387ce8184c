//! Giving slurmdbd the accounts that the cluster declares. Nothing goes while a job uses it.

use std::time::Duration;

use super::pass::Pass;
use crate::cluster::accounts::{Accounts, Entity};
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::render::Part;
use crate::reconcile::report::Standing;

/// No event comes when a job ends.
const PACE: Duration = Duration::from_secs(5);

pub fn decide(pass: &mut Pass) {
    let (records, accounts) = (pass.records, &pass.records.state.accounts);
    pass.report.accounts = Standing::working();
    if !records.state.slurm.accounting || records.targets.is_empty() {
        pass.report.accounts = Standing::done();
        return;
    }
    if let Some((given, live)) =
        pass.observed.given_accounts.as_ref().filter(|it| it.0 != accounts.given)
    {
        return pass.state().accounts.after_giving(given, live);
    }
    if pass.is_busy(&Task::Accounting) {
        return;
    }
    let Some(target) = target(pass) else {
        pass.report.accounts = Standing::Unknown;
        return;
    };
    let marked = accounts.before_giving(&target);
    if accounts.given == target {
        pass.report.accounts = Standing::done();
    } else if accounts.given != marked {
        pass.state().accounts.given = marked;
    } else {
        if let Some(failure) = pass.failure(&Task::Accounting) {
            pass.report.accounts = Standing::Failed(failure.error.clone());
        }
        // slurmctld looks up each user's uid as it is told of the membership.
        if !records.needs_restart()
            && pass.controller().is_some_and(|node| pass.has_files(node, Part::Users))
        {
            pass.start(Task::Accounting, Action::GiveAccounts(target));
        }
    }
}

/// What slurmdbd should have now. Absent if that depends on jobs, which have yet to be read.
fn target(pass: &mut Pass) -> Option<Accounts> {
    let (records, accounts) = (pass.records, &pass.records.state.accounts);
    let mut target = accounts.wanted.clone();
    target.retain(|entity, _| match entity {
        Entity::Member { user, .. } => {
            records.users.binary_search_by(|it| it.name.cmp(user)).is_ok()
        }
        _ => true,
    });
    let going = Vec::from_iter(
        accounts.given.keys().filter(|it| !target.contains_key(it) && !it.is_built_in()),
    );
    if going.is_empty() {
        return Some(target);
    }
    let jobs = &pass.view(Needs::LOAD, PACE)?.load.jobs;
    let named = pass.observed.rendering.partitions_qos();
    let in_use =
        going.into_iter().filter(|it| named.contains(it) || jobs.iter().any(|job| job.uses(it)));
    let mut staying = Vec::from_iter(in_use.cloned());
    while let Some(entity) = staying.pop() {
        if !target.contains_key(&entity) && accounts.given.contains_key(&entity) {
            let settings = accounts.known_settings(&entity);
            staying.extend(entity.needs(&settings));
            target.insert(entity, settings);
        }
    }
    Some(target)
}
