//! Slurm's REST API, under each cluster's URL.

mod jobs;
mod route;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::Value;

use self::route::{Passage, PlainError, Route};
use super::bodies::{self, Unread};
use crate::cluster::ClusterName;
use crate::control::{Caller, Control, bearer_token};
use crate::document::{self, MAX_BYTES};
use crate::error::{Error, Kind, Result};
use crate::jobs::rest::{self, Envelope, Meta, Version};
use crate::jobs::{Answer, Jobs, RestRequest, RestResponse};
use crate::metrics::{self, Timed};
use crate::store::events::NewEvent;
use crate::words::{clip, quoted};

const CLUSTER: &str = "/v1/projects/{project}/locations/{location}/clusters/{cluster}";

/// One request, once its cluster, caller and route are known.
struct Call {
    control: Arc<Control>,
    head: Parts,
    cluster: ClusterName,
    /// A bad token is reported in the envelope, where clients look for it.
    caller: Result<Caller>,
    route: Route,
}

pub fn routes(control: Arc<Control>) -> Router {
    let handler = any(move |request: Request| serve(control, request));
    let paths = ["slurm/{*route}", "slurmdb/{*route}", "openapi", "openapi.json", "openapi/v3"];
    paths.into_iter().fold(Router::new(), |router, path| {
        router.route(&format!("{CLUSTER}/{path}"), handler.clone())
    })
}

/// The cluster whose Slurm REST API has this path.
pub fn cluster_in(path: &str) -> Option<ClusterName> {
    route::split(path)?.0.ok()
}

async fn serve(control: Arc<Control>, request: Request) -> Result<Response, PlainError> {
    let (head, body) = request.into_parts();
    let token = one_token_in(&head.headers)?;
    let (cluster, path) =
        route::split(head.uri.path()).ok_or((StatusCode::NOT_FOUND, String::new()))?;
    let cluster = cluster.map_err(|why| (StatusCode::NOT_FOUND, why))?;
    let caller = authenticate(&control, token, &head.headers, &cluster).await;
    let route = Route::find(&head.method, &path)?;
    let call = Call { control, head, cluster, caller, route };
    match call.route.is_read() {
        true => call.serve(body).await,
        // In a task of its own, so that hanging up cannot keep a change out of the event log.
        false => tokio::spawn(call.serve(body))
            .await
            .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, String::new()))?,
    }
}

impl Call {
    async fn serve(self, body: Body) -> Result<Response, PlainError> {
        let started = Instant::now();
        let (group, response) = match &self.route {
            Route::OpenApi => return self.describe(),
            Route::Jobs(version, call) => {
                (version.name(), self.answer(*version, call, body).await?)
            }
            Route::Slurmrestd(passage) => ("slurmrestd", self.pass_on(passage, body).await?),
        };
        let (method, status) = (format!("slurm/{group}/{}", self.route.name()), response.status());
        metrics::time(
            Timed::Rpc,
            [("method", &method), ("code", status.as_str())],
            started.elapsed(),
        );
        Ok(response)
    }

    fn describe(&self) -> Result<Response, PlainError> {
        check_accept(&self.head.headers)?;
        self.caller.as_ref().map_err(|error| (StatusCode::UNAUTHORIZED, error.message.clone()))?;
        Ok(json(200, rest::document(&format!("/v1/{}", self.cluster)).to_string().into()))
    }

    async fn answer(
        &self,
        version: Version,
        call: &route::JobCall,
        body: Body,
    ) -> Result<Response, PlainError> {
        check_accept(&self.head.headers)?;
        let mut envelope = Envelope::new(version);
        let jobs = match self.admit().await {
            Ok(jobs) => jobs,
            Err(error) => return Ok(self.reply(envelope, None, Err(error.into())).await),
        };
        let body = parse_body(&read_body(&self.head, body).await?)?;
        let answered =
            jobs::answer(&jobs, version, call, &self.head.uri, &body, &mut envelope).await;
        if let Ok(Some((kind, job))) = &answered {
            self.record(kind, job).await;
        }
        Ok(self.reply(envelope, Some(&jobs), answered.map(drop)).await)
    }

    async fn pass_on(&self, passage: &Passage, body: Body) -> Result<Response, PlainError> {
        let Passage { is_for_accounting, version, ref path, is_read } = *passage;
        let name = format!("v0.0.{version}");
        let oldest = Version::ALL[0];
        let envelope = Envelope::new(
            Version::ALL.into_iter().rfind(|it| *it.name() <= *name).unwrap_or(oldest),
        );
        let jobs = match self.admit().await {
            Ok(jobs) => jobs,
            Err(error) => return Ok(self.reply(envelope, None, Err(error.into())).await),
        };
        let Parts { method, uri, headers, .. } = &self.head;
        let header = |name| headers.get(&name).map(|value| (name, value.clone()));
        let mut headers = HeaderMap::from_iter(
            [header::ACCEPT, header::CONTENT_TYPE].into_iter().filter_map(header),
        );
        let body = read_body(&self.head, body).await?;
        // `curl -d` declares a form, as it does for the routes of jobs.
        if body.starts_with('{') {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let request = RestRequest {
            is_read,
            method: method.clone(),
            is_for_accounting,
            version,
            route: uri.query().map_or(path.clone(), |query| format!("{path}?{query}")),
            headers,
            body,
        };
        let RestResponse { status, content_type, body } = match jobs.ask_slurmrestd(&request).await
        {
            Ok(response) => response,
            Err(refusal) => return Ok(self.reply(envelope, Some(&jobs), Err(refusal)).await),
        };
        if !is_read && status < 400 {
            let root = if is_for_accounting { "slurmdb" } else { "slurm" };
            self.record("call_slurmrestd", &clip(&format!("{method} {root}/{name}/{path}"), 200))
                .await;
        }
        let mut response = json(status, body);
        if let Some(content_type) = content_type {
            response.headers_mut().insert(header::CONTENT_TYPE, content_type);
        }
        Ok(response)
    }

    async fn admit(&self) -> Result<Jobs> {
        let (control, caller) = (&self.control, self.caller.as_ref().map_err(Error::clone)?);
        super::roles::admit_to_slurm(caller, self.route.name(), &self.cluster.project)?;
        match self.route {
            Route::Jobs(_, route::JobCall::Submit)
            | Route::Slurmrestd(Passage { is_read: false, .. }) => {
                control.jobs(&control.require_account(caller).await?, &self.cluster).await
            }
            _ => control.jobs(caller, &self.cluster).await,
        }
    }

    async fn record(&self, kind: &'static str, subject: &str) {
        let actor = self.caller.as_ref().map(Caller::actor).unwrap_or_default();
        let event = NewEvent::by(&actor, kind, subject, "");
        self.control.recorder.record(event.about(&self.cluster.to_string())).await;
    }

    /// `jobs` is `None` if the caller was not admitted, and so learns nothing of the cluster.
    async fn reply(
        &self,
        mut envelope: Envelope,
        jobs: Option<&Jobs>,
        outcome: Answer<()>,
    ) -> Response {
        let address = self.head.extensions.get::<ConnectInfo<SocketAddr>>();
        let mut meta = Meta {
            source: address.map(|it| format!("[{}]:{}", it.ip(), it.port())).unwrap_or_default(),
            cluster: self.cluster.slurm_name(),
            ..Meta::default()
        };
        if let (Some(jobs), Ok(caller)) = (jobs, &self.caller) {
            (meta.user, meta.release) = (caller.user.clone(), jobs.release().await);
        }
        if let Err(refusal) = outcome {
            envelope.refuse(refusal);
        }
        json(envelope.status, envelope.finish(meta))
    }
}

pub fn token_in(headers: &HeaderMap) -> Option<String> {
    Some(String::from_utf8_lossy(headers.get("x-slurm-user-token")?.as_bytes()).trim().into())
}

/// `None` if `Authorization` has another scheme than `Bearer`.
fn one_token_in(headers: &HeaderMap) -> Result<Option<String>, PlainError> {
    match (token_in(headers), headers.get(header::AUTHORIZATION)) {
        (Some(token), None) => Ok(Some(token)),
        (None, Some(value)) => Ok(bearer_token(Some(value.as_bytes())).map(String::from)),
        _ => {
            let why = "Authentication failure: send a token as either X-SLURM-USER-TOKEN or `Authorization: Bearer`";
            Err((StatusCode::UNAUTHORIZED, why.into()))
        }
    }
}

async fn authenticate(
    control: &Control,
    token: Option<String>,
    headers: &HeaderMap,
    cluster: &ClusterName,
) -> Result<Caller> {
    let Some(token) = token else { return control.tokens.authenticate(None) };
    let caller = control.with_account(&control.verify_for_slurm(&token, cluster).await?).await?;
    let named = headers.get("x-slurm-user-name").map(|it| String::from_utf8_lossy(it.as_bytes()));
    match named.filter(|name| !name.is_empty() && *name != caller.user) {
        Some(name) => Err(Kind::Unauthenticated.because(format!(
            "X-SLURM-USER-NAME is {}, and the token is `{}`'s",
            quoted(&name),
            caller.user
        ))),
        None => Ok(caller),
    }
}

fn check_accept(headers: &HeaderMap) -> Result<(), PlainError> {
    let accepted =
        headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("*/*");
    match ["json", "*/*", "application/*"].iter().any(|kind| accepted.contains(kind)) {
        true => Ok(()),
        false => Err((
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Replies are JSON, which Accept does not allow".into(),
        )),
    }
}

async fn read_body(head: &Parts, body: Body) -> Result<String, PlainError> {
    bodies::read_text(head, body).await.map_err(|unread| match unread {
        Unread::Refused(error) => unparsed(error.message),
        Unread::TooLarge => (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The body is larger than {} MiB", MAX_BYTES >> 20),
        ),
    })
}

/// Parses the body as JSON whatever its `Content-Type`, since `curl -d` declares a form.
fn parse_body(text: &str) -> Result<Value, PlainError> {
    match text {
        "" => Ok(Value::Null),
        _ => bodies::without_stalling(text.len(), || document::parse_json(text)).map_err(unparsed),
    }
}

fn unparsed(why: String) -> PlainError {
    (StatusCode::BAD_REQUEST, format!("Unable to parse query: {why}"))
}

fn json(status: u16, body: Vec<u8>) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}
