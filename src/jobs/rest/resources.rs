//! The field `job_resources`: what a job has on each of its nodes.
//!
//! Muster's nodes have one core to a socket, so a CPU's number is its socket's.

use serde_json::{Value, json};

use super::Version::{self, V40, V45};
use super::number::Number;
use crate::jobs::Job;
use crate::jobs::job::Share;

type Allocation<'a> = (String, Vec<String>, &'a Share);

pub fn job_resources(job: &Job, version: Version) -> Value {
    let has_nodes = job.allocation().next().is_some();
    match version {
        // From v0.0.41 the schema requires fields, and clients that were generated from it refuse
        // slurmrestd's empty object. v0.0.45 keeps that, since Muster was released with it.
        _ if !has_nodes && (version <= V40 || version == V45) => json!({}),
        _ if version <= V40 => flat(job),
        _ => nested(job),
    }
}

fn flat(job: &Job) -> Value {
    let node = |(name, cpus, share): Allocation| {
        let used = cpus.len();
        let socket = |cpu| (cpu, json!({"cores": {"0": "allocated"}}));
        let sockets = Value::from_iter(cpus.into_iter().map(socket));
        json!({"sockets": sockets, "nodename": name, "cpus_used": used, "memory_used": 0, "memory_allocated": share.memory_mib})
    };
    let (nodes, cpus) = (Vec::from_iter(job.allocation().map(node)), job.cpus.get());
    json!({"nodes": job.nodes, "allocated_cores": cpus, "allocated_cpus": cpus, "allocated_hosts": nodes.len(), "allocated_nodes": nodes})
}

fn nested(job: &Job) -> Value {
    let node = |(index, (name, cpus, share)): (usize, Allocation)| {
        let socket = |cpu: &String| json!({"index": cpu.parse::<u32>().ok(), "cores": [{"index": 0, "status": ["ALLOCATED"]}]});
        json!({
            "index": index, "name": name, "sockets": Vec::from_iter(cpus.iter().map(socket)),
            "cpus": {"count": cpus.len(), "used": cpus.len()}, "memory": {"used": 0, "allocated": share.memory_mib},
        })
    };
    let nodes = Vec::from_iter(job.allocation().enumerate().map(node));
    let cpus = job.cpus.get().filter(|_| !nodes.is_empty()).unwrap_or(0);
    json!({
        "nodes": {"count": nodes.len(), "list": job.nodes, "whole": job.sharing == "NO", "allocation": nodes},
        "cpus": cpus, "threads_per_core": Number::from(job.threads_per_core), "select_type": [],
    })
}
