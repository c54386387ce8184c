//! Who may come near a cluster's jobs.

use super::{Caller, Control, Role};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::jobs::{Jobs, Visitor};
use crate::store::clusters;

impl Control {
    /// Viewers read jobs. Users also submit and signal them, and read their output.
    pub async fn jobs(&self, caller: &Caller, role: Role, name: &ClusterName) -> Result<Jobs> {
        caller.require(role, &name.project)?;
        let cluster = clusters::named(self.store.read(), name).await?;
        let (site, spec) = (self.fleet.site(&cluster, cluster.lease()), cluster.cluster_spec()?);
        let is_editor = caller.has(Role::Editor, &name.project);
        let private = spec.profile.setting("PrivateData").unwrap_or_default().to_lowercase();
        let sees_all = is_editor || !private.contains("job");
        Ok(self.queues.open(
            site,
            Visitor {
                user: caller.user.clone(),
                is_editor,
                sees_all,
                is_accounted: spec.accounting,
            },
        ))
    }
}
