//! The `muster.v1.History` service: revisions, rollback, and deleted clusters.

use tonic::{Request, Response};

use super::clusters::options;
use super::handler::{Api, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use super::views;
use crate::cluster::names::ClusterPattern;
use crate::cluster::{ClusterName, change};
use crate::control::{Role, revision_message};
use crate::error::Error;
use crate::pb::longrunning::Operation;
use crate::pb::muster::{self as pb, history_server::History};
use crate::store::{Page, clusters, deleted_clusters, revisions};

#[tonic::async_trait]
impl History for Api {
    async fn list_revisions(
        &self,
        request: Request<pb::ListRevisionsRequest>,
    ) -> Reply<pb::ListRevisionsResponse> {
        let (_, pb::ListRevisionsRequest { parent, page_size, page_token, filter }) =
            self.open(request)?;
        let cluster = ClusterName::parse(&parent).map_err(field("parent"))?;
        let (db, name) = (self.control.store.read(), &cluster.to_string());
        if revisions::before(db, name, i64::MAX, 1).await?.is_empty() {
            clusters::named(db, &cluster).await?;
        }
        let listing = Listing::new(ListRequest {
            parent,
            page_size,
            page_token,
            filter,
            ..Default::default()
        })?;
        let fetch = |page: Page| async move {
            let rows =
                revisions::before(db, name, page.after.map_or(i64::MAX, |it| it.0), page.limit)
                    .await?;
            Ok(rows
                .into_iter()
                .map(|row| Item::numbered(row.number, Some(revision_message(row))))
                .collect())
        };
        let (revisions, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListRevisionsResponse { revisions, next_page_token }))
    }

    async fn get_revision(&self, request: Request<pb::GetRevisionRequest>) -> Reply<pb::Revision> {
        let (_, request) = self.open(request)?;
        let malformed = || {
            Error::invalid(
                "name",
                "must be a cluster's name, `/revisions/` and a number or `previous`",
            )
        };
        let (cluster, id) = request.name.rsplit_once("/revisions/").ok_or_else(malformed)?;
        let cluster = ClusterName::parse(cluster).map_err(field("name"))?;
        Ok(Response::new(match id {
            "previous" => self.control.previous_revision(&cluster).await?,
            number => {
                self.control
                    .revision(&cluster, Some(number.parse().map_err(|_| malformed())?))
                    .await?
            }
        }))
    }

    async fn compare_revisions(
        &self,
        request: Request<pb::CompareRevisionsRequest>,
    ) -> Reply<pb::CompareRevisionsResponse> {
        let (_, pb::CompareRevisionsRequest { parent, from_revision, to_revision }) =
            self.open(request)?;
        let cluster = ClusterName::parse(&parent).map_err(field("parent"))?;
        let from = self.control.revision(&cluster, Some(from_revision.into())).await?;
        let to = self
            .control
            .revision(&cluster, (to_revision != 0).then_some(to_revision.into()))
            .await?;
        let mut differences =
            change::differences(&from.cluster.unwrap_or_default(), &to.cluster.unwrap_or_default());
        differences.extend(change::timeout_differences(
            &from.extras.unwrap_or_default(),
            &to.extras.unwrap_or_default(),
        ));
        Ok(Response::new(pb::CompareRevisionsResponse {
            differences: differences.into_iter().map(Into::into).collect(),
        }))
    }

    async fn rollback_cluster(
        &self,
        request: Request<pb::RollbackClusterRequest>,
    ) -> Reply<pb::ApplyClusterResponse> {
        let options = options(&request);
        let (caller, mut request) = self.open(request)?;
        if request.etag.is_empty() {
            request.etag = options?.etag;
        }
        let name = request.name.clone();
        Ok(Response::new(views::applied(
            name,
            self.control.clone().rollback_cluster(caller, request).await?,
        )))
    }

    async fn list_deleted_clusters(
        &self,
        request: Request<pb::ListDeletedClustersRequest>,
    ) -> Reply<pb::ListDeletedClustersResponse> {
        let (caller, pb::ListDeletedClustersRequest { parent, page_size, page_token, filter }) =
            self.open(request)?;
        let pattern =
            ClusterPattern::parse(&format!("{parent}/clusters/-")).map_err(field("parent"))?;
        let listing = Listing::new(ListRequest {
            parent,
            page_size,
            page_token,
            filter,
            ..Default::default()
        })?;
        let is_wanted =
            |name: ClusterName| pattern.covers(&name) && caller.has(Role::Viewer, &name.project);
        let mut all = Vec::new();
        for (row, volume) in deleted_clusters::all(self.control.store.read()).await? {
            if ClusterName::parse(&row.name).is_ok_and(is_wanted) {
                let (delete_time, purge_time) =
                    (Some(views::time(row.delete_time)), volume.purge_time.map(views::time));
                let key = format!("{} {}", row.name, row.delete_time);
                all.push((
                    key,
                    pb::DeletedCluster {
                        name: row.name,
                        delete_time,
                        purge_time,
                        deleter: row.deleter,
                        id: row.volume,
                    },
                ));
            }
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let (deleted_clusters, next_page_token) =
            listing.collect_sorted(&all, |it| &it.0, |it| it.1.clone()).await?;
        Ok(Response::new(pb::ListDeletedClustersResponse { deleted_clusters, next_page_token }))
    }

    async fn undelete_cluster(
        &self,
        request: Request<pb::UndeleteClusterRequest>,
    ) -> Reply<Operation> {
        let (caller, request) = self.open(request)?;
        Ok(Response::new(views::operation(
            &self.control.clone().undelete_cluster(caller, request).await?,
        )))
    }

    async fn purge_cluster(&self, request: Request<pb::PurgeClusterRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        let name = ClusterName::parse(&request.name).map_err(field("name"))?;
        Ok(Response::new(self.control.purge_cluster(&name, &request.id).await?))
    }
}
