//! The `muster.v1.Changes` service: planning and applying a change, reverting drift, and ending the jobs that an update awaits.

use tonic::{Request, Response};

use super::audit::EventDetails;
use super::clusters::options;
use super::handler::{Api, Reply, field};
use super::operations::check_name;
use super::views;
use crate::cluster::ClusterName;
use crate::control::LeaderCommand;
use crate::pb::muster::{self as pb, changes_server::Changes};

#[tonic::async_trait]
impl Changes for Api {
    async fn plan_cluster(&self, request: Request<pb::PlanClusterRequest>) -> Reply<pb::Plan> {
        let options = options(&request);
        let (caller, request) = self.open(request)?;
        let (plan, steps) = self.control.preview(&caller, request, options?.extras).await?;
        Ok(Response::new(pb::Plan { steps: views::steps(&steps), ..plan }))
    }

    async fn apply_cluster(
        &self,
        request: Request<pb::ApplyClusterRequest>,
    ) -> Reply<pb::ApplyClusterResponse> {
        let options = options(&request);
        let (caller, request) = self.open(request)?;
        let name = request.cluster.as_ref().map(|cluster| cluster.name.clone()).unwrap_or_default();
        Ok(Response::new(views::applied(
            name,
            self.control.clone().apply_cluster(caller, request, options?).await?,
        )))
    }

    async fn revert_drift(
        &self,
        request: Request<pb::RevertDriftRequest>,
    ) -> Reply<pb::RevertDriftResponse> {
        let (caller, request) = self.open(request)?;
        let name = ClusterName::parse(&request.name).map_err(field("name"))?;
        Ok(Response::new(pb::RevertDriftResponse {
            reverted: self.control.revert_drift(&caller, &name).await?,
        }))
    }

    async fn end_awaited_jobs(
        &self,
        request: Request<pb::EndAwaitedJobsRequest>,
    ) -> Reply<pb::EndAwaitedJobsResponse> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        let cluster = self.control.engine.get(&request.name).await?.record.target.clone();
        let slurm_ids = self
            .control
            .ask_leader(LeaderCommand::EndAwaitedJobs { operation: request.name })
            .await?;
        Ok(EventDetails::in_cluster(cluster, pb::EndAwaitedJobsResponse { slurm_ids }))
    }
}
