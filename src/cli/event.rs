//! `muster event`, and `muster cluster events`.

use std::time::Duration;

use anyhow::Result;
use tonic::{Code, Status};

use super::client::Client;
use super::outage::Outage;
use super::output::{self, Format, actor, enum_label, id, local_time, note, table};
use crate::error::Error;
use crate::events::parse_filter;
use crate::pb::muster::{Event, ListEventsRequest, ListEventsResponse, WatchEventsRequest};

const OUTAGE_TIMEOUT: Duration = Duration::from_secs(3600);
/// A server says something at least every 20 s, so one that is silent for this long has stalled.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
/// A busy cluster has so many of these that they would push its changes and repairs out of view.
const WITHOUT_USERS_WORK: &str =
    "kind != exec AND kind != submit_job AND kind != update_job AND kind != cancel_job";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the newest events
    List {
        #[command(flatten)]
        selection: Selection,
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Print events as they happen, also across a restart of the server; with -o json, one on each line
    Watch {
        #[command(flatten)]
        selection: Selection,
        /// Begin after the event with this id [default: with the next event]
        #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        resume_token: Option<String>,
        /// Exit after this many events
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        count: Option<u32>,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only the events of this cluster, which may have been deleted
    #[arg(default_value = "-")]
    cluster: String,
    /// Such as 'kind = fail_operation' or 'actor = "users/ann"'
    #[arg(long, default_value = "", hide_default_value = true)]
    filter: String,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { selection: Selection { cluster, filter }, limit } => {
                parse_filter(&filter).map_err(|why| Error::invalid("filter", why))?;
                let list =
                    newest(client, client.global.pattern(&cluster), filter, limit as usize).await?;
                if list.events.is_empty() {
                    note("No event matches.");
                }
                let heading =
                    ["ID", "TIME", "PROJECT", "CLUSTER", "WHO", "KIND", "SUBJECT", "REASON"];
                client
                    .global
                    .output
                    .print(&list, |list| Ok(table(heading, list.events.iter().rev().map(row))))
            }
            Self::Watch { selection: Selection { cluster, filter }, resume_token, count } => {
                let (parent, resume_token) =
                    (client.global.pattern(&cluster), resume_token.unwrap_or_default());
                watch(client, WatchEventsRequest { parent, filter, resume_token }, count).await
            }
        }
    }
}

pub async fn of_cluster(
    client: &Client,
    cluster: &str,
    filter: String,
    limit: usize,
) -> Result<()> {
    if cluster == "-" {
        return Command::List {
            selection: Selection { cluster: cluster.into(), filter },
            limit: limit as u32,
        }
        .run(client)
        .await;
    }
    let filter = if filter.is_empty() { WITHOUT_USERS_WORK.into() } else { filter };
    let list = newest(client, client.existing_cluster(cluster).await?, filter, limit).await?;
    let without_place = |event| {
        let [_, time, _, _, who, kind, subject, reason] = row(event);
        [time, who, enum_label(&kind), subject, reason]
    };
    client.global.output.print(&list, |_| {
        Ok(table(["TIME", "WHO", "DID", "TO", "WHY"], list.events.iter().rev().map(without_place)))
    })
}

pub async fn newest(
    client: &Client,
    parent: String,
    filter: String,
    limit: usize,
) -> Result<ListEventsResponse> {
    let (mut request, mut events) =
        (ListEventsRequest { parent, filter, ..Default::default() }, Vec::new());
    loop {
        request.page_size = (limit - events.len()).min(1000) as i32;
        let page = client.care().list_events(request.clone()).await?.into_inner();
        events.extend(page.events);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || events.len() >= limit {
            return Ok(ListEventsResponse { events, next_page_token: request.page_token });
        }
    }
}

fn row(event: &Event) -> [String; 8] {
    let [subject, reason] = [&event.subject, &event.reason]
        .map(|text| text.lines().next().unwrap_or_default().replace(char::is_control, "?"));
    let (time, who) = (local_time(event.create_time), actor(&event.actor).into());
    [
        event.id.clone(),
        time,
        event.project.clone(),
        id(&event.cluster).into(),
        who,
        event.kind.clone(),
        subject,
        reason,
    ]
}

/// Each attempt looks for a server again, since another replica may have taken over.
async fn watch(client: &Client, request: WatchEventsRequest, count: Option<u32>) -> Result<()> {
    let (global, outage) = (&client.global, &Outage::with_timeout(OUTAGE_TIMEOUT));
    let state = &tokio::sync::Mutex::new((request, count, false));
    let attempt = || async move {
        let (request, left, has_begun) = &mut *state.lock().await;
        let client = Client::connect(global)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        let stalled = |_| Status::unavailable("the server does not answer");
        let mut care = client.care();
        let call = tokio::time::timeout(SILENCE_LIMIT, care.watch_events(request.clone()));
        let mut responses = call.await.map_err(stalled)??.into_inner();
        while *left != Some(0) {
            let response = match tokio::time::timeout(SILENCE_LIMIT, responses.message())
                .await
                .map_err(stalled)?
            {
                Ok(Some(response)) => response,
                // The next attempt renews a saved sign-in, or else is refused at once.
                Err(status) if status.code() != Code::Unauthenticated => return Err(status),
                _ => return Err(Status::unavailable("the stream ended")),
            };
            outage.end();
            if !std::mem::replace(has_begun, true) {
                note("Watching for events.");
            }
            request.resume_token = response.resume_token;
            if let Some(event) = response.event {
                print_line(global.output, &event);
                *left = left.map(|left| left - 1);
            }
        }
        Ok(())
    };
    Ok(outage.retry(attempt).await.map_err(Error::from)?)
}

fn print_line(format: Format, event: &Event) {
    let line = match format {
        Format::Json => crate::pb::to_json(&crate::pb::reflect(event), &Default::default())
            .unwrap_or_default()
            .to_string(),
        Format::Text => {
            Vec::from_iter(row(event).into_iter().filter(|cell| !cell.is_empty())).join("  ")
        }
    };
    output::write(format!("{line}\n").as_bytes());
}
