//! Placements a second, and the time of one decision, beside kube-scheduler's.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::pb::{CommitHoldsRequest, Demand, ListDecisionsRequest, ScheduleRequest, Shape, shape};
use crate::server::{Dice, PROJECT, Server};

pub const HOSTS: usize = 5000;
const PLACEMENTS: usize = 20_000;
const CALLERS: usize = 64;

pub struct Figures {
    pub per_second: f64,
    pub decision: Duration,
    pub resident_mib: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    /// What kube-scheduler gets.
    Identical,
    /// The same, with a call to schedule and another to commit.
    TwoCalls,
    /// 240 shapes, with parts of GPUs.
    Mixed,
}

pub async fn run(kubernetes: Option<&Path>) -> Result<()> {
    let baseline = match kubernetes {
        Some(folder) => Some(crate::kube_scheduler::measure(folder).await?),
        None => None,
    };
    println!(
        "| Scheduler and load | Hosts | Placements a second | Ratio | Mean decision | Ratio | Memory |\n|---|---|---|---|---|---|---|"
    );
    let show = |what: &str, hosts: usize, figures: &Figures| {
        let Figures { per_second, decision, resident_mib } = figures;
        let ratio = |of: fn(&Figures) -> f64| {
            baseline.as_ref().map_or(f64::NAN, |theirs| of(figures) / of(theirs))
        };
        let (faster, shorter) =
            (ratio(|it| it.per_second), 1.0 / ratio(|it| it.decision.as_secs_f64()));
        println!(
            "| {what} | {hosts} | {per_second:.0} | {faster:.0} | {} µs | 1/{shorter:.0} | {resident_mib:.0} MiB |",
            decision.as_micros()
        );
    };
    baseline.iter().for_each(|theirs| show("kube-scheduler, one shape", HOSTS, theirs));
    for (what, load, hosts) in [
        ("one shape", Load::Identical, HOSTS),
        ("one shape", Load::Identical, 10 * HOSTS),
        ("one shape, committed by a second call", Load::TwoCalls, HOSTS),
        ("240 shapes with GPUs", Load::Mixed, HOSTS),
        ("240 shapes with GPUs", Load::Mixed, 10 * HOSTS),
    ] {
        show(&format!("Muster, {what}"), hosts, &measure(load, hosts).await?);
    }
    Ok(())
}

async fn measure(load: Load, hosts: usize) -> Result<Figures> {
    let mut host =
        json!({"name": format!("f[1-{hosts}]"), "zone": "a", "cpus": 32, "memory": "128GiB"});
    if load == Load::Mixed {
        host["gpus"] = json!({"model": "h100", "count": 8});
    }
    let server = &Server::start(
        "/var/tmp",
        &json!({"rehearsed_hosts": [host], "placement": {"history_limit": PLACEMENTS}}),
    )
    .await?;
    let mut dice = Dice(1);
    let mut shape = move || match load {
        Load::Mixed => {
            let (count, milli) =
                [(1, 250), (1, 330), (1, 500), (1, 810), (1, 1000), (2, 1000)][dice.below(6)];
            let devices = vec![shape::Device { count, milli, ..Default::default() }];
            Shape {
                cpu_milli: 1000 * (1 + dice.below(8) as i64),
                memory_mib: 2048 << dice.below(5),
                devices,
                ..Shape::default()
            }
        }
        _ => Shape { cpu_milli: 4000, memory_mib: 8192, ..Shape::default() },
    };
    let place = |shape| async move {
        let demand = Some(Demand { shape: Some(shape), ..Demand::default() });
        let request = ScheduleRequest {
            parent: PROJECT.into(),
            demand,
            commit: load != Load::TwoCalls,
            ..Default::default()
        };
        let holds = server.client().schedule(server.request(request)).await?.into_inner().holds;
        if load == Load::TwoCalls {
            let request = CommitHoldsRequest {
                parent: PROJECT.into(),
                names: holds.into_iter().map(|hold| hold.name).collect(),
            };
            server.client().commit_holds(server.request(request)).await?;
        }
        anyhow::Ok(())
    };

    let started = Instant::now();
    futures::stream::repeat_with(|| place(shape()))
        .take(PLACEMENTS)
        .buffer_unordered(CALLERS)
        .try_collect::<()>()
        .await?;
    let (per_second, resident_mib) =
        (PLACEMENTS as f64 / started.elapsed().as_secs_f64(), server.resident_mib()?);
    Ok(Figures { per_second, decision: mean_decision(server).await?, resident_mib })
}

/// From the history, which shows too that every placement was stored.
async fn mean_decision(server: &Server) -> Result<Duration> {
    let (mut times, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListDecisionsRequest {
            parent: PROJECT.into(),
            page_size: 1000,
            page_token,
            ..Default::default()
        };
        let page = server.client().list_decisions(server.request(request)).await?.into_inner();
        times.extend(
            page.decisions
                .iter()
                .filter(|it| it.placed == 1)
                .filter_map(|it| Duration::try_from(it.duration?).ok()),
        );
        page_token = page.next_page_token;
        if page_token.is_empty() {
            ensure!(times.len() == PLACEMENTS, "the history has {} placements", times.len());
            return Ok(times.iter().sum::<Duration>() / PLACEMENTS as u32);
        }
    }
}
