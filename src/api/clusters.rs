//! The `google.cloud.hypercomputecluster.v1.HypercomputeCluster` service: cluster CRUD.

use prost::Message;
use tonic::{Request, Response};

use super::handler::{Api, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use super::{v1beta, views};
use crate::cluster::ClusterName;
use crate::cluster::json::{ETAG_KEY, EXTRAS_KEY, IF_MATCH_KEY, OVERRIDE_PROTECTION_KEY};
use crate::cluster::names::Scope;
use crate::control::{ChangeOptions, CreateRequest, Role};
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
        let (cluster, etag) = self.control.store.present(&name).await?;
        let mut response = Response::new(cluster);
        response.metadata_mut().insert(ETAG_KEY, etag.parse().expect("an etag is hexadecimal"));
        Ok(response)
    }

    async fn create_cluster(&self, request: Request<pb::CreateClusterRequest>) -> Reply<Operation> {
        let options = options(&request);
        let (caller, request) = self.open(request)?;
        let create = CreateRequest { request, options: options? };
        Ok(Response::new(views::operation(
            &self.control.clone().create_cluster(caller, create).await?,
        )))
    }

    async fn update_cluster(&self, request: Request<pb::UpdateClusterRequest>) -> Reply<Operation> {
        let options = options(&request);
        let (caller, request) = self.open(request)?;
        Ok(Response::new(views::operation(
            &self.control.clone().update_cluster(caller, request, options?).await?,
        )))
    }

    async fn delete_cluster(&self, request: Request<pb::DeleteClusterRequest>) -> Reply<Operation> {
        let options = options(&request);
        let (caller, request) = self.open(request)?;
        Ok(Response::new(views::operation(
            &self.control.clone().delete_cluster(caller, request, options?).await?,
        )))
    }
}

/// Reads what a change says in its metadata, since Google's messages have no room for it.
pub fn options<T>(request: &Request<T>) -> Result<ChangeOptions> {
    let text =
        |key| request.metadata().get(key).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let etag = text(IF_MATCH_KEY).map(|etag| etag.trim().trim_matches('"').to_owned());
    // A pipeline whose variable is unset must not lose its protection.
    if etag.as_deref() == Some("") {
        return Err(Error::invalid(IF_MATCH_KEY, "is empty"));
    }
    Ok(ChangeOptions {
        extras: extras(request)?,
        etag: etag.filter(|etag| etag != "*").unwrap_or_default(),
        api_version: request.extensions().get::<v1beta::Called>().map(|_| v1beta::VERSION.into()),
        overrides_protection: text(OVERRIDE_PROTECTION_KEY).is_some_and(|value| value == "true"),
        ..ChangeOptions::default()
    })
}

fn extras<T>(request: &Request<T>) -> Result<SpecExtras> {
    let Some(value) = request.metadata().get_bin(EXTRAS_KEY) else {
        return Ok(SpecExtras::default());
    };
    let extras = value.to_bytes().ok().and_then(|bytes| SpecExtras::decode(bytes).ok());
    extras.ok_or_else(|| Error::invalid(EXTRAS_KEY, "is not a muster.v1.SpecExtras message"))
}
