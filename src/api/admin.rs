//! `muster.v1.Admin`.

use std::time::Duration;

use tonic::{Request, Response};

use super::{Api, Reply};
use crate::cluster::{names, user};
use crate::control::{Caller, Role};
use crate::error::Violations;
use crate::pb::muster::{self as pb, admin_server::Admin};
use crate::pb::timestamp;

const DEFAULT_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
const LONGEST_TTL: Duration = Duration::from_secs(3653 * 24 * 3600);
/// A token must fit in a header.
const MAX_PROJECTS: usize = 50;

#[tonic::async_trait]
impl Admin for Api {
    async fn get_server(&self, request: Request<pb::GetServerRequest>) -> Reply<pb::Server> {
        let (caller, _) = self.open(request)?;
        let default_zone = self.control.zones().await?.into_iter().next().unwrap_or_default();
        Ok(Response::new(pb::Server {
            version: env!("CARGO_PKG_VERSION").into(),
            rehearsal: self.control.catalog.rehearsal,
            default_location: names::location_of(&default_zone).into(),
            default_zone,
            caller_is_admin: caller.admin,
        }))
    }

    async fn stop_server(&self, request: Request<pb::StopServerRequest>) -> Reply<()> {
        self.open(request)?.0.require_admin("stop the server")?;
        self.stop.cancel();
        Ok(Response::new(()))
    }

    async fn create_token(&self, request: Request<pb::CreateTokenRequest>) -> Reply<pb::Token> {
        let (caller, request) = self.open(request)?;
        caller.require_admin("issue tokens")?;

        let mut violations = Violations::default();
        violations.check("user", user::check_name(&request.user));
        let admin = request.role() == pb::Role::Admin;
        let role = match request.role() {
            pb::Role::Viewer => Some(Role::Viewer),
            pb::Role::User => Some(Role::User),
            pb::Role::Editor | pb::Role::Admin => Some(Role::Editor),
            pb::Role::Unspecified => None,
        };
        let role = violations.check("role", role.ok_or_else(|| "is required".into()));
        if admin != request.projects.is_empty() || request.projects.len() > MAX_PROJECTS {
            violations.add(
                "projects",
                format!("must be empty for ADMIN, and else list 1 to {MAX_PROJECTS}"),
            );
        }
        for (index, project) in request.projects.iter().enumerate() {
            violations.check(format!("projects[{index}]"), names::check_project(project));
        }
        let ttl = request.ttl.map_or(DEFAULT_TTL, |ttl| ttl.try_into().unwrap_or_default());
        if !(Duration::from_secs(1)..=LONGEST_TTL).contains(&ttl) {
            violations.add("ttl", "must be from a second to ten years");
        }
        violations.finish()?;

        let roles =
            request.projects.into_iter().filter_map(|project| Some((project, role?))).collect();
        let (token, expiry) =
            self.control.issue_token(Caller { user: request.user, admin, roles }, ttl).await?;
        Ok(Response::new(pb::Token { token, expire_time: Some(timestamp(expiry)) }))
    }
}
