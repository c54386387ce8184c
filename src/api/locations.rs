//! The `google.cloud.location.Locations` service. It lists the locations that have hosts or
//! clusters.

use std::collections::BTreeSet;

use tonic::{Request, Response};

use super::handler::{Api, Reply, field};
use super::listing::{ListRequest, Listing};
use crate::cluster::names;
use crate::error::Kind;
use crate::pb::location::{self as pb, locations_server::Locations};
use crate::store::clusters;

fn location(project: &str, id: &str) -> pb::Location {
    let name = format!("projects/{project}/locations/{id}");
    pb::Location { name, location_id: id.into(), display_name: id.into(), ..Default::default() }
}

#[tonic::async_trait]
impl Locations for Api {
    async fn list_locations(
        &self,
        request: Request<pb::ListLocationsRequest>,
    ) -> Reply<pb::ListLocationsResponse> {
        let (_, request) = self.open(request)?;
        let pb::ListLocationsRequest { name, filter, page_size, page_token } = request;
        let [project] = names::parse(&name, "projects/{project}").map_err(field("name"))?;
        let listing = Listing::new(ListRequest {
            parent: name.clone(),
            page_size,
            page_token,
            filter,
            order_by: String::new(),
        })?;

        let mut ids =
            BTreeSet::from_iter(clusters::locations(self.control.store.read(), project).await?);
        ids.extend(
            self.control.zones().await?.iter().map(|zone| names::location_of(zone).to_owned()),
        );
        let ids = Vec::from_iter(ids);
        let (locations, next_page_token) =
            listing.collect_sorted(&ids, |id| id, |id| location(project, id)).await?;
        Ok(Response::new(pb::ListLocationsResponse { locations, next_page_token }))
    }

    async fn get_location(&self, request: Request<pb::GetLocationRequest>) -> Reply<pb::Location> {
        let (_, request) = self.open(request)?;
        let [project, id] = names::parse(&request.name, names::PARENT).map_err(field("name"))?;
        let has_hosts = self.control.zones().await?.iter().any(|zone| names::zone_is_in(zone, id));
        if !has_hosts && !self.control.configuration().catalog.rehearsal {
            return Err(Kind::NotFound.because(format!("no host is in location `{id}`")).into());
        }
        Ok(Response::new(location(project, id)))
    }
}
