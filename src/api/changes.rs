//! `muster.v1.Changes`.

use tonic::{Request, Response};

use super::clusters::extras;
use super::operations::authorize;
use super::{Api, Reply, views};
use crate::control::Role;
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
        let (caller, request) = self.open(request)?;
        authorize(&caller, Role::Editor, &request.operation)?;
        Ok(Response::new(pb::EndAwaitedJobsResponse {
            job_ids: self.control.end_awaited_jobs(&request.operation).await?,
        }))
    }
}
