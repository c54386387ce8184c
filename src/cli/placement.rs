//! `muster placement`.

use std::time::Duration;

use anyhow::Result;

use super::client::{Client, all_pages};
use super::demand::DemandArgs;
use super::host::{cpus, size};
use super::output::{enum_label, id, local_time, note, table, yaml};
use crate::pb::muster as pb;
use crate::words::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Choose hosts and hold room on them, in --project
    Schedule {
        /// Keep the holds until they are released
        #[arg(long)]
        commit: bool,
        /// How long they last unless they are committed [default: 10m]
        #[arg(long, value_parser = humantime::parse_duration, conflicts_with = "commit")]
        ttl: Option<Duration>,
        /// Makes the command safe to repeat: the same id gets the same answer
        #[arg(long, value_name = "ID")]
        request_id: Option<String>,
        #[command(flatten)]
        demand: DemandArgs,
    },
    /// Show what scheduling would do, and what each host makes of it
    Forecast {
        /// The most hosts to show besides the chosen ones
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(i32).range(1..))]
        limit: i32,
        /// Also show hosts that refuse
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        demand: DemandArgs,
    },
    /// Keep holds until they are released
    Commit {
        /// The holds' ids
        #[arg(required = true)]
        holds: Vec<String>,
    },
    /// Give holds back
    Release {
        /// The holds' ids
        #[arg(required = true)]
        holds: Vec<String>,
    },
    /// List the holds of nodes, reservations and direct callers
    Holds {
        /// Such as 'host = h1' or 'state = HELD'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// List decisions, the newest first, or show one with its input, output and log
    History {
        /// Show this one decision in full
        decision: Option<String>,
        /// Such as 'refusal:*'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(i32).range(1..=1000))]
        limit: i32,
    },
    /// Release the holds that stand for nothing that the provider has
    Cleanup {
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (format, mut placement) = (client.global.output, client.placement());
        let (parent, everywhere) =
            (format!("projects/{}", client.global.project()), client.global.project_scope());
        match self {
            Self::Schedule { commit, ttl, request_id, demand } => {
                let (demand, request_id) = (Some(demand.read()?), request_id.unwrap_or_default());
                let request = pb::ScheduleRequest {
                    parent,
                    demand,
                    request_id,
                    ttl: ttl.map(TryInto::try_into).transpose()?,
                    commit,
                };
                let answer = placement.schedule(request).await?.into_inner();
                if !answer.refusal.is_empty() {
                    note(&answer.refusal);
                }
                format.print(&answer, |answer| Ok(show_holds(&answer.holds)))
            }
            Self::Forecast { limit, all, demand } => {
                let request =
                    pb::ForecastRequest { parent, demand: Some(demand.read()?), limit, all };
                format.print(placement.forecast(request).await?.get_ref(), |forecast| {
                    Ok(show_forecast(forecast))
                })
            }
            Self::Commit { holds } => {
                let (parent, names) = hold_names(parent, holds);
                let answer =
                    placement.commit_holds(pb::CommitHoldsRequest { parent, names }).await?;
                format.print(answer.get_ref(), |answer| Ok(show_holds(&answer.holds)))
            }
            Self::Release { holds } => {
                let (parent, names) = hold_names(parent, holds);
                // Releasing a missing hold succeeds, so look each hold up to catch a typo or a
                // wrong project.
                for name in names.iter().take(100) {
                    let filter = format!("name = \"*/{}\"", id(name));
                    let request = pb::ListHoldsRequest {
                        parent: "projects/-".into(),
                        filter,
                        ..Default::default()
                    };
                    match placement
                        .list_holds(request)
                        .await
                        .map(|page| page.into_inner().holds.pop())
                    {
                        Ok(Some(other)) if other.name != *name => anyhow::bail!(
                            "`{}` is not in {parent}\nhint: use --project, or `{}`",
                            id(name),
                            other.name
                        ),
                        Ok(None) => note(format!("There is no hold `{}` to release.", id(name))),
                        _ => {}
                    }
                }
                placement.release_holds(pb::ReleaseHoldsRequest { parent, names }).await?;
                Ok(())
            }
            Self::Holds { filter } => {
                let holds = all_pages(async |page_token| {
                    let request = pb::ListHoldsRequest {
                        parent: everywhere.clone(),
                        page_size: 1000,
                        page_token,
                        filter: filter.clone(),
                    };
                    let page = placement.list_holds(request).await?.into_inner();
                    Ok((page.holds, page.next_page_token))
                });
                format.print(
                    &pb::ListHoldsResponse { holds: holds.await?, ..Default::default() },
                    |list| Ok(show_holds(&list.holds)),
                )
            }
            Self::History { decision: Some(given), .. } => {
                let name =
                    if given.contains('/') { given } else { format!("{parent}/decisions/{given}") };
                format.print(
                    placement.get_decision(pb::GetDecisionRequest { name }).await?.get_ref(),
                    yaml,
                )
            }
            Self::History { decision: None, filter, limit } => {
                let request = pb::ListDecisionsRequest {
                    parent: everywhere,
                    page_size: limit,
                    filter,
                    ..Default::default()
                };
                let heading = ["DECISION", "PROJECT", "TIME", "FOR", "PLACED", "TOOK"];
                format.print(placement.list_decisions(request).await?.get_ref(), |list| {
                    Ok(table(heading, list.decisions.iter().map(decision_row)))
                })
            }
            Self::Cleanup { dry_run } => {
                let answer = placement
                    .clean_up_holds(pb::CleanUpHoldsRequest { validate_only: dry_run })
                    .await?;
                let row = |it: &pb::clean_up_holds_response::Finding| {
                    let done = match (it.released, dry_run) {
                        (false, _) => "left alone",
                        (true, true) => "would be released",
                        (true, false) => "released",
                    };
                    [it.subject.clone(), it.problem.clone(), done.into()]
                };
                format.print(answer.get_ref(), |answer| {
                    Ok(table(["SUBJECT", "PROBLEM", "OUTCOME"], answer.findings.iter().map(row)))
                })
            }
        }
    }
}

/// Expands hold ids to resource names, and returns them with their parent. A full name among them
/// overrides `parent`.
fn hold_names(parent: String, given: Vec<String>) -> (String, Vec<String>) {
    let parent = given
        .iter()
        .find_map(|name| Some(name.split_once("/holds/")?.0.to_owned()))
        .unwrap_or(parent);
    let names = given
        .into_iter()
        .map(|name| if name.contains('/') { name } else { format!("{parent}/holds/{name}") })
        .collect();
    (parent, names)
}

fn project_of(name: &str) -> String {
    name.split('/').nth(1).unwrap_or_default().into()
}

fn show_holds(holds: &[pb::Hold]) -> String {
    let row = |hold: &pb::Hold| {
        let has = hold.resources.unwrap_or_default();
        let device = |(id, milli): (&String, &i32)| {
            if *milli == 1000 { id.clone() } else { format!("{id}:{}", cpus((*milli).into())) }
        };
        let whom = [id(&hold.cluster), &hold.owner, id(&hold.reservation)]
            .into_iter()
            .find(|name| !name.is_empty());
        [
            id(&hold.name).into(),
            project_of(&hold.name),
            hold.host.clone(),
            enum_label(hold.state().as_str_name()) + if hold.spot { ", spot" } else { "" },
            cpus(has.cpu_milli),
            size(has.memory_mib),
            hold.devices.iter().map(device).collect::<Vec<_>>().join(","),
            whom.unwrap_or_default().into(),
            local_time(hold.expire_time),
        ]
    };
    table(
        ["HOLD", "PROJECT", "HOST", "STATE", "CPUS", "MEMORY", "DEVICES", "FOR", "EXPIRES"],
        holds.iter().map(row),
    )
}

fn show_forecast(forecast: &pb::ForecastResponse) -> String {
    let row = |row: &pb::forecast_response::Row| {
        let refusals = row
            .verdicts
            .iter()
            .filter(|it| !it.refusal.is_empty())
            .map(|it| format!("{}: {}", it.filter, it.refusal));
        let points = if row.costs.is_empty() { String::new() } else { row.points.to_string() };
        let costs = row.costs.iter().map(i64::to_string).collect::<Vec<_>>().join(" ");
        [
            row.host.clone(),
            row.chosen.to_string(),
            row.capacity.to_string(),
            points,
            costs,
            refusals.collect::<Vec<_>>().join("; "),
        ]
    };
    let summary = match (forecast.refusal.as_str(), forecast.evictions) {
        ("", 0) => format!(
            "{} would fit; {} could take one.",
            forecast.count,
            count(forecast.feasible_hosts as usize, "host")
        ),
        ("", spot) => format!(
            "{} would fit, by evicting {}.",
            forecast.count,
            count(spot as usize, "spot hold")
        ),
        (refusal, _) => refusal.into(),
    };
    format!(
        "{}\n\n{summary}",
        table(
            ["HOST", "CHOSEN", "CAPACITY", "POINTS", "COSTS", "REFUSALS"],
            forecast.hosts.iter().map(row)
        )
    )
}

fn decision_row(decision: &pb::Decision) -> [String; 6] {
    let demand = decision.demand.clone().unwrap_or_default();
    let took = decision.duration.and_then(|it| Duration::try_from(it).ok()).unwrap_or_default();
    [
        id(&decision.name).into(),
        project_of(&decision.name),
        local_time(decision.create_time),
        if decision.cluster.is_empty() { demand.owner } else { demand.group },
        format!("{} of {}", decision.placed, demand.count),
        format!("{took:.0?}"),
    ]
}
