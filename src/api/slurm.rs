//! Slurm's REST API, under each cluster's URL.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, header};
use serde_json::Value;

use super::bodies::{self, Unread};
use crate::cluster::ClusterName;
use crate::control::{Caller, Control};
use crate::document::{self, MAX_BYTES};
use crate::error::{Error, Kind, Result};
use crate::jobs::rest::{self, Envelope, Meta, Version};
use crate::jobs::{Answer, Jobs, Refusal, Selector, Signal};
use crate::metrics::{self, Timed};
use crate::store::events::NewEvent;
use crate::words::quoted;

const CLUSTER: &str = "/v1/projects/{project}/locations/{location}/clusters/{cluster}";

/// An error found before a route is reached. slurmrestd sends these as plain text, without an
/// envelope.
type PlainError = (StatusCode, String);

enum Call {
    Ping,
    List,
    Submit,
    Get(String),
    Signal(String),
}

pub fn routes(control: Arc<Control>) -> Router {
    // A call that changes a job has a task of its own, so that hanging up cannot keep it out of the event log.
    let handler = any(move |request: Request| async move {
        match request.method() == Method::GET {
            true => serve(control, request).await,
            false => tokio::spawn(serve(control, request))
                .await
                .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, String::new()))?,
        }
    });
    let paths = ["slurm/{*route}", "slurmdb/{*route}", "openapi", "openapi.json", "openapi/v3"];
    paths.into_iter().fold(Router::new(), |router, path| {
        router.route(&format!("{CLUSTER}/{path}"), handler.clone())
    })
}

async fn serve(control: Arc<Control>, request: Request) -> Result<Response, PlainError> {
    let (started, (head, body)) = (Instant::now(), request.into_parts());
    let segments: Vec<&str> = head.uri.path().trim_end_matches('/').split('/').collect();
    let (base, route) = segments.split_at(8);
    let caller = authenticate(&control, &head.headers).await?;
    check_accept(&head.headers)?;
    let cluster =
        ClusterName::parse(&base[2..].join("/")).map_err(|why| (StatusCode::NOT_FOUND, why))?;
    if route[0] == "slurmdb" {
        return Err((
            StatusCode::NOT_FOUND,
            "slurmdb is not served; run sacct with `muster exec`".into(),
        ));
    }
    if route[0] != "slurm" {
        caller.map_err(|error| (StatusCode::UNAUTHORIZED, error.message))?;
        return Ok(json(StatusCode::OK, rest::document(&base.join("/")).to_string().into()));
    }
    let (version, call) = find_route(&head.method, &route[1..])?;

    let mut envelope = Envelope::new(version);
    let source = head
        .extensions
        .get::<ConnectInfo<SocketAddr>>()
        .map(|it| format!("[{}]:{}", it.ip(), it.port()));
    let mut meta = Meta {
        source: source.unwrap_or_default(),
        cluster: cluster.slurm_name(),
        ..Meta::default()
    };
    let jobs = async {
        let caller = caller.as_ref().map_err(Error::clone)?;
        super::roles::admit_to_slurm(caller, call.name(), &cluster.project)?;
        match call {
            Call::Submit => control.jobs(&control.require_account(caller).await?, &cluster).await,
            _ => control.jobs(caller, &cluster).await,
        }
    };
    let outcome = match jobs.await {
        Ok(jobs) => {
            let body = parse_body(bodies::read_text(&head, body).await)?;
            let caller = caller.unwrap_or_default();
            (meta.user, meta.release) = (caller.user.clone(), jobs.release().await);
            let answered = answer(&jobs, version, &call, &head, &body, &mut envelope).await;
            if let Ok(Some((kind, job))) = &answered {
                let event = NewEvent::by(&caller.actor(), kind, job, "");
                control.recorder.record(event.about(&cluster.to_string())).await;
            }
            answered.map(drop)
        }
        Err(error) => Err(error.into()),
    };
    if let Err(refusal) = outcome {
        envelope.refuse(refusal);
    }
    let status = StatusCode::from_u16(envelope.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let method = format!("slurm/{}/{}", version.name(), call.name());
    metrics::time(Timed::Rpc, [("method", &method), ("code", status.as_str())], started.elapsed());
    Ok(json(status, envelope.finish(meta)))
}

/// If the call changes a job, this returns the kind of its event and the job's id.
async fn answer(
    jobs: &Jobs,
    version: Version,
    call: &Call,
    head: &Parts,
    body: &Value,
    envelope: &mut Envelope,
) -> Answer<Option<(&'static str, String)>> {
    let query = |name: &str| {
        let mut pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
    };
    match call {
        Call::Ping => {
            let (started, (hostname, is_up)) = (Instant::now(), jobs.ping().await);
            envelope.pinged(&hostname, is_up, started.elapsed().as_micros() as u64);
        }
        Call::List => {
            let since = parse_time(&query("update_time"))?;
            let mut current = jobs.current().await?;
            if current.change_time < since {
                envelope.warn("update_time", format!("No job changes since update_time={since}"));
                current.jobs.clear();
            }
            envelope.list(current.jobs, current.change_time);
        }
        Call::Submit => {
            let description = rest::read(body, version, &mut envelope.warnings)?;
            let receipt = jobs.submit(description, "").await?;
            let id = receipt.id.to_string();
            envelope.submitted(receipt);
            return Ok(Some(("submit_job", id)));
        }
        Call::Get(id) => {
            let (id, step) = id.split_once('.').unwrap_or((id, ""));
            if !step.is_empty() {
                envelope.warn("job_id", "steps are not shown, so this is the whole job");
            }
            envelope.list(jobs.find(Selector::parse(id)?).await?, chrono::Utc::now().timestamp());
        }
        Call::Signal(id) => {
            let signal = Signal::parse(&query("signal"))
                .map_err(|why| Refusal::bad_request("signal", why))?;
            envelope.signalled(jobs.signal(Selector::parse(id)?, signal).await?);
            return Ok(Some(("cancel_job", id.clone())));
        }
    }
    Ok(None)
}

impl Call {
    fn name(&self) -> &'static str {
        match self {
            Self::Ping => "Ping",
            Self::List => "ListJobs",
            Self::Submit => "SubmitJob",
            Self::Get(_) => "GetJob",
            Self::Signal(_) => "CancelJob",
        }
    }
}

pub fn token_in(headers: &HeaderMap) -> Option<String> {
    Some(String::from_utf8_lossy(headers.get("x-slurm-user-token")?.as_bytes()).trim().into())
}

/// Authenticates the caller. A missing token is the outer error. A bad token is the inner error,
/// which goes in the envelope, where clients look for it.
async fn authenticate(
    control: &Control,
    headers: &HeaderMap,
) -> Result<Result<Caller>, PlainError> {
    let header =
        |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let caller = match (token_in(headers), headers.get(header::AUTHORIZATION)) {
        (Some(token), None) => control.tokens.verify(&token),
        (None, Some(bearer)) => control.tokens.authenticate(Some(bearer.as_bytes())),
        _ => {
            let why = "Authentication failure: send a token as either X-SLURM-USER-TOKEN or `Authorization: Bearer`";
            return Err((StatusCode::UNAUTHORIZED, why.into()));
        }
    };
    let caller = async { control.with_account(&caller?).await }.await;
    Ok(caller.and_then(|caller| {
        match header("x-slurm-user-name").filter(|name| !name.is_empty() && *name != caller.user) {
            Some(name) => Err(Kind::Unauthenticated.because(format!(
                "X-SLURM-USER-NAME is {}, and the token is `{}`'s",
                quoted(&name),
                caller.user
            ))),
            None => Ok(caller),
        }
    }))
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

fn find_route(method: &Method, route: &[&str]) -> Result<(Version, Call), PlainError> {
    let no_such = |status, what: &str| {
        (status, format!("There is no such {what}; `openapi`, beside `slurm`, lists what there is"))
    };
    let version = Version::ALL.into_iter().find(|version| route.first() == Some(&version.name()));
    let version = version.ok_or_else(|| no_such(StatusCode::NOT_FOUND, "version"))?;
    let id =
        |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let call = match (method.as_str(), &route[1..]) {
        ("GET", ["ping"]) => Call::Ping,
        ("GET", ["jobs"]) => Call::List,
        ("POST", ["job", "submit"]) => Call::Submit,
        ("GET", ["job", job]) if *job != "submit" => Call::Get(id(job)),
        ("DELETE", ["job", job]) if *job != "submit" => Call::Signal(id(job)),
        (_, ["ping" | "jobs"] | ["job", _]) => {
            return Err(no_such(StatusCode::METHOD_NOT_ALLOWED, "method here"));
        }
        _ => return Err(no_such(StatusCode::NOT_FOUND, "route")),
    };
    Ok((version, call))
}

/// Parses the body as JSON whatever its `Content-Type`, since `curl -d` declares a form.
fn parse_body(text: Result<String, Unread>) -> Result<Value, PlainError> {
    let parsed = match text {
        Ok(text) if text.is_empty() => Ok(Value::Null),
        Ok(text) => bodies::without_stalling(text.len(), || document::parse_json(&text)),
        Err(Unread::Refused(error)) => Err(error.message),
        Err(Unread::TooLarge) => {
            let why = format!("The body is larger than {} MiB", MAX_BYTES >> 20);
            return Err((StatusCode::PAYLOAD_TOO_LARGE, why));
        }
    };
    parsed.map_err(|why| (StatusCode::BAD_REQUEST, format!("Unable to parse query: {why}")))
}

/// Parses seconds since 1970, perhaps with a fraction, or a date and time in RFC 3339.
fn parse_time(text: &str) -> Answer<i64> {
    let seconds = text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it as i64);
    // Query decoding turns an unescaped `+` into a space, so turn it back.
    let dated = || {
        chrono::DateTime::parse_from_rfc3339(&text.replace(' ', "+")).ok().map(|it| it.timestamp())
    };
    seconds.or_else(dated).or(text.is_empty().then_some(0)).ok_or_else(|| {
        let why = format!(
            "`update_time` must be seconds since 1970 or like 2026-01-02T15:04:05Z, not {}",
            quoted(text)
        );
        Refusal::bad_request("update_time", why)
    })
}

fn json(status: StatusCode, body: Vec<u8>) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}
