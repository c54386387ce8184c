//! Filter, score, choose and explain. The same input always gives the same answer.

use std::collections::BTreeMap;

use super::rules::{self, Reason};
use super::{Mode, Request, Room, Seat};
use crate::error::{Error, Kind, Result};
use crate::words::count;

pub(super) fn choose(mut rooms: Vec<Room>, request: &Request, mode: Mode) -> Result<Vec<Seat>> {
    if let Mode::Rehearsal { node_limit } = mode {
        return rehearse(rooms, request, node_limit);
    }
    let machine = request.machine;
    let mut seats = Vec::with_capacity(request.count);
    while seats.len() < request.count {
        let fitting = rooms.iter_mut().filter(|room| rules::check(room, request).is_ok());
        let Some(room) = fitting.min_by_key(|room| (rules::looseness(room), &room.host.name))
        else {
            return Err(explain(&rooms, request, seats.len()));
        };
        let gpu_mask = lowest_bits(room.gpu_mask, machine.gpu_count());
        room.take(machine.cpus.into(), machine.memory_mib, gpu_mask);
        seats.push(Seat { host: room.host.name.clone(), gpu_mask });
    }
    Ok(seats)
}

/// Prefers hosts that would really do, and otherwise spreads the nodes.
fn rehearse(mut rooms: Vec<Room>, request: &Request, node_limit: usize) -> Result<Vec<Seat>> {
    let running: usize = rooms.iter().map(|room| room.nodes).sum();
    if running + request.count > node_limit {
        return Err(Kind::Exhausted.because(format!(
            "{} needed, but a rehearsal runs at most {node_limit} and has {running} already\n\
             hint: ask for fewer, or raise `rehearsal_node_limit` in the configuration",
            count(request.count, "node")
        )));
    }
    let mut seats = Vec::with_capacity(request.count);
    for _ in 0..request.count {
        let rank =
            |room: &Room| (room.host.zone != request.zone, rules::check(room, request).is_err());
        let best = rooms.iter_mut().min_by_key(|room| (rank(room), room.nodes, &room.host.name));
        let room = best.ok_or_else(|| Kind::Exhausted.because("there are no hosts"))?;
        room.take(request.machine.cpus.into(), request.machine.memory_mib, 0);
        seats.push(Seat { host: room.host.name.clone(), gpu_mask: 0 });
    }
    Ok(seats)
}

fn lowest_bits(mask: u64, wanted: u32) -> u64 {
    (0..64).map(|bit| mask & (1 << bit)).filter(|bit| *bit != 0).take(wanted as usize).sum()
}

/// `rooms` is the fleet after the `fitting` nodes were given seats.
fn explain(rooms: &[Room], request: &Request, fitting: usize) -> Error {
    let mut hosts_by_reason = BTreeMap::new();
    for refusal in rooms.iter().filter_map(|room| rules::check(room, request).err()) {
        *hosts_by_reason.entry(refusal).or_insert(0) += 1;
    }
    let needed = count(request.count, "node");
    let mut message = format!("{needed} of `{}` needed, {fitting} would fit", request.machine.name);
    for (refusal, hosts) in hosts_by_reason {
        message += &format!("\n  {} {}", count(hosts, "host"), Reason(refusal, request));
    }
    message += &match fitting {
        0 => "\nhint: choose another machine type or zone, or free some hosts".into(),
        _ => format!("\nhint: lower the node count to {fitting}, or free some hosts"),
    };
    Kind::Exhausted.because(message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{Gpus, Machine};
    use crate::placement::Host;

    fn gpus(count: u32) -> Option<Gpus> {
        (count > 0).then(|| Gpus { model: "h100".into(), count })
    }

    fn host(name: &str, zone: &str, cpus: u32, gpu_count: u32) -> Host {
        let (name, zone) = (name.into(), zone.into());
        Host { name, zone, cpus, memory_mib: 1 << 20, gpus: gpus(gpu_count), ..Host::default() }
    }

    fn place(
        hosts: &[Host],
        cpus: u32,
        gpu_count: u32,
        count: usize,
        mode: Mode,
    ) -> Result<Vec<Seat>> {
        let machine = Machine { gpus: gpus(gpu_count), ..Machine::plain("m", cpus, 1024) };
        let request = Request { zone: "a", machine: &machine, count };
        choose(hosts.iter().map(Room::empty).collect(), &request, mode)
    }

    #[test]
    fn nodes_fill_one_host_with_distinct_gpus_before_the_next() {
        let hosts = [host("h2", "a", 64, 4), host("h1", "a", 64, 4)];
        let seats = place(&hosts, 1, 2, 3, Mode::Strict).unwrap();
        let seats: Vec<_> = seats.iter().map(|seat| (seat.host.as_str(), seat.gpu_mask)).collect();
        assert_eq!(seats, [("h1", 0b0011), ("h1", 0b1100), ("h2", 0b0011)]);
    }

    #[test]
    fn plain_nodes_keep_off_gpu_hosts() {
        let hosts = [host("gpu", "a", 8, 8), host("plain", "a", 64, 0)];
        assert_eq!(place(&hosts, 4, 0, 1, Mode::Strict).unwrap()[0].host, "plain");
    }

    #[test]
    fn a_refusal_counts_hosts_by_reason() {
        let hosts = [
            host("far", "b", 64, 8),
            host("plain1", "a", 64, 0),
            host("plain2", "a", 64, 0),
            host("tiny", "a", 2, 8),
            host("good", "a", 64, 8),
        ];
        insta::assert_snapshot!(place(&hosts, 4, 4, 3, Mode::Strict).unwrap_err());
    }

    #[test]
    fn a_rehearsal_is_bounded_only_by_its_node_limit() {
        let (hosts, mode) = ([host("laptop", "b", 2, 0)], Mode::Rehearsal { node_limit: 10 });
        assert_eq!(place(&hosts, 200, 8, 10, mode).unwrap().len(), 10);
        assert_eq!(place(&hosts, 1, 0, 11, mode).unwrap_err().kind, Kind::Exhausted);
    }
}
