//! Telling slurmdbd of declared accounts.

use super::context::Context;
use crate::cluster::accounts::{Accounts, Entity};
use crate::error::Result;
use crate::reconcile::action::Outcome;
use crate::slurm::AccountChange;
use crate::store::nodes::Model as Node;

pub async fn give(cx: &Context, target: &Accounts) -> Result<Outcome> {
    let slurm = cx.slurm()?;
    let mut users = Vec::from_iter(target.keys().filter_map(|entity| match entity {
        Entity::Member { user, .. } => Some(user.clone()),
        _ => None,
    }));
    users.sort();
    users.dedup();
    slurm.enrol(&cx.records.name.slurm_name(), &users).await?;
    for change in cx.records.state.accounts.changes(target, &slurm.accounts().await?) {
        slurm.change_account(&change).await?;
    }
    slurm.accounts().await.map(Outcome::Accounts)
}

/// slurmctld does not start while a partition's QOS is missing, as it is when one update brings both
/// accounting and that partition's settings.
pub async fn add_partitions_qos(cx: &Context, controller: &Node) -> Result<()> {
    let accounts = &cx.records.state.accounts;
    let is_declared =
        |it: &Entity| accounts.wanted.contains_key(it) || accounts.given.contains_key(it);
    for qos in cx.rendering.partitions_qos().into_iter().filter(is_declared) {
        cx.ports
            .slurm_on(&cx.records, controller)?
            .change_account(&AccountChange::Add(qos))
            .await?;
    }
    Ok(())
}
