//! The public API, on one port: gRPC services, and REST transcoded into calls of those services.

mod admin;
mod care;
mod changes;
mod clusters;
mod console;
mod filter;
mod guard;
mod jobs;
mod listing;
mod locations;
mod metrics;
mod nodes;
mod operations;
mod placement;
mod rest;
mod roles;
mod slurm;
mod storage;
mod users;
mod views;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

use crate::config::Limits;
use crate::control::{Caller, Control};
use crate::error::{Error, Kind, Result};
use crate::pb::director::hypercompute_cluster_server::HypercomputeClusterServer;
use crate::pb::location::locations_server::LocationsServer;
use crate::pb::longrunning::operations_server::OperationsServer;
use crate::pb::muster::admin_server::AdminServer;
use crate::pb::muster::care_server::CareServer;
use crate::pb::muster::changes_server::ChangesServer;
use crate::pb::muster::jobs_server::JobsServer;
use crate::pb::muster::nodes_server::NodesServer;
use crate::pb::muster::operation_details_server::OperationDetailsServer;
use crate::pb::muster::placement_server::PlacementServer;
use crate::pb::muster::storage_server::StorageServer;
use crate::pb::muster::users_server::UsersServer;
use crate::pb::{DESCRIPTORS, POOL};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

/// The state that handlers share. Every gRPC service is implemented on this type.
#[derive(Clone)]
struct Api {
    control: Arc<Control>,
    stop: CancellationToken,
}

impl Api {
    /// Authenticates the caller, checks their role and unwraps the request. Handlers get at a
    /// request only through this, so none can skip those checks.
    fn open<T: prost::Name>(&self, request: Request<T>) -> Result<(Caller, T)> {
        let caller = self.caller(&request)?;
        roles::admit(&caller, request.get_ref()).map(|()| (caller, request.into_inner()))
    }

    /// Like [`Self::open`], for a streaming request. Returns the first message apart from the rest.
    async fn open_stream<T: prost::Name + Default>(
        &self,
        request: Request<Streaming<T>>,
    ) -> Result<(Caller, T, Streaming<T>), Status> {
        let (caller, mut rest) = (self.caller(&request)?, request.into_inner());
        let first = rest.message().await?.unwrap_or_default();
        roles::admit(&caller, &first)?;
        Ok((caller, first, rest))
    }

    fn caller<T>(&self, request: &Request<T>) -> Result<Caller> {
        self.control
            .tokens
            .authenticate(request.metadata().get("authorization").map(|value| value.as_bytes()))
    }
}

/// Returns a function that turns a validation message into an `Invalid` error for the field `name`.
fn field(name: &str) -> impl Fn(String) -> Error {
    move |why| Error::invalid(name, why)
}

fn is_grpc(request: &axum::extract::Request) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Builds the router for the whole API. `calls` tracks the calls that have not been answered yet.
pub async fn router(
    control: Arc<Control>,
    limits: Limits,
    stop: CancellationToken,
    calls: TaskTracker,
) -> Result<Router> {
    let guard =
        guard::Guard { control: control.clone(), limits, calls, by_user: Default::default() };
    let api = Api { control: control.clone(), stop };
    let (health, health_service) = tonic_health::server::health_reporter();
    for service in POOL.services() {
        health.set_service_status(service.full_name(), tonic_health::ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let broken = |error: tonic_reflection::server::Error| Kind::Internal.because(error.to_string());
    let grpc = Routes::new(health_service)
        .add_service(reflection().build_v1().map_err(broken)?)
        .add_service(reflection().build_v1alpha().map_err(broken)?)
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
        .add_service(JobsServer::new(api.clone()))
        .add_service(AdminServer::new(api))
        .prepare()
        .into_axum_router()
        .layer(axum::middleware::from_fn(metrics::time_call));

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
