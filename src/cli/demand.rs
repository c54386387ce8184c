//! Builds a placement demand from a file and command-line options.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::input::{key_value, read_file};
use crate::cluster::json;
use crate::config::parse_size;
use crate::document;
use crate::pb::muster::demand::{Policy, Strategy};
use crate::pb::muster::{Demand, shape};

#[derive(clap::Args)]
#[command(next_help_heading = "What to place")]
pub struct DemandArgs {
    /// A muster.v1.Demand as JSON or YAML, or -; it can say more than the options, which add to it
    #[arg(short, long, value_name = "DEMAND")]
    file: Option<PathBuf>,
    /// How many copies [default: 1]
    #[arg(short = 'n', long, value_parser = clap::value_parser!(i32).range(1..))]
    count: Option<i32>,
    /// Ask for the shape of this machine type
    #[arg(long, value_name = "TYPE")]
    machine_type: Option<String>,
    /// Draw on this reservation, whose machine type it is
    #[arg(long, value_name = "ID")]
    reservation: Option<String>,
    /// Such as 8 or 0.5
    #[arg(long, value_parser = thousandths)]
    cpus: Option<i64>,
    /// Such as 32GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<i64>,
    /// A disk of this size; repeatable
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk: Vec<i64>,
    /// Whole GPUs, or a part of one: 2, h100:8, t4:0.25
    #[arg(long, value_name = "[MODEL:]N", value_parser = gpus)]
    gpus: Option<shape::Device>,
    /// Take whole hosts; the sizes are then minimums
    #[arg(long)]
    whole_host: bool,
    /// Use only the hosts of this zone
    #[arg(long)]
    zone: Option<String>,
    /// Use only the hosts of this pool
    #[arg(long)]
    pool: Option<String>,
    /// Consider only this host; repeatable
    #[arg(long, value_delimiter = ',')]
    host: Vec<String>,
    /// Leave this host out; repeatable
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    avoid_host: Vec<String>,
    /// With require, exclude, prefer, avoid or allow; repeatable
    #[arg(long, value_name = "TAG=STRATEGY", value_parser = tag)]
    tag: Vec<(String, i32)>,
    /// The group that the copies join
    #[arg(long)]
    group: Option<String>,
    /// least-fragmentation, best-fit or spread
    #[arg(long, value_parser = policy)]
    policy: Option<i32>,
    /// Let other demands evict the holds
    #[arg(long)]
    spot: bool,
    /// Take as many as fit
    #[arg(long)]
    best_effort: bool,
    /// Turn a filter off (administrators only); repeatable
    #[arg(long, value_name = "FILTER", value_delimiter = ',')]
    ignore_filter: Vec<String>,
}

fn thousandths(text: &str) -> Result<i64, &'static str> {
    let number = text.parse::<f64>().ok().filter(|number| (0.001..1e6).contains(number));
    number.map(|number| (number * 1000.0).round() as i64).ok_or("expected a number from 0.001")
}

fn gpus(text: &str) -> Result<shape::Device, &'static str> {
    let (model, number) =
        text.rsplit_once(':').map_or((None, text), |(model, number)| (Some(model), number));
    let (count, milli) = match thousandths(number)? {
        part @ ..1000 => (1, part as i32),
        whole if whole % 1000 == 0 => (whole as u32 / 1000, 0),
        _ => return Err("expected whole GPUs, or a part of one"),
    };
    Ok(shape::Device {
        models: model.into_iter().map(String::from).collect(),
        count,
        milli,
        ..Default::default()
    })
}

fn enum_name(text: &str) -> String {
    text.to_uppercase().replace('-', "_")
}

fn tag(text: &str) -> Result<(String, i32), &'static str> {
    let (tag, strategy) = key_value(text)?;
    Ok((
        tag,
        Strategy::from_str_name(&enum_name(&strategy))
            .ok_or("expected require, exclude, prefer, avoid or allow")?
            .into(),
    ))
}

fn policy(text: &str) -> Result<i32, &'static str> {
    Policy::from_str_name(&enum_name(text))
        .map(Into::into)
        .ok_or("expected least-fragmentation, best-fit or spread")
}

impl DemandArgs {
    pub fn read(self) -> Result<Demand> {
        let from_file = |file: &PathBuf| -> Result<Demand> {
            let document = document::parse(&read_file(file)?).map_err(|why| anyhow!(why))?;
            Ok(json::message(document, crate::pb::descriptor::<Demand>(), "demand")?
                .0
                .transcode_to()?)
        };
        let mut demand = match &self.file {
            Some(file) => from_file(file).with_context(|| file.display().to_string())?,
            None => Demand::default(),
        };
        if self.cpus.or(self.memory).is_some()
            || self.gpus.is_some()
            || self.whole_host
            || !self.disk.is_empty()
        {
            let shape = demand.shape.get_or_insert_default();
            shape.cpu_milli = self.cpus.unwrap_or(shape.cpu_milli);
            shape.memory_mib = self.memory.unwrap_or(shape.memory_mib);
            shape.whole_host |= self.whole_host;
            shape.devices.extend(self.gpus);
            shape.disks.extend(
                self.disk
                    .into_iter()
                    .map(|size_mib| shape::Disk { size_mib, ..Default::default() }),
            );
        }
        demand.candidates.extend(self.host);
        demand.avoid_hosts.extend(self.avoid_host);
        demand.tags.extend(self.tag);
        demand.ignore_filters.extend(self.ignore_filter);
        Ok(Demand {
            count: self.count.unwrap_or(demand.count),
            machine_type: self.machine_type.unwrap_or(demand.machine_type),
            reservation: self.reservation.unwrap_or(demand.reservation),
            zone: self.zone.unwrap_or(demand.zone),
            pool: self.pool.unwrap_or(demand.pool),
            group: self.group.unwrap_or(demand.group),
            policy: self.policy.unwrap_or(demand.policy),
            spot: self.spot || demand.spot,
            best_effort: self.best_effort || demand.best_effort,
            ..demand
        })
    }
}
