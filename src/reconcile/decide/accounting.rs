//! Telling slurmdbd of users. Each user is enrolled once, so what an editor changes afterwards stays.

use super::pass::Pass;
use crate::reconcile::action::{Action, Task};
use crate::reconcile::state::AccountLevel;

pub fn decide(pass: &mut Pass) {
    let (records, state) = (pass.records, &pass.records.state);
    if !state.slurm.accounting || records.targets.is_empty() {
        pass.report.are_users_enrolled = true;
        return;
    }
    let given = &pass.observed.levels;
    let exists = |name: &String| records.users.binary_search_by(|user| user.name.cmp(name)).is_ok();
    if !state.wanted_levels.keys().all(exists) {
        pass.state().wanted_levels.retain(|name, _| exists(name));
    }

    let is_due = |name: &String, is_member: bool| {
        !state.enrolled.contains_key(name) && (is_member || state.wanted_levels.contains_key(name))
    };
    let new =
        records.users.iter().filter(|it| is_due(&it.name, it.belongs_to(&records.name.project)));
    let (told, new): (Vec<_>, Vec<_>) =
        new.map(|user| user.name.clone()).partition(|name| given.contains_key(name));
    let mut next = (!new.is_empty()).then_some(Action::Enrol(new));
    for name in told {
        pass.state().enrolled.insert(name, AccountLevel::User);
    }

    for (name, recorded) in &state.enrolled {
        let wanted = match (state.wanted_levels.get(name), recorded) {
            // A deleted user loses their rights.
            _ if !exists(name) => AccountLevel::User,
            (Some(wanted), _) => *wanted,
            (None, AccountLevel::Changing) => AccountLevel::User,
            (None, _) => *recorded,
        };
        if *recorded == wanted {
            continue;
        }
        if *recorded != AccountLevel::Changing {
            pass.state().enrolled.insert(name.clone(), AccountLevel::Changing);
        } else if given.get(name) == Some(&wanted) {
            pass.state().enrolled.insert(name.clone(), wanted);
        } else {
            next.get_or_insert(Action::SetLevel { user: name.clone(), level: wanted });
        }
    }

    pass.report.are_users_enrolled = next.is_none();
    if let Some(action) = next {
        pass.report.accounting_error = pass.failure(&Task::Accounting).map(|it| it.error.clone());
        if pass.controller().is_some() && !records.needs_restart() {
            pass.start(Task::Accounting, action);
        }
    }
}
