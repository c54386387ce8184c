//! The `muster.v1.Placement` service: scheduling, holds, hosts and the history of decisions.

mod demand;
mod views;

use std::time::Duration;

use tonic::{Request, Response};

use super::handler::{Api, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use crate::cluster::names;
use crate::control::Role;
use crate::error::{Error, Kind, Result, Violations};
use crate::pb::muster::{self as pb, placement_server::Placement};
use crate::placement::Decision;
use crate::store::{Page, decisions, from_json, holds};

const PROJECT: &str = "projects/{project}";
const MAX_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

#[tonic::async_trait]
impl Placement for Api {
    async fn schedule(&self, request: Request<pb::ScheduleRequest>) -> Reply<pb::ScheduleResponse> {
        let (caller, request) = self.open(request)?;
        let project = project_of(&request.parent)?;
        let mut violations = Violations::default();
        violations.check("request_id", names::check_request_id(&request.request_id));
        let ttl = request.ttl.map(|ttl| Duration::try_from(ttl).unwrap_or_default());
        if ttl.is_some_and(|ttl| ttl.is_zero() || ttl > MAX_TTL) {
            violations.add("ttl", "must be more than zero and at most 30 days");
        }
        let mut wanted = demand::read(request.demand, &caller, project, &self.control, violations)?;
        (wanted.request_id, wanted.commit, wanted.ttl) = (request.request_id, request.commit, ttl);
        let decision = self.control.schedule(&caller, wanted).await?;
        Ok(Response::new(pb::ScheduleResponse {
            holds: decision.holds.iter().map(views::hold).collect(),
            refusal: decision.refusal.clone(),
            decision: views::decision_name(&decision),
        }))
    }

    async fn forecast(&self, request: Request<pb::ForecastRequest>) -> Reply<pb::ForecastResponse> {
        let (caller, request) = self.open(request)?;
        let project = project_of(&request.parent)?;
        let limit = match request.limit {
            0 => 20,
            limit => usize::try_from(limit)
                .map_err(|_| Error::invalid("limit", "cannot be negative"))?
                .min(1000),
        };
        let wanted =
            demand::read(request.demand, &caller, project, &self.control, Violations::default())?;
        let forecast = self.control.ports().placement.read(|scheduler| {
            scheduler.check_hosts(&wanted).map(|()| scheduler.forecast(&wanted, limit, request.all))
        });
        Ok(Response::new(views::forecast(forecast.await??)))
    }

    async fn commit_holds(
        &self,
        request: Request<pb::CommitHoldsRequest>,
    ) -> Reply<pb::CommitHoldsResponse> {
        let (_, request) = self.open(request)?;
        let project = project_of(&request.parent)?;
        let holds =
            self.control.commit_holds(project.into(), hold_ids(project, &request.names)?).await?;
        Ok(Response::new(pb::CommitHoldsResponse {
            holds: holds.iter().map(views::hold).collect(),
        }))
    }

    async fn release_holds(&self, request: Request<pb::ReleaseHoldsRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        let project = project_of(&request.parent)?;
        Ok(Response::new(
            self.control.release_holds(project.into(), hold_ids(project, &request.names)?).await?,
        ))
    }

    async fn list_holds(
        &self,
        request: Request<pb::ListHoldsRequest>,
    ) -> Reply<pb::ListHoldsResponse> {
        let (caller, request) = self.open(request)?;
        let pb::ListHoldsRequest { parent, page_size, page_token, filter } = request;
        let project = names::parse_project(&parent).map_err(field("parent"))?;
        let listing = Listing::new(ListRequest {
            parent,
            page_size,
            page_token,
            filter,
            ..Default::default()
        })?;
        let item = |row: holds::Model| {
            let hold = from_json(&row.hold, "hold")
                .ok()
                .filter(|_| caller.has(Role::Viewer, &row.project));
            Item { create_time: 0, name: row.id, message: hold.as_ref().map(views::hold) }
        };
        let (db, project, item) = (self.control.store.read(), project.as_deref(), &item);
        let fetch = |page: Page| async move {
            Ok(holds::list(db, project, &page).await?.into_iter().map(item).collect())
        };
        let (holds, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListHoldsResponse { holds, next_page_token }))
    }

    async fn list_hosts(
        &self,
        request: Request<pb::ListHostsRequest>,
    ) -> Reply<pb::ListHostsResponse> {
        let (_, request) = self.open(request)?;
        let pb::ListHostsRequest { page_size, page_token, filter } = request;
        let listing =
            Listing::new(ListRequest { page_size, page_token, filter, ..Default::default() })?;
        let fetch = |page: Page| {
            self.control.ports().placement.read(move |scheduler| {
                let (map, last) = (scheduler.board.map.clone(), page.after.unwrap_or_default().1);
                let rest = map.hosts.partition_point(|host| host.name <= last)..map.hosts.len();
                let item = |at: usize| Item {
                    create_time: 0,
                    name: map.hosts[at].name.clone(),
                    message: Some(views::host(scheduler.report(at))),
                };
                rest.take(page.limit as usize).map(item).collect()
            })
        };
        let (hosts, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListHostsResponse { hosts, next_page_token }))
    }

    async fn get_host(&self, request: Request<pb::GetHostRequest>) -> Reply<pb::Host> {
        let (_, request) = self.open(request)?;
        self.host(&request.name, None).await
    }

    async fn enable_host(&self, request: Request<pb::EnableHostRequest>) -> Reply<pb::Host> {
        let (_, request) = self.open(request)?;
        self.host(&request.name, Some(true)).await
    }

    async fn disable_host(&self, request: Request<pb::DisableHostRequest>) -> Reply<pb::Host> {
        let (_, request) = self.open(request)?;
        self.host(&request.name, Some(false)).await
    }

    async fn refresh_hosts(
        &self,
        request: Request<pb::RefreshHostsRequest>,
    ) -> Reply<pb::RefreshHostsResponse> {
        self.open(request)?;
        let host_count = self.control.follow_hosts().await? as i32;
        Ok(Response::new(pb::RefreshHostsResponse { host_count }))
    }

    async fn clean_up_holds(
        &self,
        request: Request<pb::CleanUpHoldsRequest>,
    ) -> Reply<pb::CleanUpHoldsResponse> {
        let (_, request) = self.open(request)?;
        let findings = self.control.clean_up_holds(request.validate_only).await?;
        Ok(Response::new(pb::CleanUpHoldsResponse {
            findings: findings.into_iter().map(views::finding).collect(),
        }))
    }

    async fn list_decisions(
        &self,
        request: Request<pb::ListDecisionsRequest>,
    ) -> Reply<pb::ListDecisionsResponse> {
        let (caller, request) = self.open(request)?;
        let pb::ListDecisionsRequest { parent, page_size, page_token, filter } = request;
        let project = names::parse_project(&parent).map_err(field("parent"))?;
        let listing = Listing::new(ListRequest {
            parent,
            page_size,
            page_token,
            filter,
            order_by: "name desc".into(),
        })?;
        let item = |row: decisions::Model| {
            let decision = from_json(&row.decision, "decision")
                .ok()
                .filter(|_| caller.has(Role::Viewer, &row.project));
            let brief = |it: Decision| pb::Decision {
                holds: Vec::new(),
                log: Vec::new(),
                ..views::decision(it)
            };
            Item { create_time: 0, name: row.id, message: decision.map(brief) }
        };
        let (db, project, item) = (self.control.store.read(), project.as_deref(), &item);
        let fetch = |page: Page| async move {
            Ok(decisions::list(db, project, &page).await?.into_iter().map(item).collect())
        };
        let (decisions, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListDecisionsResponse { decisions, next_page_token }))
    }

    async fn get_decision(&self, request: Request<pb::GetDecisionRequest>) -> Reply<pb::Decision> {
        let (_, request) = self.open(request)?;
        let [project, id] = names::parse(&request.name, "projects/{project}/decisions/{decision}")
            .map_err(field("name"))?;
        let row = decisions::get(self.control.store.read(), id)
            .await?
            .filter(|row| row.project == project);
        let row = row.ok_or_else(|| {
            Kind::NotFound
                .because(format!("the history of project `{project}` has no decision `{id}`"))
        })?;
        Ok(Response::new(views::decision(from_json(&row.decision, "decision")?)))
    }
}

impl Api {
    /// Returns the host, after enabling or disabling it if `enabled` is set.
    async fn host(&self, name: &str, enabled: Option<bool>) -> Reply<pb::Host> {
        let name = host_named(name)?;
        let placement = &self.control.ports().placement;
        if let Some(enabled) = enabled {
            placement.set_enabled(name, enabled).await?;
        }
        let report = placement
            .read(|scheduler| scheduler.find_host(name).map(|at| scheduler.report(at)))
            .await??;
        Ok(Response::new(views::host(report)))
    }
}

pub fn host_named(name: &str) -> Result<&str> {
    name.strip_prefix("hosts/")
        .ok_or_else(|| Error::invalid("name", "is not of the form hosts/{host}"))
}

fn project_of(parent: &str) -> Result<&str> {
    let [project] = names::parse(parent, PROJECT).map_err(field("parent"))?;
    Ok(project)
}

fn hold_ids(project: &str, names: &[String]) -> Result<Vec<String>> {
    let mut violations = Violations::default();
    if names.is_empty() {
        violations.add("names", "is required");
    }
    let id = |name| match names::parse(name, "projects/{project}/holds/{hold}")? {
        [owner, id] if owner == project => Ok(id.to_owned()),
        _ => Err(format!("is not in project `{project}`")),
    };
    let ids = names
        .iter()
        .enumerate()
        .filter_map(|(index, name)| violations.check(format!("names[{index}]"), id(name)))
        .collect();
    violations.finish().map(|()| ids)
}
