//! Google's v1beta. Its messages are a subset of v1's, with the same numbers, so v1's handlers serve it.

use axum::extract::Request;
use prost_types::Any;

pub const VERSION: &str = "v1beta";
const V1: &str = "google.cloud.hypercomputecluster.v1.";
const V1BETA: &str = "google.cloud.hypercomputecluster.v1beta.";

/// Marks a request that was made in v1beta.
#[derive(Clone, Copy)]
pub struct Called;

/// Leads a call of v1beta to the same call of v1.
pub fn redirect(mut request: Request) -> Request {
    let call = request.uri().path().strip_prefix('/').and_then(|path| path.strip_prefix(V1BETA));
    if let Some(uri) = call.and_then(|call| format!("/{V1}{call}").parse().ok()) {
        *request.uri_mut() = uri;
        request.extensions_mut().insert(Called);
    }
    request
}

/// Clients check the type of what an operation holds.
pub fn rename(packed: Any) -> Any {
    Any { type_url: packed.type_url.replace(V1, V1BETA), ..packed }
}
