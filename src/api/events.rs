//! Listing and watching events, for the `muster.v1.Care` service.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::handler::{Api, Replies, field};
use super::listing::{Item, ListRequest, Listing};
use crate::cluster::ClusterName;
use crate::cluster::names::ClusterPattern;
use crate::control::{Caller, Role};
use crate::error::{Kind, Result};
use crate::events::{Feed, Position, message, parse_filter};
use crate::filter::Filter;
use crate::pb::muster::{self as pb, WatchEventsResponse};
use crate::store::events::{self, Index};
use crate::store::{Page, clusters};

/// The most events that one page looks at, whatever its filter.
const MOST_EXAMINED: usize = 3000;
/// A watcher hears from the server at least this often, which keeps its token and its connection fresh.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(20);

/// The events that a call is about, and that its caller may see.
struct Selection {
    caller: Caller,
    pattern: ClusterPattern,
}

impl Selection {
    fn new(caller: Caller, parent: &str) -> Result<Self> {
        Ok(Self { caller, pattern: ClusterPattern::parse(parent).map_err(field("parent"))? })
    }

    fn covers(&self, event: &events::Model) -> bool {
        let name = ClusterName::parse(&event.cluster)
            .unwrap_or_else(|_| ClusterName::new(&event.project, "", ""));
        self.caller.has(Role::Viewer, &event.project) && self.pattern.covers(&name)
    }

    /// The parts of the log that hold every match.
    fn indexes(&self, filter: &Filter<pb::Event>) -> Vec<Index> {
        let required = |field| filter.required_text(field).map(String::from);
        let cluster = self.pattern.exact().map(|name| name.to_string()).or(required("cluster"));
        let project = self.pattern.project.clone().or(required("project"));
        match cluster
            .map(Index::Cluster)
            .or(required("kind").map(Index::Kind))
            .or(project.map(Index::Project))
        {
            Some(index) => vec![index],
            None if self.caller.admin => vec![Index::All],
            None => self.caller.roles.keys().cloned().map(Index::Project).collect(),
        }
    }
}

pub async fn list(
    api: &Api,
    caller: Caller,
    request: pb::ListEventsRequest,
) -> Result<pb::ListEventsResponse> {
    let pb::ListEventsRequest { parent, page_size, page_token, filter } = request;
    let (db, selection) = (api.control.store.read(), &Selection::new(caller, &parent)?);
    // Earlier clusters of the same name are left out.
    let mut since = 0;
    if let Some(name) = selection.pattern.exact() {
        match clusters::named(db, &name).await {
            Ok(cluster) => since = cluster.create_time,
            Err(error)
                if events::before(db, &Index::Cluster(name.to_string()), i64::MAX, 1)
                    .await?
                    .is_empty() =>
            {
                return Err(error);
            }
            Err(_) => {}
        }
    }
    let listing =
        Listing::new(ListRequest { parent, page_size, page_token, filter, ..Default::default() })?;
    let indexes = &selection.indexes(listing.filter());
    let fetch = |page: Page| async move {
        let (number, mut rows) = (page.after.map_or(i64::MAX, |it| it.0), Vec::new());
        for index in indexes {
            rows.extend(events::before(db, index, number, page.limit).await?);
        }
        rows.sort_by_key(|row| -row.number);
        let rows = rows.into_iter().take(page.limit as usize).take_while(|row| row.time >= since);
        Ok(rows
            .map(|row| Item::numbered(row.number, selection.covers(&row).then(|| message(row))))
            .collect())
    };
    let (events, next_page_token) = listing.examining_at_most(MOST_EXAMINED).collect(fetch).await?;
    Ok(pb::ListEventsResponse { events, next_page_token })
}

struct Watch {
    api: Api,
    /// The call's `authorization` header. A watch may last for months, so it ends with its token.
    authorization: Vec<u8>,
    selection: Selection,
    filter: Filter<pb::Event>,
    feed: Feed,
    position: Position,
}

pub async fn watch(
    api: &Api,
    authorization: Vec<u8>,
    caller: Caller,
    request: pb::WatchEventsRequest,
) -> Result<Replies<WatchEventsResponse>> {
    let selection = Selection::new(caller, &request.parent)?;
    let filter = parse_filter(&request.filter).map_err(field("filter"))?;
    let position = match request.resume_token.trim() {
        "" => Position::end_of_log(&api.control.store).await?,
        token => Position::parse(token)?,
    };
    let feed = Feed::resume(&api.control.store, position).await?;
    let watch = Watch { api: api.clone(), authorization, selection, filter, feed, position };
    let first = watch.bookmark();
    let batches = stream::try_unfold(watch, |mut watch| async move {
        Result::<_>::Ok(Some((stream::iter(watch.next().await?).map(Ok), watch)))
    });
    let responses = batches.map_err(tonic::Status::from).try_flatten();
    Ok(stream::iter([Ok(first)]).chain(responses).boxed())
}

impl Watch {
    fn bookmark(&self) -> WatchEventsResponse {
        WatchEventsResponse { event: None, resume_token: self.position.to_string() }
    }

    /// Waits for the next matches, or else until a bookmark is due.
    async fn next(&mut self) -> Result<Vec<WatchEventsResponse>> {
        let deadline = tokio::time::Instant::now() + BOOKMARK_PERIOD;
        loop {
            let rows = tokio::select! {
                rows = self.feed.next() => rows?,
                () = tokio::time::sleep_until(deadline) => Vec::new(),
                () = self.api.stop.cancelled() => return Err(Kind::Unavailable.because("the server is stopping")),
            };
            self.selection.caller =
                self.api.control.tokens.authenticate(Some(&self.authorization))?;
            self.position = rows.last().map_or(self.position, Position::after);
            let events = rows.into_iter().filter(|row| self.selection.covers(row)).map(message);
            let respond = |event: pb::Event| WatchEventsResponse {
                resume_token: event.id.clone(),
                event: Some(event),
            };
            let matches =
                Vec::from_iter(events.filter(|event| self.filter.matches(event)).map(respond));
            if !matches.is_empty() {
                return Ok(matches);
            } else if tokio::time::Instant::now() >= deadline {
                return Ok(vec![self.bookmark()]);
            }
        }
    }
}
