//! REST, driven by the `google.api.http` annotations. Each request becomes a gRPC call in process.

mod bind;
mod codec;
mod routes;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::{StatusCode, header};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use self::routes::Routes;
#[cfg(test)]
pub use self::routes::http_route;
use super::bodies::{self, Unread};
use super::roles;
use crate::cluster::json::{ETAG_KEY, EXTRAS_KEY, IF_MATCH_KEY, OVERRIDE_PROTECTION_KEY};
use crate::control::Control;
use crate::document::MAX_BYTES;
use crate::error::Error;
use crate::pb::POOL;
use crate::words::quoted;

/// The headers that become the call's metadata.
const PASSED_ON: [&str; 3] = ["authorization", IF_MATCH_KEY, OVERRIDE_PROTECTION_KEY];

static ROUTES: LazyLock<Routes> = LazyLock::new(Routes::from_annotations);

/// The gRPC method that a REST request stands for.
pub fn method_at(
    verb: &http::Method,
    path: &str,
) -> Option<&'static prost_reflect::MethodDescriptor> {
    ROUTES.find(verb, path).map(|(route, _)| &route.method)
}

pub struct Transcoder {
    grpc: Router,
    control: Arc<Control>,
}

impl Transcoder {
    pub fn new(grpc: Router, control: Arc<Control>) -> Self {
        Self { grpc, control }
    }

    pub async fn answer(&self, request: Request) -> Response {
        self.call(request).await.unwrap_or_else(|status| refusal(&status))
    }

    async fn call(&self, request: Request) -> Result<Response, Status> {
        let (head, body) = request.into_parts();
        let authorization = head.headers.get(header::AUTHORIZATION);
        // The service checks the token and the role again. Checking here spares reading the body.
        let found = ROUTES.find(&head.method, head.uri.path());
        if found.is_none() && super::slurm::token_in(&head.headers).is_some() {
            return Err(Status::not_found(format!(
                "there is no route {}; Slurm's REST API is at /v1/projects/PROJECT/locations/LOCATION/clusters/CLUSTER/slurm/VERSION/",
                quoted(head.uri.path())
            )));
        }
        let caller = match &found {
            Some((route, _)) if !roles::needs_token(&route.method) => Default::default(),
            _ => self.control.tokens.authenticate(authorization.map(|value| value.as_bytes()))?,
        };
        let (route, captured) = found.ok_or_else(|| {
            Status::not_found(format!(
                "there is no route {} {}",
                head.method,
                quoted(head.uri.path())
            ))
        })?;
        roles::admit_unread(&caller, &route.method, |_| captured.as_ref().map(|it| it.1.clone()))?;
        let body = bodies::read_text(&head, body).await.map_err(|unread| match unread {
            Unread::TooLarge => {
                Error::invalid("body", format!("is larger than {} MiB", MAX_BYTES >> 20))
            }
            Unread::Refused(error) => error,
        })?;
        let query = head.uri.query().unwrap_or_default();
        let declared = head.headers.get(header::CONTENT_TYPE).map(|it| it.as_bytes());
        let given = bind::Body {
            text: &body,
            is_yaml: declared.is_some_and(|it| it.starts_with(b"application/yaml")),
        };
        let bound =
            bodies::without_stalling(body.len(), || bind::bind(route, captured, query, given))?;
        drop(body);

        let mut call = tonic::Request::new(bound.message.encode_to_vec());
        let passed_on = head.headers.iter().filter(|(name, _)| PASSED_ON.contains(&name.as_str()));
        let headers = passed_on.map(|(name, value)| (name.clone(), value.clone()));
        *call.metadata_mut() = MetadataMap::from_headers(headers.collect());
        call.metadata_mut()
            .insert_bin(EXTRAS_KEY, MetadataValue::from_bytes(&bound.extras.encode_to_vec()));
        let mut client =
            tonic::client::Grpc::new(self.grpc.clone()).max_decoding_message_size(usize::MAX);
        let reply = client.server_streaming(call, route.grpc_path.clone(), codec::Raw).await?;
        let etag = reply.metadata().get(ETAG_KEY).and_then(|etag| etag.to_str().ok());
        let etag = etag.map(|etag| [(header::ETAG, format!("\"{etag}\""))]);
        let mut replies = reply.into_inner();

        // The first reply decides the HTTP status, even for a streaming call.
        let first =
            replies.message().await?.ok_or_else(|| Status::internal("the call gave no reply"))?;
        let (output, numeric_enums) = (route.method.output(), bound.numeric_enums);
        if !route.method.is_server_streaming() {
            let body = format!("{:#}\n", to_json(output, &first, numeric_enums)?);
            return Ok((etag, json_response(StatusCode::OK, body.into())).into_response());
        }
        let lines = futures::stream::iter([Ok(first)]).chain(replies).map(move |reply| {
            let json = reply.and_then(|bytes| to_json(output.clone(), &bytes, numeric_enums));
            Ok::<_, std::convert::Infallible>(format!(
                "{}\n",
                json.unwrap_or_else(|status| error_json(&status))
            ))
        });
        Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
            .into_response())
    }
}

pub fn refusal(status: &Status) -> Response {
    let mut response =
        json_response(http_status(status.code()).0, format!("{:#}\n", error_json(status)).into());
    if status.code() == Code::Unauthenticated {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    }
    response
}

fn json_response(status: StatusCode, body: Body) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json; charset=UTF-8")], body).into_response()
}

fn to_json(
    descriptor: MessageDescriptor,
    bytes: &[u8],
    numeric_enums: bool,
) -> Result<Value, Status> {
    let message = DynamicMessage::decode(descriptor, bytes)
        .map_err(|error| Status::internal(error.to_string()))?;
    let options = SerializeOptions::new().use_enum_numbers(numeric_enums);
    crate::pb::to_json(&message, &options).map_err(|error| Status::internal(error.to_string()))
}

fn error_json(status: &Status) -> Value {
    let (code, name) = http_status(status.code());
    let mut error = json!({"code": code.as_u16(), "message": status.message(), "status": name});
    let full = POOL
        .get_message_by_name("google.rpc.Status")
        .and_then(|it| to_json(it, status.details(), false).ok());
    if let Some(details) = full.as_ref().and_then(|full| full.get("details")) {
        error["details"] = details.clone();
    }
    json!({"error": error})
}

fn http_status(code: Code) -> (StatusCode, &'static str) {
    let (number, name) = match code {
        Code::Ok => (200, "OK"),
        Code::Cancelled => (499, "CANCELLED"),
        Code::Unknown => (500, "UNKNOWN"),
        Code::InvalidArgument => (400, "INVALID_ARGUMENT"),
        Code::DeadlineExceeded => (504, "DEADLINE_EXCEEDED"),
        Code::NotFound => (404, "NOT_FOUND"),
        Code::AlreadyExists => (409, "ALREADY_EXISTS"),
        Code::PermissionDenied => (403, "PERMISSION_DENIED"),
        Code::ResourceExhausted => (429, "RESOURCE_EXHAUSTED"),
        Code::FailedPrecondition => (400, "FAILED_PRECONDITION"),
        Code::Aborted => (409, "ABORTED"),
        Code::OutOfRange => (400, "OUT_OF_RANGE"),
        Code::Unimplemented => (501, "UNIMPLEMENTED"),
        Code::Internal => (500, "INTERNAL"),
        Code::Unavailable => (503, "UNAVAILABLE"),
        Code::DataLoss => (500, "DATA_LOSS"),
        Code::Unauthenticated => (401, "UNAUTHENTICATED"),
    };
    (StatusCode::from_u16(number).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), name)
}
