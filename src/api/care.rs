//! The `muster.v1.Care` service: health, events, draining and replacing nodes, and orphans.

use tonic::{Request, Response};

use super::events;
use super::handler::{Api, Replies, Reply, field};
use super::listing::{ListRequest, Listing};
use crate::cluster::ClusterName;
use crate::error::Error;
use crate::pb::muster::{self as pb, care_server::Care};

const MAX_REASON_BYTES: usize = 200;

#[tonic::async_trait]
impl Care for Api {
    async fn get_cluster_health(
        &self,
        request: Request<pb::GetClusterHealthRequest>,
    ) -> Reply<pb::ClusterHealth> {
        let (_, request) = self.open(request)?;
        let name = request
            .name
            .strip_suffix("/health")
            .ok_or_else(|| Error::invalid("name", "must be a cluster's name and `/health`"))?;
        Ok(Response::new(
            self.control.check_up(&ClusterName::parse(name).map_err(field("name"))?).await?.health,
        ))
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> Reply<pb::ListEventsResponse> {
        let (caller, request) = self.open(request)?;
        Ok(Response::new(events::list(self, caller, request).await?))
    }

    type WatchEventsStream = Replies<pb::WatchEventsResponse>;

    async fn watch_events(
        &self,
        request: Request<pb::WatchEventsRequest>,
    ) -> Reply<Self::WatchEventsStream> {
        let authorization =
            request.metadata().get("authorization").map(|it| it.as_bytes().to_vec());
        let (caller, request) = self.open(request)?;
        Ok(Response::new(
            events::watch(self, authorization.unwrap_or_default(), caller, request).await?,
        ))
    }

    async fn drain_node(&self, request: Request<pb::DrainNodeRequest>) -> Reply<()> {
        let (caller, request) = self.open(request)?;
        let (cluster, node) = ClusterName::parse_node(&request.name).map_err(field("name"))?;
        let reason = request.reason.trim();
        if reason.is_empty()
            || reason.len() > MAX_REASON_BYTES
            || reason.contains(|c: char| c.is_control() || c == '"')
        {
            return Err(Error::invalid(
                "reason",
                format!("must be one line of 1 to {MAX_REASON_BYTES} bytes, without `\"`"),
            )
            .into());
        }
        Ok(Response::new(self.control.drain_node(&caller, &cluster, node, reason).await?))
    }

    async fn resume_node(&self, request: Request<pb::ResumeNodeRequest>) -> Reply<()> {
        let (caller, request) = self.open(request)?;
        let (cluster, node) = ClusterName::parse_node(&request.name).map_err(field("name"))?;
        Ok(Response::new(self.control.resume_node(&caller, &cluster, node).await?))
    }

    async fn replace_node(&self, request: Request<pb::ReplaceNodeRequest>) -> Reply<()> {
        let (caller, request) = self.open(request)?;
        let (cluster, node) = ClusterName::parse_node(&request.name).map_err(field("name"))?;
        Ok(Response::new(self.control.replace_node(&caller, &cluster, node, request.now).await?))
    }

    async fn drain_host(&self, request: Request<pb::DrainHostRequest>) -> Reply<()> {
        let (caller, request) = self.open(request)?;
        let host = super::placement::host_named(&request.name)?;
        Ok(Response::new(self.control.drain_host(&caller, host).await?))
    }

    async fn list_orphans(
        &self,
        request: Request<pb::ListOrphansRequest>,
    ) -> Reply<pb::ListOrphansResponse> {
        let (_, pb::ListOrphansRequest { page_size, page_token, filter }) = self.open(request)?;
        let listing =
            Listing::new(ListRequest { page_size, page_token, filter, ..Default::default() })?;
        let keyed = |orphan: pb::Orphan| (format!("{} {}", orphan.kind, orphan.id), orphan);
        let all = Vec::from_iter(self.control.orphans().await?.into_iter().map(keyed));
        let (orphans, next_page_token) =
            listing.collect_sorted(&all, |it| &it.0, |it| it.1.clone()).await?;
        Ok(Response::new(pb::ListOrphansResponse { orphans, next_page_token }))
    }

    async fn remove_orphans(&self, request: Request<pb::RemoveOrphansRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        Ok(Response::new(self.control.remove_orphans(&request.ids).await?))
    }
}
