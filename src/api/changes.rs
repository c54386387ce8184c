//! The `muster.v1.Changes` service: planning a change, and ending the jobs that an update awaits.

use tonic::{Request, Response};

use super::clusters::extras;
use super::handler::{Api, Reply};
use super::operations::check_name;
use super::views;
use crate::control::LeaderCommand;
use crate::pb::muster::{self as pb, changes_server::Changes};

#[tonic::async_trait]
impl Changes for Api {
    async fn plan_cluster(&self, request: Request<pb::PlanClusterRequest>) -> Reply<pb::Plan> {
        let extras = extras(&request);
        let (caller, request) = self.open(request)?;
        let (plan, steps) = self.control.preview(&caller, request, extras?).await?;
        Ok(Response::new(pb::Plan { steps: views::steps(&steps), ..plan }))
    }

    async fn end_awaited_jobs(
        &self,
        request: Request<pb::EndAwaitedJobsRequest>,
    ) -> Reply<pb::EndAwaitedJobsResponse> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        Ok(Response::new(pb::EndAwaitedJobsResponse {
            slurm_ids: self
                .control
                .ask_leader(LeaderCommand::EndAwaitedJobs { operation: request.name })
                .await?,
        }))
    }
}
