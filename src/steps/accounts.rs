//! The steps for declared accounts and QOS.

use super::context::Context;
use crate::cluster::ClusterSpec;
use crate::cluster::accounts::Accounts;
use crate::error::Result;
use crate::reconcile::Standing;
use crate::words::some_of;

/// Adds and changes what `spec` has. What it lacks stays until the commit point.
pub async fn add(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    let old = cx.cluster.cluster_spec()?;
    let may_adopt = old.accounting && spec.accounts.keys().any(|it| !old.accounts.contains_key(it));
    let live = match may_adopt {
        true => cx.ports.slurm(&cx.records().await?)?.accounts().await?,
        false => Accounts::new(),
    };
    cx.wishes.store(|state| state.accounts.add(&spec.accounts, &live)).await?;
    until_given(cx).await.map(|_| some_of(spec.accounts.keys()))
}

/// Undoes `add`. What an operator had made before keeps existing, and gets its settings back.
pub async fn restore(cx: &Context<'_>, old: &ClusterSpec) -> Result<()> {
    cx.wishes.store(|state| state.accounts.go_back(&old.accounts)).await?;
    until_given(cx).await?;
    cx.wishes.store(|state| state.accounts.forget_adopted(&old.accounts)).await
}

/// Also removes what `spec` lacks. The reconciler goes on with whatever jobs still use.
pub async fn set(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    cx.wishes.store(|state| state.accounts.wanted.clone_from(&spec.accounts)).await?;
    Ok(match &until_given(cx).await?[..] {
        [] => "removed".into(),
        busy => format!("to go when their jobs have ended: {}", some_of(busy)),
    })
}

/// Returns what is no longer wanted and still exists.
async fn until_given(cx: &Context<'_>) -> Result<Vec<String>> {
    cx.wishes
        .until(|status| {
            let accounts = &status.records.state.accounts;
            let left = accounts.given.keys().filter(|it| !accounts.wanted.contains_key(it));
            match (status.records.secrets(), &status.report.accounts) {
                (Err(damage), _) => Some(Err(damage)),
                (_, Standing::Failed(error)) => Some(Err(error.clone())),
                (_, Standing::Done { .. }) => Some(Ok(left.map(ToString::to_string).collect())),
                _ => None,
            }
        })
        .await
}
