//! The public API, on one port: gRPC services, and REST transcoded into calls of those services.

mod across;
mod admin;
mod audit;
mod bodies;
mod care;
mod changes;
mod clusters;
mod console;
mod events;
mod fleet;
mod guard;
mod handler;
mod history;
mod images;
mod jobs;
mod listing;
mod locations;
mod maintenance;
#[cfg(test)]
mod manual;
mod metrics;
mod nodes;
mod operations;
mod placement;
mod rest;
mod roles;
mod series;
mod skim;
mod slurm;
mod storage;
mod users;
mod v1beta;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tower::ServiceExt;

use self::handler::{Api, is_grpc};
use crate::control::{Control, Reloader};
use crate::error::{Kind, Result};
use crate::pb::director::hypercompute_cluster_server::HypercomputeClusterServer;
use crate::pb::location::locations_server::LocationsServer;
use crate::pb::longrunning::operations_server::OperationsServer;
use crate::pb::muster::admin_server::AdminServer;
use crate::pb::muster::care_server::CareServer;
use crate::pb::muster::changes_server::ChangesServer;
use crate::pb::muster::fleet_server::FleetServer;
use crate::pb::muster::history_server::HistoryServer;
use crate::pb::muster::images_server::ImagesServer;
use crate::pb::muster::jobs_server::JobsServer;
use crate::pb::muster::maintenance_server::MaintenanceServer;
use crate::pb::muster::nodes_server::NodesServer;
use crate::pb::muster::operation_details_server::OperationDetailsServer;
use crate::pb::muster::placement_server::PlacementServer;
use crate::pb::muster::storage_server::StorageServer;
use crate::pb::muster::users_server::UsersServer;
use crate::pb::{COMMENTED_DESCRIPTORS, POOL};

/// The largest message for the services that anyone may call. Each holds only a name.
const TOKENLESS_BYTES: usize = 4 << 10;

/// Builds the router for the whole API. `calls` tracks the calls that have not been answered yet.
pub async fn router(
    control: Arc<Control>,
    reloader: Arc<Reloader>,
    stop: CancellationToken,
    calls: TaskTracker,
) -> Result<Router> {
    let guard = guard::Guard { control: control.clone(), calls, by_user: Default::default() };
    let api = Api { control: control.clone(), reloader, stop };
    let (health, health_service) = tonic_health::server::health_reporter();
    for service in POOL.services() {
        health.set_service_status(service.full_name(), tonic_health::ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(COMMENTED_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let broken = |error: tonic_reflection::server::Error| Kind::Internal.because(error.to_string());
    let grpc = Routes::new(health_service.max_decoding_message_size(TOKENLESS_BYTES))
        .add_service(
            reflection().build_v1().map_err(broken)?.max_decoding_message_size(TOKENLESS_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .map_err(broken)?
                .max_decoding_message_size(TOKENLESS_BYTES),
        )
        .add_service(HypercomputeClusterServer::new(api.clone()))
        .add_service(OperationsServer::new(api.clone()))
        .add_service(LocationsServer::new(api.clone()))
        .add_service(OperationDetailsServer::new(api.clone()))
        .add_service(NodesServer::new(api.clone()))
        .add_service(ChangesServer::new(api.clone()))
        .add_service(StorageServer::new(api.clone()))
        .add_service(UsersServer::new(api.clone()))
        .add_service(PlacementServer::new(api.clone()))
        .add_service(CareServer::new(api.clone()))
        .add_service(ImagesServer::new(api.clone()))
        .add_service(JobsServer::new(api.clone()))
        .add_service(HistoryServer::new(api.clone()))
        .add_service(FleetServer::new(api.clone()))
        .add_service(MaintenanceServer::new(api.clone()))
        .add_service(AdminServer::new(api))
        .prepare()
        .into_axum_router()
        .layer(axum::middleware::from_fn_with_state(control.clone(), audit::record))
        .layer(axum::middleware::from_fn(metrics::time_call));
    let grpc = Router::new().fallback_service(grpc.map_request(v1beta::redirect));

    let rest = Arc::new(rest::Transcoder::new(grpc.clone(), control.clone()));
    let slurm = slurm::routes(control.clone());
    let dispatch = move |request: axum::extract::Request| async move {
        if is_grpc(&request) {
            let Ok(response) = grpc.oneshot(request).await;
            return response;
        }
        rest.answer(request).await
    };
    let scrape = move |request| metrics::serve(control.clone(), request);
    Ok(Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(scrape))
        .merge(console::routes())
        .merge(slurm)
        .fallback(dispatch)
        .layer(axum::middleware::from_fn_with_state(Arc::new(guard), guard::guard)))
}
