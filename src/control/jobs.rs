//! Whose jobs a caller may see and signal.

use super::{Caller, Control, Role};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::jobs::{Jobs, Visitor};

impl Control {
    pub async fn jobs(&self, caller: &Caller, name: &ClusterName) -> Result<Jobs> {
        let cluster = self.store.cluster_named(name).await?;
        let (access, spec) = (self.gateway.to(&cluster), cluster.cluster_spec()?);
        let is_editor = caller.has(Role::Editor, &name.project);
        let sees_all = is_editor || !spec.profile.hides_jobs();
        let account = self.account_of(caller).await?;
        Ok(self.queues.open(
            access,
            Visitor {
                has_account: account.is_some(),
                user: account.unwrap_or(caller.user.clone()),
                is_user: caller.has(Role::User, &name.project),
                is_editor,
                sees_all,
                is_accounted: spec.accounting,
                has_cluster_token: caller.has_cluster_token,
            },
        ))
    }
}
