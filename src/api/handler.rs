//! What every gRPC handler uses: the shared state, authentication, and the reply types.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{audit, roles};
use crate::control::{Caller, Control, Reloader};
use crate::error::{Error, Result};

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

/// The state that handlers share. Every gRPC service is implemented on this type.
#[derive(Clone)]
pub struct Api {
    pub control: Arc<Control>,
    pub reloader: Arc<Reloader>,
    pub stop: CancellationToken,
}

impl Api {
    /// Authenticates the caller, checks their role and unwraps the request. Handlers get at a
    /// request only through this, so none can skip those checks.
    pub fn open<T: prost::Name>(&self, request: Request<T>) -> Result<(Caller, T)> {
        let caller = self.caller(&request)?;
        roles::admit(&caller, request.get_ref())?;
        if let Some(pending) = request.extensions().get::<audit::Pending>() {
            pending.describe(&caller, &crate::pb::reflect(request.get_ref()));
        }
        Ok((caller, request.into_inner()))
    }

    /// Like [`Self::open`], for a streaming request. Returns the first message apart from the rest.
    pub async fn open_stream<T: prost::Name + Default>(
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
pub fn field(name: &str) -> impl Fn(String) -> Error {
    move |why| Error::invalid(name, why)
}

pub fn is_grpc(request: &axum::extract::Request) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
