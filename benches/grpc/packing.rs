//! The experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), on their trace.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::pb::demand::Policy;
use crate::pb::{Demand, ScheduleRequest, Shape, shape};
use crate::server::{Dice, PROJECT, Server};

const SEEDS: std::ops::RangeInclusive<u64> = 42..=51;
const DEMAND_PERCENT: i64 = 130;

pub async fn run(trace: &Path, lists: &[String]) -> Result<()> {
    let hosts = rows(&trace.join("openb_node_list_gpu_node.csv"))?;
    let capacity: i64 = hosts
        .iter()
        .map(|row| row[3].parse::<i64>().map(|gpus| gpus * 1000))
        .sum::<Result<_, _>>()?;
    let config =
        json!({"rehearsed_hosts": hosts.iter().map(|row| host(row)).collect::<Result<Vec<_>>>()?});
    let mut lists = lists.to_vec();
    if lists.is_empty() {
        let name = |file: std::fs::DirEntry| {
            Some(
                file.file_name()
                    .to_str()?
                    .strip_prefix("openb_pod_list_")?
                    .strip_suffix(".csv")?
                    .to_owned(),
            )
        };
        lists.extend(std::fs::read_dir(trace)?.flatten().filter_map(name));
        lists.sort();
    }

    println!("| List | Best fit | Least fragmentation | Its range over seeds |\n|---|---|---|---|");
    for list in lists {
        let tasks: Vec<Shape> = rows(&trace.join(format!("openb_pod_list_{list}.csv")))?
            .iter()
            .map(|row| task(row))
            .collect::<Result<_>>()?;
        let runs = |policy| {
            futures::future::try_join_all(
                SEEDS
                    .map(|seed| {
                        allocation(&config, arrivals(&tasks, capacity, seed), capacity, policy)
                    })
                    .collect::<Vec<_>>(),
            )
        };
        let (best_fit, default) = (runs(Policy::BestFit).await?, runs(Policy::Unspecified).await?);
        let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
        let (low, high) =
            default.iter().fold((100.0, 0.0), |(low, high), one| (one.min(low), one.max(high)));
        println!(
            "| {list} | {:.2} | {:.2} | {low:.2} to {high:.2} |",
            mean(&best_fit),
            mean(&default)
        );
    }
    Ok(())
}

fn rows(file: &Path) -> Result<Vec<Vec<String>>> {
    let text = std::fs::read_to_string(file).with_context(|| file.display().to_string())?;
    Ok(text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect())
}

fn host(row: &[String]) -> Result<Value> {
    let (cpus, gpus) = (row[1].parse::<u32>()? / 1000, row[3].parse::<u32>()?);
    Ok(
        json!({"name": row[0], "zone": "a", "cpus": cpus, "memory": format!("{}MiB", row[2]), "gpus": {"model": row[4], "count": gpus}}),
    )
}

fn task(row: &[String]) -> Result<Shape> {
    let models =
        row.get(5).into_iter().flat_map(|spec| spec.split('|')).filter(|model| !model.is_empty());
    let gpus = shape::Device {
        count: row[3].parse()?,
        milli: row[4].parse()?,
        models: models.map(String::from).collect(),
        ..Default::default()
    };
    let devices = if gpus.count > 0 { vec![gpus] } else { Vec::new() };
    Ok(Shape {
        cpu_milli: row[1].parse()?,
        memory_mib: row[2].parse()?,
        devices,
        ..Shape::default()
    })
}

fn gpu_milli(task: &Shape) -> i64 {
    task.devices.iter().map(|gpus| i64::from(gpus.count) * i64::from(gpus.milli)).sum()
}

/// The list shuffled, and then thinned or inflated to just under the demand.
fn arrivals(tasks: &[Shape], capacity: i64, seed: u64) -> Vec<Shape> {
    let (mut dice, mut arrivals, limit) =
        (Dice(seed), tasks.to_vec(), capacity * DEMAND_PERCENT / 100);
    (1..arrivals.len()).rev().for_each(|at| arrivals.swap(at, dice.below(at + 1)));
    let mut demand: i64 = arrivals.iter().map(gpu_milli).sum();
    while demand <= limit {
        arrivals.push(tasks[dice.below(tasks.len())].clone());
        demand += arrivals.last().map_or(0, gpu_milli);
    }
    while demand > limit {
        demand -= arrivals.pop().as_ref().map_or(0, gpu_milli);
    }
    arrivals
}

/// The percentage of GPUs allocated, averaged over the arrivals at which demand rounds to the goal.
/// Each run has a new server, which knows nothing of the workload.
async fn allocation(
    config: &Value,
    arrivals: Vec<Shape>,
    capacity: i64,
    policy: Policy,
) -> Result<f64> {
    let server = Server::start("/dev/shm", config).await?;
    let percent = |milli: i64| milli as f64 * 100.0 / capacity as f64;
    let (mut arrived, mut allocated, mut samples) = (0, 0, Vec::new());
    for task in arrivals {
        arrived += gpu_milli(&task);
        let demand = Demand { shape: Some(task), policy: policy.into(), ..Demand::default() };
        let request = ScheduleRequest {
            parent: PROJECT.into(),
            demand: Some(demand),
            commit: true,
            ..Default::default()
        };
        match server.client().schedule(server.request(request)).await {
            Ok(answer) => {
                allocated += answer
                    .get_ref()
                    .holds
                    .iter()
                    .filter_map(|hold| hold.resources)
                    .map(|has| has.gpu_milli)
                    .sum::<i64>()
            }
            Err(refusal) if refusal.code() == tonic::Code::ResourceExhausted => {}
            Err(other) => return Err(other.into()),
        }
        if percent(arrived).round() as i64 == DEMAND_PERCENT {
            samples.push(percent(allocated));
        }
    }
    Ok(samples.iter().sum::<f64>() / samples.len() as f64)
}
