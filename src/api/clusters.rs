//! The `google.cloud.hypercomputecluster.v1.HypercomputeCluster` service: cluster CRUD.

use prost::Message;
use tonic::{Request, Response};

use super::handler::{Api, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use super::views;
use crate::cluster::ClusterName;
use crate::cluster::json::EXTRAS_KEY;
use crate::cluster::names::Scope;
use crate::control::{CreateRequest, Role};
use crate::error::{Error, Result};
use crate::pb::director::{self as pb, hypercompute_cluster_server::HypercomputeCluster};
use crate::pb::longrunning::Operation;
use crate::pb::muster::SpecExtras;
use crate::store::clusters;

#[tonic::async_trait]
impl HypercomputeCluster for Api {
    async fn list_clusters(
        &self,
        request: Request<pb::ListClustersRequest>,
    ) -> Reply<pb::ListClustersResponse> {
        let (caller, request) = self.open(request)?;
        let pb::ListClustersRequest { parent, page_size, page_token, filter, order_by } = request;
        let scope = Scope::parse(&parent).map_err(field("parent"))?;
        let listing =
            Listing::new(ListRequest { parent, page_size, page_token, filter, order_by })?;

        let (db, scope, caller) = (self.control.store.read(), &scope, &caller);
        let fetch = |page| async move {
            let mut items = Vec::new();
            for row in clusters::list(db, scope, &page).await? {
                let visible = caller.has(Role::Viewer, &row.project);
                let message = if visible { Some(row.present(db).await?) } else { None };
                items.push(Item { create_time: row.create_time, name: row.name, message });
            }
            Ok(items)
        };
        let (clusters, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListClustersResponse {
            clusters,
            next_page_token,
            unreachable: Vec::new(),
        }))
    }

    async fn get_cluster(&self, request: Request<pb::GetClusterRequest>) -> Reply<pb::Cluster> {
        let (_, request) = self.open(request)?;
        let name = ClusterName::parse(&request.name).map_err(field("name"))?;
        Ok(Response::new(self.control.store.present(&name).await?))
    }

    async fn create_cluster(&self, request: Request<pb::CreateClusterRequest>) -> Reply<Operation> {
        let extras = extras(&request);
        let (caller, request) = self.open(request)?;
        let create = CreateRequest { request, extras: extras? };
        Ok(Response::new(views::operation(
            &self.control.clone().create_cluster(caller, create).await?,
        )))
    }

    async fn update_cluster(&self, request: Request<pb::UpdateClusterRequest>) -> Reply<Operation> {
        let extras = extras(&request);
        let (caller, request) = self.open(request)?;
        Ok(Response::new(views::operation(
            &self.control.clone().update_cluster(caller, request, extras?).await?,
        )))
    }

    async fn delete_cluster(&self, request: Request<pb::DeleteClusterRequest>) -> Reply<Operation> {
        let (caller, request) = self.open(request)?;
        Ok(Response::new(views::operation(
            &self.control.clone().delete_cluster(caller, request).await?,
        )))
    }
}

pub fn extras<T>(request: &Request<T>) -> Result<SpecExtras> {
    let Some(value) = request.metadata().get_bin(EXTRAS_KEY) else {
        return Ok(SpecExtras::default());
    };
    let extras = value.to_bytes().ok().and_then(|bytes| SpecExtras::decode(bytes).ok());
    extras.ok_or_else(|| Error::invalid(EXTRAS_KEY, "is not a muster.v1.SpecExtras message"))
}
