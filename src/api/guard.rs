//! Middleware that rejects a call before it costs anything: when its user is over a rate limit, or
//! when the database is unreachable.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use prost_reflect::MethodDescriptor;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::bodies::{Budget, Charge, check_messages};
use super::handler::is_grpc;
use super::roles::needs_token;
use crate::config::Limits;
use crate::control::{Caller, Control, bearer_token};
use crate::error::{Error, Kind, Result};
use crate::pb::POOL;

const MOST_IDLE_USERS: usize = 10_000;

pub struct Guard {
    pub control: Arc<Control>,
    /// Tracks the calls that have not been answered yet.
    pub calls: TaskTracker,
    pub by_user: Mutex<HashMap<String, Allowance>>,
}

pub struct Allowance {
    /// A token bucket: how many calls may begin now. It refills completely in one second.
    calls: f64,
    filled: Instant,
    /// Counts open calls: each holds a clone of this `Arc`.
    open: Arc<()>,
    budget: Budget,
}

impl Allowance {
    fn new(limits: Limits, now: Instant) -> Self {
        Self {
            calls: limits.calls_per_second.get().into(),
            filled: now,
            open: Arc::default(),
            budget: Budget::default(),
        }
    }

    fn admit(&mut self, limits: Limits, now: Instant) -> Result<Arc<()>, String> {
        let rate = f64::from(limits.calls_per_second.get());
        self.calls = rate.min(self.calls + rate * (now - self.filled).as_secs_f64());
        self.filled = now;
        if Arc::strong_count(&self.open) > limits.open_calls.get() as usize {
            return Err(format!(
                "has {} calls open, the most that `limits.open_calls` allows",
                limits.open_calls
            ));
        }
        if self.calls < 1.0 {
            return Err(format!(
                "makes over {rate} calls a second, the most that `limits.calls_per_second` allows"
            ));
        }
        self.calls -= 1.0;
        Ok(self.open.clone())
    }
}

/// What a call holds until its response has been sent.
#[derive(Clone)]
struct Admission {
    _open: Option<Arc<()>>,
    charge: Charge,
}

/// Each gRPC method, by the path of its calls.
static METHODS: LazyLock<HashMap<String, MethodDescriptor>> = LazyLock::new(|| {
    let methods = POOL.services().flat_map(|service| Vec::from_iter(service.methods()));
    methods.map(|it| (format!("/{}/{}", it.parent_service().full_name(), it.name()), it)).collect()
});

impl Guard {
    /// Admits a call or refuses it. Administrators have no limits, so that they can always get in.
    /// A REST call with a bad token passes here, because its handler rejects it just as cheaply.
    fn admit(&self, caller: Option<&Caller>) -> Result<Admission> {
        if !self.control.store.is_reachable() {
            return Err(Kind::Unavailable
                .because("the database is unreachable; clusters and their jobs go on"));
        }
        let Some(caller) = caller.filter(|caller| !caller.admin) else {
            return Ok(Admission { _open: None, charge: Charge::new(Budget::default()) });
        };
        let (mut by_user, now) = (self.by_user.lock().unwrap(), Instant::now());
        let limits = self.control.configuration().config.limits;
        let key = caller.identity.as_ref().map_or(caller.user.clone(), |identity| identity.id());
        // A provider of CI identities may never repeat a subject.
        if by_user.len() >= MOST_IDLE_USERS && !by_user.contains_key(&key) {
            by_user.retain(|_, it| {
                Arc::strong_count(&it.open) > 1 || it.filled.elapsed().as_secs() < 1
            });
        }
        let allowance = by_user.entry(key).or_insert_with(|| Allowance::new(limits, now));
        let refuse = |why| Kind::Exhausted.because(format!("`{}` {why}", caller.user));
        let open = allowance.admit(limits, now).map_err(refuse)?;
        Ok(Admission { _open: Some(open), charge: Charge::new(allowance.budget.clone()) })
    }

    /// Also fetches the keys that the handlers will need to check a provider's token.
    async fn caller(&self, headers: &HeaderMap, path: &str, is_grpc: bool) -> Result<Caller> {
        let (tokens, bearer) =
            (&self.control.tokens, headers.get(header::AUTHORIZATION).map(|it| it.as_bytes()));
        let slurms = super::slurm::token_in(headers).filter(|_| !is_grpc && bearer.is_none());
        let Some(token) = slurms.as_deref().or(bearer_token(bearer)) else {
            return tokens.authenticate(None);
        };
        tokens.prepare_for(token).await;
        match super::slurm::cluster_in(path).filter(|_| !is_grpc) {
            Some(cluster) => self.control.verify_for_slurm(token, &cluster).await,
            None => tokens.verify(token),
        }
    }
}

pub async fn guard(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if path == "/healthz" || path.starts_with("/grpc.") || path.starts_with("/console") {
        return next.run(request).await;
    }
    let method = METHODS.get(path).filter(|_| is_grpc(&request));
    let mut caller = guard.caller(request.headers(), path, is_grpc(&request)).await;
    if caller.is_err() {
        // All who make the calls that need no token share one allowance.
        let called = method.or_else(|| super::rest::method_at(request.method(), path));
        if called.is_some_and(|it| !needs_token(it)) {
            caller = Ok(Caller::default());
        }
    }
    let admission = match guard.admit(caller.as_ref().ok()) {
        Ok(admission) => admission,
        Err(error) => return refusal(&request, error),
    };
    let charge = admission.charge.clone();
    match (method, caller) {
        (Some(_), Err(error)) => return Status::from(error).into_http(),
        (Some(method), Ok(caller)) => {
            request = request.map(|body| check_messages(body, method.clone(), caller, charge));
        }
        (None, _) => drop(request.extensions_mut().insert(charge)),
    }
    let response = guard.calls.track_future(next.run(request)).await;
    // A streaming call counts as open until its response body is dropped.
    let keep_open = move |error| {
        let _admission = &admission;
        error
    };
    response.map(|body| Body::new(body.map_err(keep_open)))
}

/// Nothing of the call has been done, so `Retry-After` says that it is safe to repeat.
fn refusal(request: &Request, error: Error) -> Response {
    let mut response = match is_grpc(request) {
        true => Status::from(error.clone()).into_http(),
        false => super::rest::refusal(&error.clone().into()),
    };
    // Slurm's clients parse any JSON body as Slurm's envelope, so they get plain text.
    if super::slurm::cluster_in(request.uri().path()).is_some() {
        response = (response.status(), error.message).into_response();
    }
    response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    response
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn calls_are_limited_by_rate_and_while_they_are_open() {
        let limits =
            Limits { calls_per_second: 4.try_into().unwrap(), open_calls: 2.try_into().unwrap() };
        let start = Instant::now();
        let mut allowance = Allowance::new(limits, start);
        let mut admit = |millis| allowance.admit(limits, start + Duration::from_millis(millis));
        assert_eq!(
            [0, 0, 0, 0, 0, 240, 260].map(|at| admit(at).is_ok()),
            [true, true, true, true, false, false, true]
        );

        let open = [admit(9000).unwrap(), admit(9000).unwrap()];
        assert!(admit(9000).unwrap_err().contains("2 calls open"));
        drop(open);
        assert_eq!([9000; 3].map(|at| admit(at).is_ok()), [true, true, false]);
    }
}
